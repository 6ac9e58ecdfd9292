"""Work whose size a user decides. Each function does `size` of one thing, inside `with measured:`."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, NamedTuple

from turnlog import Attachment, Client, Turnlog, tool
from turnlog.commands.ports.model import ModelRequest
from turnlog.testing import ScriptedModel, ToolCall

Measured = AbstractContextManager[object]
_PHOTO_BYTES = 500_000


class Step(NamedTuple):
    run: Callable[[str, int, Measured], Awaitable[None]]
    size: int
    """It is compared with ten times this."""


@tool
async def look_up(characters: int) -> str:
    """Give this many characters."""
    return "x" * characters


@tool(needs_approval=True)
async def pay(characters: int) -> str:
    """Pay."""
    return "x" * characters


async def _script(request: ModelRequest) -> AsyncIterator[str | ToolCall]:
    """`look_up 3 2 10` makes three replies of two calls with results of 10 characters. `say 5` makes five deltas."""
    since = next(count for count, message in enumerate(reversed(request.messages)) if message.role == "user")
    match request.messages[-1 - since].text.split():
        case ["say", count]:
            for _ in range(int(count)):
                yield "word "
                await asyncio.sleep(0)
        case [name, replies, calls, characters] if since < 2 * int(replies):
            for _ in range(int(calls)):
                yield ToolCall(name, {"characters": int(characters)})
        case _:
            yield "Done."


@asynccontextmanager
async def _client(dsn: str) -> AsyncIterator[Client]:
    async with Turnlog(dsn, model=ScriptedModel(_script), tools=[look_up, pay], max_model_calls=51) as app:
        client = app.as_user("bench", "ada")
        await _ask(client, "look_up 1 1 1", "warm-up")
        await client.strategies.create(_plan(2))
        yield client
        await _ask(client, "Bye.")
        if not (await app.verify()).ok:
            raise RuntimeError("The log or a read model is wrong.")


async def _ask(client: Client, text: str, stream_id: str = "main", **arguments: Any) -> str:
    outcome = await client.ask(text, stream_id, **arguments)
    if outcome.status != "completed":
        raise RuntimeError(f"The turn is {outcome.status}: {outcome.error}")
    return outcome.operation_id


def _plan(searches: int, label: str = "") -> dict[str, Any]:
    root: dict[str, Any] = {"searchName": "kinases", "displayName": label}
    for _ in range(searches - 1):
        root = {"operator": "UNION", "primaryInput": root, "secondaryInput": {"searchName": "secreted"}}
    return {"root": root}


def photo(seed: int, size: int = _PHOTO_BYTES) -> Attachment:
    return Attachment(b"\xff\xd8\xff" + random.Random(seed).randbytes(size - 3))


async def strategy_edits(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        strategy = await client.strategies.create(_plan(2))
        with measured:
            for number in range(size):
                await client.strategies.update(strategy.id, plan=_plan(2, f"Step {number}"), name=f"Try {number}")


async def strategy_steps(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        with measured:
            strategy = await client.strategies.create(_plan(size // 2))
            await client.strategies.update(strategy.id, plan=_plan(size // 2, "First"))
            await client.strategies.ids(strategy.id)


async def approvals(dsn: str, size: int, measured: Measured) -> None:
    """Each is given once the call before has run, as by a person."""
    async with _client(dsn) as client:
        with measured:
            outcome = await client.ask(f"pay 1 {size} 10", "main")
            async for item in client.subscribe(outcome.operation_id):
                if item.event.type == "turn_waiting":
                    await client.decide(outcome.operation_id, item.event.tool_call_ids[0], True)


async def awaited_approvals(dsn: str, size: int, measured: Measured) -> None:
    """The same, with `wait` in place of a subscription."""
    async with _client(dsn) as client:
        with measured:
            outcome = await client.ask(f"pay 1 {size} 10", "main")
            while outcome.status == "waiting":
                await client.decide(outcome.operation_id, outcome.approvals[0].tool_call_id, True)
                outcome = await client.wait(outcome.operation_id)


async def old_photos(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        for first in range(0, size, 5):
            await _ask(client, "Look.", attachments=[photo(first + number) for number in range(5)])
        with measured:
            await _ask(client, "Thanks.")


async def _one_turn(dsn: str, text: str, measured: Measured) -> None:
    async with _client(dsn) as client:
        with measured:
            await _ask(client, text)
            await client.messages("main")


async def tool_calls(dsn: str, size: int, measured: Measured) -> None:
    await _one_turn(dsn, f"look_up 1 {size} 10", measured)


async def model_calls(dsn: str, size: int, measured: Measured) -> None:
    await _one_turn(dsn, f"look_up {size} 1 1000", measured)


async def result_bytes(dsn: str, size: int, measured: Measured) -> None:
    await _one_turn(dsn, f"look_up 1 1 {size}", measured)


async def deltas(dsn: str, size: int, measured: Measured) -> None:
    await _one_turn(dsn, f"say {size}", measured)


async def turns(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        with measured:
            for _ in range(size):
                await _ask(client, "Hello.")


async def queued_messages(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        with measured:
            started = await asyncio.gather(*(client.start_chat_stream("Hello.", "main") for _ in range(size)))
            for operation_id, _ in started:
                await client.wait(operation_id)


async def mentions(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        named = [{"type": "strategy", "id": (await client.strategies.create(_plan(5))).id} for _ in range(size)]
        with measured:
            await _ask(client, "Compare.", mentions=named)


async def forks(dsn: str, size: int, measured: Measured) -> None:
    """Each is a fork of the one before."""
    async with _client(dsn) as client:
        turn = await _ask(client, "Hello.")
        with measured:
            for _ in range(size):
                stream_id = await client.fork(turn)
                turn = await _ask(client, "Hello.", stream_id)


async def message_edits(dsn: str, size: int, measured: Measured) -> None:
    async with _client(dsn) as client:
        await _ask(client, "Hello.")
        turn = await _ask(client, "Hello.")
        with measured:
            for _ in range(size):
                turn, _ = await client.edit(turn, "Hello again.")
                await client.wait(turn)


STEPS = {
    "Edits of a strategy": Step(strategy_edits, 100),
    "Steps of a strategy": Step(strategy_steps, 50),
    "Approvals of one reply": Step(approvals, 20),
    "The same, with `wait` after each": Step(awaited_approvals, 20),
    "Old photos before a text message": Step(old_photos, 5),
    "Tool calls of one reply": Step(tool_calls, 20),
    "Model calls of a turn": Step(model_calls, 5),
    "Bytes of a tool's result": Step(result_bytes, 800_000),
    "Deltas of an answer": Step(deltas, 2_000),
    "Turns of a conversation": Step(turns, 30),
    "Queued messages": Step(queued_messages, 30),
    "Mentions": Step(mentions, 5),
    "Forks": Step(forks, 10),
    "Edits of a message": Step(message_edits, 20),
}
