"""turnlog through its public API, with default settings and every default projector."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.systems import Opened, Stores
from benchmarks.workload import Turn, speak_in_sentences, tool_result
from turnlog import Client, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall

CONSUMERS = 3
_CONSUMED = {"consumers": {"message_end"}, "consumers-of-all": None}
_GUARDS = ("on_input", "on_tool_result", "on_output")


@tool
async def lookup(number: int) -> str:
    """Give a kilobyte of text."""
    return tool_result(number)


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    first = request.messages[-1].role == "user"
    if request.purpose == "summary":
        yield "The user asked, and the assistant looked things up."
        return
    turn = Turn.of(request.messages[-1 if first else -3].text)
    async for delta in turn.deltas(0 if first else 1):
        yield delta
    if first:
        yield ToolCall("lookup", {"number": turn.number})


def application(dsn: str | None = None, **settings: Any) -> Turnlog:
    return Turnlog(dsn, model=ScriptedModel(script), tools=[lookup], **settings)


async def run_turn(client: Client, turn: Turn, **arguments: Any) -> None:
    operation_id, _ = await client.start_chat_stream(turn.message, **arguments)
    async for item in client.subscribe(operation_id):
        event: Any = item.event
        if event.type == "assistant_delta":
            turn.saw(event.text)


async def catch_up(app: Turnlog) -> None:
    """A query advances its projector, so asking each for nothing leaves none behind."""
    for projector in await app.projector_status():
        await app.query(projector.name, "SELECT 1")


@asynccontextmanager
async def opened(stores: Stores, variant: str = "") -> AsyncIterator[Opened]:
    variants: dict[str, dict[str, Any]] = {
        "": {},
        **{name: {} for name in _CONSUMED},
        "sentences": {},
        "sync-guards": dict.fromkeys(_GUARDS, _unchanged),
        "async-guards": dict.fromkeys(_GUARDS, _unchanged_async),
        "no-window": {"commit_window_ms": 0},
        "no-worker": {"worker": False, "redis_url": stores.redis_url},
    }
    if variant == "sentences" or variant.endswith("guards"):
        speak_in_sentences()
    app, begun, ends = application(stores.dsn, **variants[variant]), list[int](), list[int]()
    for number in range(count := CONSUMERS * (variant in _CONSUMED)):
        app.consumer(f"consumer {number}", types=_CONSUMED[variant])(_counting_ends(ends.append))

    async def run(turn: Turn) -> None:
        begun.append(turn.number)
        await run_turn(app.as_user("t", f"u{turn.number % 100}"), turn)

    async def settle() -> None:
        await catch_up(app)
        while len(ends) < count * len(begun):
            await asyncio.sleep(0.05)

    async with app:
        yield Opened(run, settle)


def _counting_ends(note: Callable[[int], None]) -> Callable[[Any], Any]:
    async def consume(logged: Any) -> None:
        if logged.event.type == "message_end":
            note(logged.position)

    return consume


def _unchanged(ctx: object, text: str) -> str:
    return text


async def _unchanged_async(ctx: object, text: str) -> str:
    return text
