"""A process is killed while it consolidates a turn."""

import asyncio
import signal
import sys
from pathlib import Path

import pytest

from tests.support.memory import assert_rebuild_agrees, logged, until_logged

DOOMED = """
import asyncio, os, signal, sys
from tests.support.memory import Chat, fact
from turnlog import Turnlog
from turnlog.commands.runtime.repository import Repository

dsn, moment = sys.argv[1:]
answered, save = asyncio.Event(), Repository.save

async def save_and_die(log, *aggregates):
    if not any(item.event.type == "memory_consolidated" for one in aggregates for item in one.pending_events):
        return await save(log, *aggregates)
    await answered.wait()  # The turn must end without its job.
    if moment == "after":
        await save(log, *aggregates)
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    Repository.save, chat = save_and_die, Chat()
    async with Turnlog(dsn, model=chat.model, enable_hms=True) as app:
        await chat.say(app.as_user("north", "ada"), "so", fact("dog", "Rex"), fact("city", "Porto"))
        answered.set()
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_job_takes_effect_once_whether_its_process_died_before_or_after_its_commit(dsn, make_app, chat, moment):
    root = Path(__file__).resolve().parents[3]
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", DOOMED, dsn, moment, cwd=root)
    try:
        assert await asyncio.wait_for(process.wait(), 120) == -signal.SIGKILL
    finally:
        if process.returncode is None:
            process.kill()
    left = await make_app(worker=False)
    assert len(logged(left, "consolidation_scheduled")) == 1
    assert len(logged(left, "memory_consolidated")) == (moment == "after")

    workers = await asyncio.gather(*(make_app(model=chat.model, enable_hms=True) for _ in range(2)))
    await until_logged(left, "memory_consolidated")
    for worker in workers:
        graph = await worker.as_user("north", "ada").memory.graph()
        assert ([node.id for node in graph.nodes], [edge.weight for edge in graph.edges]) == (["city", "dog"], [1])
    assert len(logged(left, "memory_consolidated")) == 1
    assert len(logged(left, "graph_node_created")) == 2
    assert chat.requests == []
    await assert_rebuild_agrees(left)
