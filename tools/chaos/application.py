"""The application that the cluster's processes run. What a turn says follows from its message alone."""

import asyncio
import os
import random

from turnlog import ToolContext, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall


def words(message, part):
    chance = random.Random(f"{message} {part}")
    return [f"{part}{index}.{chance.randrange(1000)} " for index in range(chance.randint(5, 25))]


def expected_text(message):
    return "\n\n".join("".join(words(message, part)) for part in "ab")


@tool
async def charge(ctx: ToolContext) -> str:
    """Leaves a mark each time it runs, so a second run shows."""
    with open(os.environ["CHAOS_CHARGES"], "a") as charges:
        charges.write(f"{ctx.operation_id}\n")
    await asyncio.sleep(0.1)
    return "charged"


@tool(idempotent=True)
async def look_up() -> str:
    """Safe to run again."""
    await asyncio.sleep(0.05)
    return "found"


async def script(request):
    message = next(item.text for item in reversed(request.messages) if item.role == "user")
    first = request.messages[-1].role == "user"
    for word in words(message, "a" if first else "b"):
        yield word
        await asyncio.sleep(0.02)
    if first:
        yield ToolCall("charge")
        yield ToolCall("look_up")


def switch_fencing_off():
    """A stale owner's events are put after the turn's newest instead of being refused, and nothing tells it to stop."""
    from turnlog.adapters.store.store import SqlStore
    from turnlog.commands.runtime.worker import Worker
    from turnlog.domain.errors import VersionConflictError
    from turnlog.domain.events.base import Recorded

    fenced = SqlStore.append

    def append(store, events):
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

app = Turnlog(model=ScriptedModel(script), tools=[charge, look_up])
