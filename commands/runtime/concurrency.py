"""Calling users' code, which may be sync or async, without blocking the event loop."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, TypeVar


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    if is_async(function):
        return await function(*arguments)
    return await call_off_loop(lambda: function(*arguments))


async def call_off_loop(function: Callable[[], Any]) -> Any:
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
    return await result if inspect.isawaitable(result) else result


_AGAIN_SECONDS = 1


async def cancel_all(tasks: Collection["asyncio.Task[Any]"]) -> None:
    """Cancel, and again for as long as one goes on."""
    running = set(tasks)
    while running:
        for task in running:
            task.cancel()
        running = (await asyncio.wait(running, timeout=_AGAIN_SECONDS))[1]
    await asyncio.gather(*tasks, return_exceptions=True)


def stop_if_cancelled() -> None:
    """For a loop that runs other people's code."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


T = TypeVar("T")


async def in_daemon_thread(call: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that hangs, on a server or on input, doesn't keep the program alive."""
    outcome: Future[T] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=work, daemon=True, name="turnlog-host").start()
    return await asyncio.wrap_future(outcome)


Checkpoint = Callable[[], None]
"""Raises once the caller has been cancelled."""


class _Cancelled(Exception):
    pass


async def interruptible(work: Callable[[Checkpoint], T]) -> T:
    """A cancelled call waits for the thread to roll back and clean up."""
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
