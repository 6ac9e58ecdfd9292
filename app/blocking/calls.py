"""Calls and iterations that other threads run on an event loop."""

import asyncio
import os
import queue
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator
from concurrent.futures import Future, wait
from contextlib import suppress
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
        self._cancelled = False
        self.task: asyncio.Task[Any] | None = None
        self.outcome: Future[T] = Future()

    async def run(self) -> None:
        """It raises nothing, since the portal's task group would then cancel every other call."""
        self.task = asyncio.current_task()
        try:
            if self._cancelled:
                raise asyncio.CancelledError
            self.outcome.set_result(await self._work())
        except asyncio.CancelledError:
            self.outcome.set_exception(ClosedError("The application closed before this call ended."))
        except BaseException as error:
            self.outcome.set_exception(error)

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
            return call.outcome.result()
        except BaseException:
            if not call.outcome.done():  # A signal's handler raised in this thread.
                self._soon(call.cancel)
                if call.task:
                    wait([call.outcome], _TIDY_SECONDS)
            raise

    def iterate(self, source: Callable[[], AsyncIterable[T]]) -> Generator[T, None, None]:
        """One task runs the whole iteration, so that a timeout or a task group may span the source's yields."""
        items: queue.SimpleQueue[T] = queue.SimpleQueue()
        wanted = asyncio.Semaphore(0)

        async def pump() -> None:
            iterator = aiter(source())
            try:
                async for item in iterator:
                    items.put(item)
                    await wanted.acquire()
            finally:
                if isinstance(iterator, AsyncGenerator):
                    await iterator.aclose()

        call = _Call(pump)
        call.outcome.add_done_callback(lambda _: items.put(_END))
        try:
            self._start(call)
            while (item := items.get()) is not _END:
                yield item
                if self._pid != os.getpid():
                    raise ClosedError("This iterator began before the process was forked. Make a new one.")
                self._soon(wanted.release)
            call.outcome.result()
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
            self._portal.start_task_soon(self._run, call)
        except BaseException:
            self._unfinished.discard(call)
            raise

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
