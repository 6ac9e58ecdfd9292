"""Computing off the event loop. Large jobs take turns, so that a small request waits for one step of one at most."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from turnlog.commands.runtime.concurrency import shielded
from turnlog.domain.right_of_way import LARGE, give_up_the_right, give_way, small_requests_come
from turnlog.domain.text import is_large

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 10
"""Then a job runs beside those that are ahead of it."""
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

    async def in_turn() -> T:
        async with AsyncExitStack() as turn:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                    await turn.enter_async_context(_jobs.setdefault(asyncio.get_running_loop(), asyncio.Lock()))
            return await asyncio.to_thread(then_give_way)

    give_up_the_right()
    return await shielded(in_turn())  # A thread goes on after its caller is cancelled.


async def yield_the_loop() -> None:
    """Call this between steps of large work on the event loop. Otherwise each of its rounds would hold one of each."""
    if small_requests_come():
        async with _steps.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            await asyncio.sleep(_BETWEEN_STEPS_SECONDS)
