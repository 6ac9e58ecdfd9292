"""Gives a lasting fault a sound cluster to strike, and watches the cluster get over it."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from random import Random

import httpx

from tools.chaos.clients import Crowd, User
from tools.chaos.journal import Spell
from tools.chaos.spell_checks import RECOVERY_SECONDS

_VISIT_EVERY_SECONDS = 0.25
_MOST_VISITORS = 10
"""At once. With no bound they would swamp a slow machine, whatever the fault."""
_FIRST_VISITOR = 1_000_000


class Stage:
    def __init__(self, crowd: Crowd, chance: Random) -> None:
        self.crowd, self.cluster, self._chance = crowd, crowd.cluster, chance
        self.has_recovered = True
        self._visitors = itertools.count(_FIRST_VISITOR)
        self._errands: list[asyncio.Task[None]] = []

    async def play(self, name: str, fault: AbstractAsyncContextManager[None]) -> None:
        await self._settle()  # So that what follows is this fault's doing, and not the last one's.
        self.crowd.journal.spells.append(spell := Spell(name, time.time()))
        visiting = asyncio.create_task(self._send_visitors())
        try:
            async with fault:
                spell.ended = time.time()
                visiting.cancel()
                spell.ready_after = await self._settle()
                spell.settled = time.time()
            await asyncio.gather(*self._errands)
        finally:
            for task in (visiting, *self._errands):
                task.cancel()
            self._errands = []

    async def note_readiness(self) -> None:
        self.crowd.journal.spells[-1].ready_during = await self._readiness()

    async def cancel_a_turn_of(self, pid: int) -> None:
        held = await asyncio.to_thread(self.cluster.turns_held_by, pid)
        if authors := [self.crowd.authors[key] for key in sorted(held) if key in self.crowd.authors]:
            user, seen = self._chance.choice(authors)
            self.crowd.actions["cancels of a struck worker's turn"] += 1
            self._errands.append(asyncio.create_task(user.cancel_unless_deleted(seen)))

    async def _send_visitors(self) -> None:
        while True:
            if sum(not task.done() for task in self._errands) < _MOST_VISITORS:
                visitor = User(self.crowd, next(self._visitors), Random(self._chance.random()))
                self._errands.append(asyncio.create_task(visitor.visit()))
            await asyncio.sleep(_VISIT_EVERY_SECONDS)

    async def _settle(self) -> list[bool]:
        """Wait until the turns that are under way have ended, and every server is ready. Gives their last answers."""
        waited_for = [seen for seen in self.crowd.journal.seen if not seen.ended_at]
        deadline = time.monotonic() + RECOVERY_SECONDS
        while True:
            self.cluster.revive()
            ready = await self._readiness()
            is_over = all(seen.ended_at for seen in waited_for) and all(task.done() for task in self._errands)
            self.has_recovered = is_over and all(ready)
            if self.has_recovered or time.monotonic() > deadline:
                return ready
            await asyncio.sleep(0.25)

    async def _readiness(self) -> list[bool]:
        async def is_ready(port: int) -> bool:
            with suppress(httpx.TransportError):
                return (await self.crowd.http.get(f"http://127.0.0.1:{port}/readyz", timeout=10)).is_success
            return False

        return await asyncio.gather(*map(is_ready, self.cluster.ports))


async def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited two minutes for {what}")
        await asyncio.sleep(0.05)
