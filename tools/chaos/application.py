"""The application that the cluster's processes run. What a turn says and calls follows from its message alone."""

import asyncio
import contextlib
import os
import random
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import turnlog
from turnlog import ToolContext, Turnlog, tool
from turnlog.commands.ports.model import ModelRequest
from turnlog.testing import ScriptedModel, ToolCall

MESSAGE = re.compile(r"message \d+-\d+\.")
"""What the run's users write. Anything else is the noisy tenant's."""
RUNS, HOLD, BLOCK, BLOCKED = "runs", "hold", "block", "blocked"
"""Files in the folder `CHAOS_FOLDER`."""
_CAN_WAIT = hasattr(turnlog, "Delegate")
"""The last release, which `--release` runs, has no deferred calls and no children."""
_PART = re.compile(r" Part (\d)\.")


def words(message: str, part: str) -> list[str]:
    chance = random.Random(f"{message} {part}")
    return [f"{part}{index}.{chance.randrange(1000)} " for index in range(chance.randint(5, 25))]


def expected_text(message: str) -> str:
    return "\n\n".join("".join(words(message, part)) for part in "ab")


def asks_for_refund(message: str) -> bool:
    return random.Random(message).random() < 0.2


def exports(message: str) -> Literal["resolved", "timed out"] | None:
    roll = random.Random(f"{message} export").random()
    return "resolved" if roll < 0.15 else "timed out" if roll < 0.2 else None


def children(message: str) -> list[str]:
    """Their messages. The first makes the turn's refund in its place, and the second its export."""
    count = random.Random(f"{message} children").choices([0, 1, 2], [8, 1, 1])[0]
    return [f"{message} Part {number}." for number in range(count)]


@tool
async def charge(ctx: ToolContext) -> str:
    """Leaves a mark each time it runs, so a second run shows."""
    return await _run_unsafely(ctx, "charge")


@tool(needs_approval=True)
async def refund(ctx: ToolContext) -> str:
    """Leaves a mark too, and must be approved first."""
    return await _run_unsafely(ctx, "refund")


@tool
async def export(ctx: ToolContext, timeout: float | None = None) -> Any:
    """Leaves a mark too. An operator gives its result, unless it has a timeout."""
    await _run_unsafely(ctx, "export")
    return turnlog.Deferred(timeout)


@tool(idempotent=True)
async def delegate(message: str) -> Any:
    """Safe to run again, which must not start a second child."""
    await asyncio.sleep(0.05)
    return turnlog.Delegate("helper", message)


async def _run_unsafely(ctx: ToolContext, name: str) -> str:
    with open(_file(RUNS), "a") as runs:
        runs.write(f"{ctx.operation_id} {name} {time.time()}\n")
    await asyncio.sleep(0.1)
    while _file(HOLD).exists():
        await asyncio.sleep(0.1)
    return "done"


@tool(idempotent=True)
async def look_up(history: list[str]) -> str:
    """Safe to run again. Its argument puts in the log what the model was shown."""
    with contextlib.suppress(FileNotFoundError):
        _file(BLOCK).rename(_file(BLOCKED))  # Only one worker can.
        _file(BLOCKED).write_text(str(os.getpid()))
        while _file(BLOCKED).exists():
            time.sleep(0.05)
    await asyncio.sleep(0.05)
    return "found"


def _file(name: str) -> Path:
    return Path(os.environ["CHAOS_FOLDER"], name)


TOOLS = [charge, refund, look_up, export, delegate]
DOMAINS = [turnlog.Domain("helper", "You help.")]


async def script(request: ModelRequest) -> AsyncIterator[str | ToolCall]:
    said = [item.text for item in request.messages if item.role == "user"]
    *history, message = MESSAGE.findall(" ".join(said)) or [""]
    if not message:
        yield "Noted."
        return
    first = request.messages[-1].role == "user"
    part = _PART.search(said[-1])
    for word in words(said[-1] if part else message, "a" if first else "b"):
        yield word
        await asyncio.sleep(0.02)
    if first:
        yield ToolCall("charge")
        yield ToolCall("look_up", {"history": history})
        for call in _waiting_calls(message, int(part[1]) if part else None):
            yield call


def _waiting_calls(message: str, child: int | None) -> Iterator[ToolCall]:
    """`child` is the number of the one that is asked, if it is not the turn itself."""
    parts = children(message) if _CAN_WAIT else []
    if asks_for_refund(message) and child == (0 if parts else None):
        yield ToolCall("refund")
    if child is None:
        yield from (ToolCall("delegate", {"message": part}) for part in parts)
    if _CAN_WAIT and (fate := exports(message)) and child == (1 if len(parts) == 2 else None):
        yield ToolCall("export", {"timeout": 0.5} if fate == "timed out" else {})


def switch_fencing_off() -> None:
    """A stale owner's events are put after the turn's newest instead of being refused, and nothing tells it to stop."""
    from turnlog.adapters.store.store import SqlStore
    from turnlog.commands.runtime.worker import Worker
    from turnlog.domain.errors import VersionConflictError
    from turnlog.domain.events.base import Recorded

    fenced = SqlStore.append

    def append(store: SqlStore, events: Sequence[Recorded]) -> None:
        try:
            fenced(store, events)
        except VersionConflictError as conflict:
            newest = {key: store.last(key).originator_version for key in conflict.stale if key.startswith("op_")}
            if not newest:
                raise
            moved = []
            for item in events:
                if item.originator_id in newest:
                    newest[item.originator_id] += 1
                    item = Recorded(item.originator_id, newest[item.originator_id], item.at, item.event)
                moved.append(item)
            fenced(store, moved)

    SqlStore.append = append
    Worker._fence = lambda *_: None


if os.environ.get("CHAOS_NO_FENCING"):
    switch_fencing_off()

app = Turnlog(model=ScriptedModel(script), tools=TOOLS, domains=DOMAINS)
