"""This process's own commands on one conversation take turns, rather than conflict with one another."""

import asyncio
from collections.abc import Hashable

from turnlog.commands.runtime.writer import GroupWriter

_LOOK_SECONDS = 0.5


class _Shared(asyncio.Lock):
    users = 0
    """The commands that hold it, wait for it, or have gone ahead without it."""


class CommandLocks:
    def __init__(self, writer: GroupWriter) -> None:
        self._writer = writer
        self._locks: dict[Hashable, _Shared] = {}

    def of(self, key: Hashable) -> "_Hold":
        return _Hold(self._locks, key, self._writer)


class _Hold:
    __slots__ = ("_is_held", "_key", "_locks", "_writer")

    def __init__(self, locks: dict[Hashable, _Shared], key: Hashable, writer: GroupWriter) -> None:
        self._locks, self._key, self._writer = locks, key, writer
        self._is_held = False

    async def __aenter__(self) -> None:
        if (lock := self._locks.get(self._key)) is None:
            lock = self._locks[self._key] = _Shared()
        lock.users += 1
        try:
            self._is_held = await (lock.acquire() if lock.users == 1 else self._acquire_unless_stuck(lock))
        except BaseException:
            self._leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def _leave(self) -> None:
        lock = self._locks[self._key]
        if self._is_held:
            lock.release()
        lock.users -= 1
        if not lock.users:
            del self._locks[self._key]

    async def _acquire_unless_stuck(self, lock: asyncio.Lock) -> bool:
        """A running turn holds the lock through a whole outage. Others then go ahead, to be refused in time."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:  # Waiting afresh each time would lose this command's place in the queue.
            nonlocal timer
            if self._writer.trouble():
                patience.reschedule(0)
            else:
                timer = loop.call_later(_LOOK_SECONDS, look)

        timer = loop.call_later(_LOOK_SECONDS, look)
        try:
            async with asyncio.timeout(None) as patience:
                return await lock.acquire()
        except TimeoutError:
            return False
        finally:
            timer.cancel()
