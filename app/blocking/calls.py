"""Calls and iterations that other threads run on an event loop.

A signal's handler may raise between any two steps of the main thread. Inside a `Future` or an `Event`, that can leave
its lock held, and the loop would then block on it for ever. So a caller uses only what is written in C.
"""

import _thread
import asyncio
import os
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, TypeVar

from anyio.from_thread import BlockingPortal

from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.domain.errors import ClosedError

T = TypeVar("T")

_TIDY_SECONDS = 5
"""How long an interrupted caller waits for its call to clean up."""
_END: Any = object()


class _Call(Generic[T]):
    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._work = work
        self._cancelled = self.is_done = False
        self._value: T
        self._error: BaseException | None = None
        self.task: asyncio.Task[Any] | None = None
        self.news: queue.SimpleQueue[Any] = queue.SimpleQueue()
        """An iteration's items, and then `_END`."""

    async def run(self) -> None:
        """It raises nothing, since the portal's task group would then cancel every other call."""
        self.task = asyncio.current_task()
        try:
            if self._cancelled:
                raise asyncio.CancelledError
            self._value = await self._work()
        except asyncio.CancelledError:
            self.end(ClosedError("The application closed before this call ended."))
        except BaseException as error:
            self.end(error)
        else:
            self.end(None)

    def end(self, error: BaseException | None) -> None:
        self.task = None  # Freed by the caller, it would run a finalizer there, which swallows a signal's exception.
        self._error, self.is_done = error, True
        self.news.put(_END)

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    def cancel(self) -> None:
        """Once, as asyncio does. The portal's own way cancels again at each await, which would cut a clean-up short."""
        self._cancelled = True
        if self.task:
            self.task.cancel()


class Calls:
    """Make it on the loop. It takes no lock, since the garbage collector may close an iterator on any thread."""

    def __init__(self, portal: BlockingPortal) -> None:
        self._portal = portal
        self._loop, self._pid = asyncio.get_running_loop(), os.getpid()
        self._unfinished: set[_Call[Any]] = set()
        self._closed = False

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        call = _Call(work)
        try:
            self._start(call)
            call.news.get()
        except BaseException:
            self._soon(call.cancel)
            if call.task and not call.is_done:
                with suppress(queue.Empty):
                    call.news.get(timeout=_TIDY_SECONDS)
            raise
        return call.result()

    def iterate(self, source: Callable[[], AsyncIterable[T]]) -> Generator[T, None, None]:
        """One task runs the whole iteration, so that a timeout or a task group may span the source's yields."""
        wanted = asyncio.Semaphore(0)

        async def pump() -> None:
            iterator = aiter(source())
            try:
                async for item in iterator:
                    call.news.put(item)
                    await wanted.acquire()
            finally:
                if isinstance(iterator, AsyncGenerator):
                    await iterator.aclose()

        call = _Call(pump)
        try:
            self._start(call)
            while (item := call.news.get()) is not _END:
                yield item
                if self._pid != os.getpid():
                    raise ClosedError("This iterator began before the process was forked. Make a new one.")
                self._soon(wanted.release)
            call.result()
        finally:
            self._soon(call.cancel)

    async def aclose(self) -> None:
        """Refuse new calls, and end the others."""
        self._closed = True
        # A call may be on its way here. Its thread would wait for ever on a loop that had stopped.
        deadline = self._loop.time() + _TIDY_SECONDS
        while (calls := self._unfinished.copy()) and self._loop.time() < deadline:
            await cancel_all([call.task for call in calls if call.task])
            await asyncio.sleep(0.001)

    def _start(self, call: _Call[Any]) -> None:
        try:
            self._unfinished.add(call)  # Before the check, so that either this or `aclose` sees the other.
            if self._closed:
                raise ClosedError("The application has closed.")
            if threading.current_thread() is threading.main_thread():  # The portal waits on a `Future`.
                _thread.start_new_thread(copy_context().run, (self._hand_over, call))
            else:
                self._hand_over(call)
        except BaseException:
            self._unfinished.discard(call)
            raise

    def _hand_over(self, call: _Call[Any]) -> None:
        try:
            self._portal.start_task_soon(self._run, call)
        except RuntimeError:
            call.end(ClosedError("The application has closed."))

    async def _run(self, call: _Call[Any]) -> None:
        self._unfinished.add(call)  # Again, if its caller was interrupted while handing it over.
        try:
            await call.run()
        finally:
            self._unfinished.discard(call)

    def _soon(self, callback: Callable[[], object]) -> None:
        if self._pid == os.getpid():
            with suppress(RuntimeError):  # The loop has closed, after ending every call.
                self._loop.call_soon_threadsafe(callback)
