"""The queries' threads, of which no user and no tenant gets all. Each thread uses one connection at a time."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar
from weakref import WeakValueDictionary

from turnlog.domain.errors import UnavailableError
from turnlog.projections.ports import Asker

T = TypeVar("T")

QUERY_THREADS = 4
_FOR_A_TENANT, _FOR_A_USER = 3, 2


class Shares:
    def __init__(self, seconds: float) -> None:
        """`seconds` is how long a query may wait for its share."""
        self._seconds = seconds
        self._slots: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, asker: Asker, start: Callable[[], "asyncio.Future[T]"]) -> T:
        """Wait until the asker has a thread to spare, and `start` work on one."""
        with ExitStack() as stack:
            try:
                async with asyncio.timeout(self._seconds):
                    for key, most in ((asker, _FOR_A_USER), (asker[0], _FOR_A_TENANT)):
                        slots = self._slots.setdefault(key, asyncio.Semaphore(most))
                        await slots.acquire()
                        stack.callback(slots.release)
            except TimeoutError:
                waited = f"{self._seconds:g} seconds (query_seconds)"
                raise UnavailableError(f"This user's or tenant's other queries held it up for {waited}.") from None
            work, held = start(), stack.pop_all()
        # A thread goes on after its caller is cancelled, and so counts until it ends.
        work.add_done_callback(lambda _: held.close())
        return await asyncio.shield(work)
