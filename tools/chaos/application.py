"""The application that the cluster's processes run. What a turn says and calls follows from its message alone."""

import asyncio
import contextlib
import os
import random
import re
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from turnlog import ToolContext, Turnlog, tool
from turnlog.commands.ports.model import ModelRequest
from turnlog.testing import ScriptedModel, ToolCall

MESSAGE = re.compile(r"message \d+-\d+\.")
"""What the run's users write. Anything else is the noisy tenant's."""
RUNS, HOLD, BLOCK, BLOCKED = "runs", "hold", "block", "blocked"
"""Files in the folder `CHAOS_FOLDER`."""


def words(message: str, part: str) -> list[str]:
    chance = random.Random(f"{message} {part}")
    return [f"{part}{index}.{chance.randrange(1000)} " for index in range(chance.randint(5, 25))]


def expected_text(message: str) -> str:
    return "\n\n".join("".join(words(message, part)) for part in "ab")


def asks_for_refund(message: str) -> bool:
    return random.Random(message).random() < 0.2


@tool
async def charge(ctx: ToolContext) -> str:
    """Leaves a mark each time it runs, so a second run shows."""
    return await _run_unsafely(ctx, "charge")


@tool(needs_approval=True)
async def refund(ctx: ToolContext) -> str:
    """Leaves a mark too, and must be approved first."""
    return await _run_unsafely(ctx, "refund")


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


TOOLS = [charge, refund, look_up]


async def script(request: ModelRequest) -> AsyncIterator[str | ToolCall]:
    said = [item.text for item in request.messages if item.role == "user"]
    *history, message = MESSAGE.findall(" ".join(said)) or [""]
    if not message:
        yield "Noted."
        return
    first = request.messages[-1].role == "user"
    for word in words(message, "a" if first else "b"):
        yield word
        await asyncio.sleep(0.02)
    if first:
        yield ToolCall("charge")
        yield ToolCall("look_up", {"history": history})
        if asks_for_refund(message):
            yield ToolCall("refund")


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

app = Turnlog(model=ScriptedModel(script), tools=TOOLS)
