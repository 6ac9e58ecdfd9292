"""Plays one turn again and again, and kills its process at another commit each time."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from tests.support.inside import parts
from tests.support.turns import assert_sound, crash, eventually
from turnlog import Turnlog

_MOST_COMMITS = 200


class Killed(Exception):
    pass


@dataclass
class Trial:
    """One turn, after it has ended."""

    client: object
    outcome: object
    turns: dict
    """The `Recorded` events of the turn and of its children, by operation id."""
    killed_after: int
    """The last position in the log that the killed process wrote."""

    def events(self, event_type, operation_id=None):
        """Of one turn, or of them all."""
        turns = [self.turns[operation_id]] if operation_id else self.turns.values()
        return [item.event for items in turns for item in items if item.event.type == event_type]


class _Process:
    def __init__(self, dsn, arguments):
        self._stack = AsyncExitStack()
        # With no window, as few events as possible share a commit.
        self.app = Turnlog(dsn, **{"retry_seconds": 0.001, "drain_seconds": 0, "commit_window_ms": 0} | arguments)
        self.died = asyncio.Event()

    async def start(self):
        """Leases that a dead process left are expired at once, which spares the wait."""
        await self._stack.enter_async_context(self.app)
        leases = parts(self.app).store.leases
        for renewal in await leases.renewals():
            if renewal[0] != parts(self.app).worker.id:
                await leases.expire(renewal)
        parts(self.app).worker.nudge()

    def doom(self, commit, *, stored):
        """It dies in that commit from now, which is `stored` or lost, and writes nothing after it."""
        store, numbers = parts(self.app).store, itertools.count(1)
        append = store.append

        async def append_or_die(events):
            if (number := next(numbers)) < commit or (number == commit and stored):
                await append(events) if number < commit else await _despite_conflict(append(events))
            if number >= commit:
                crash(self.app)
                self.died.set()
                raise Killed

        store.append = append_or_die

    async def aclose(self):
        await self._stack.aclose()


async def _despite_conflict(appending):
    await asyncio.gather(appending, return_exceptions=True)


async def kill_at_every_commit(
    dsn, arguments, user: Callable[[object], Awaitable[object]], check: Callable[[Trial], Awaitable[None]], *, stored
):
    """Gives the number of kills. The process that takes a turn over is the one that dies in the next.

    `user(client)` sees the turn to its end and gives its outcome. It is cut off with the process, and called again.
    """
    process = _Process(dsn, arguments)
    try:
        await process.start()
        for commit in range(1, _MOST_COMMITS):
            position, name = await parts(process.app).store.head(), f"user{commit}"
            process.doom(commit, stored=stored)
            survived = await _until_it_dies(process, user, name)
            killed_after = await parts(process.app).store.head()
            await process.aclose()
            process = _Process(dsn, arguments)
            await process.start()
            client = process.app.as_user("t", name)
            try:
                async with asyncio.timeout(20):
                    outcome = await user(client)
                    await _all_ended(process.app)
                await check(Trial(client, outcome, await _turns(process.app, position), killed_after))
            except (AssertionError, TimeoutError) as error:
                error.add_note(f"Killed at commit {commit}:\n{await _story(process.app, position, killed_after)}")
                raise
            if survived:
                await assert_sound(process.app)
                return commit - 1
        raise AssertionError(f"The turn had not ended after {_MOST_COMMITS} commits")
    finally:
        await process.aclose()


async def _until_it_dies(process, user, name):
    """True if the turn ended first."""

    async def live():
        await user(process.app.as_user("t", name))
        await _all_ended(process.app)

    tasks = living, _ = [asyncio.create_task(work) for work in (live(), process.died.wait())]
    try:
        await asyncio.wait(tasks, timeout=20, return_when=asyncio.FIRST_COMPLETED)
        if not process.died.is_set():
            assert living.done(), "The turn is stuck, though nothing was killed"
            living.result()
        return not process.died.is_set()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _all_ended(app):
    async def no_lease_is_left():
        return not await parts(app).store.leases.unfinished()

    await eventually(no_lease_is_left)


async def _turns(app, position):
    turns = {}
    async for item in app.events(position):
        if item.identity.kind == "turn":
            turns.setdefault(item.originator_id, []).append(item)
    return turns


async def _story(app, position, killed_after):
    lines = []
    async for item in app.events(position):
        lines.append(f"{item.originator_id[:7]} {item.event.type} {getattr(item.event, 'name', '')}")
        lines += ["-- killed --"] * (item.position == killed_after)
    return "\n".join(lines)
