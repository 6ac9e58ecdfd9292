"""Computing off the event loop. Large jobs take turns, so that a small request waits for one step of one at most."""

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from turnlog.domain.right_of_way import LARGE, give_way
from turnlog.domain.text import is_large

T = TypeVar("T")

_BETWEEN_STEPS_SECONDS = 0.005
_jobs: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()
_steps: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


async def compute(work: Callable[[], T], *, on: object) -> T:
    """Run `work` in a thread. It takes time in step with the size of `on`, and waits for nothing."""
    if not is_large(on):
        return await asyncio.to_thread(work)

    def then_give_way() -> T:
        result = work()
        give_way(LARGE)
        return result

    async with _jobs.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        return await asyncio.to_thread(then_give_way)


async def yield_the_loop() -> None:
    """Call this between steps of large work on the event loop. Otherwise each of its rounds would hold one of each."""
    async with _steps.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        await asyncio.sleep(_BETWEEN_STEPS_SECONDS)
