"""Requests that run one at a time, each followed by a rest."""

import asyncio
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

_LONGEST_TURN_SECONDS = 1
"""A request that takes longer waits for something else, such as a site, so the next need not wait for its end."""
_REST_A_TURN = 8
"""A request leaves work behind, for its turn and the projectors, which the next should not add to."""


class Lines:
    def __init__(self, longest_wait: float) -> None:
        self._longest_wait = longest_wait
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def take_turn(self, line: Hashable, longest_rest: float) -> Callable[[], None]:
        """Wait for those ahead, or raise `TimeoutError`. Gives what ends the turn."""
        lock, loop = self._locks.setdefault(line, asyncio.Lock()), asyncio.get_running_loop()
        async with asyncio.timeout(self._longest_wait):
            await lock.acquire()

        def end() -> None:
            if not overdue.cancelled():
                overdue.cancel()
                loop.call_later(min(_REST_A_TURN * (loop.time() - began), longest_rest), lock.release)

        began, overdue = loop.time(), loop.call_later(_LONGEST_TURN_SECONDS, end)
        return end
