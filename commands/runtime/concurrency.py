"""Threads and tasks: calling code that may block, and stopping it reliably."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, TypeVar, cast

T = TypeVar("T")

_AGAIN_SECONDS = 1


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_off_loop(function: Callable[[], T | Awaitable[T]]) -> T:
    """Run a sync function in a daemon thread of its own.

    A thread can't be stopped, so one that hangs in a pool would starve other turns and keep the process from exiting.
    """
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def settle(outcome: tuple[Any, BaseException | None]) -> None:
        if not done.done():
            done.set_result(outcome)

    def work() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(), None
        except BaseException as error:
            outcome = None, error
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(settle, outcome)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="turnlog-call", daemon=True).start()
    result, error = await done
    if error is not None:
        raise error
    return cast(T, await result if inspect.isawaitable(result) else result)


async def cancel_all(tasks: Collection["asyncio.Task[Any]"]) -> None:
    """Cancel until all have ended. Before Python 3.12 `asyncio.wait_for`, which libraries use, can swallow a cancel."""
    running = set(tasks)
    while running:
        for task in running:
            task.cancel()
        running = (await asyncio.wait(running, timeout=_AGAIN_SECONDS))[1]
    await asyncio.gather(*tasks, return_exceptions=True)


def stop_if_cancelled() -> None:
    """Raise a cancellation that a library has swallowed."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


async def shielded(work: Coroutine[Any, Any, T]) -> T:
    """Finish the work even if the caller is cancelled."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


Checkpoint = Callable[[], None]
"""Raises once the caller has been cancelled."""


class _Cancelled(Exception):
    pass


async def interruptible(work: Callable[[Checkpoint], T]) -> T:
    """Run long blocking work in a thread. If cancelled, this waits for the thread to roll back and clean up."""
    cancelled = threading.Event()

    def checkpoint() -> None:
        if cancelled.is_set():
            raise _Cancelled

    thread = asyncio.ensure_future(asyncio.to_thread(work, checkpoint))
    try:
        return await asyncio.shield(thread)
    except asyncio.CancelledError:
        cancelled.set()
        with contextlib.suppress(Exception):
            await thread
        raise
