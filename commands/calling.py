"""Calling users' code, which may be sync or async, without blocking the event loop."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any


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
