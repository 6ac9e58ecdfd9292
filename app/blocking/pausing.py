"""Brings an event loop and its threads to rest for a fork.

A child has only the thread that forked. A lock that another thread held, such as that of a module which it was
importing, would stay locked there for ever.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class _Jobs(ThreadPoolExecutor):
    """Runs what `asyncio.to_thread` is given, each job inside `around()`."""

    def __init__(self, around: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(thread_name_prefix="turnlog-job")
        self._around = around

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def job() -> T:
            with self._around():
                return function(*args, **kwargs)

        return super().submit(job)


class Pauser:
    def __init__(self, ended: Future[None]) -> None:
        """`ended` is done once the loop has stopped."""
        self._ended = ended
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_thread: int | None = None
        self._in_jobs: set[int] = set()
        self._forking: set[int] = set()
        self._changed = threading.Condition()
        ended.add_done_callback(lambda _: self._notify())

    def attach(self) -> None:
        """Call this first on the loop."""
        loop = asyncio.get_running_loop()
        loop.set_default_executor(_Jobs(lambda: self._among(self._in_jobs)))
        self._loop_thread, self._loop = threading.get_ident(), loop
        self._notify()

    @contextmanager
    def forking(self) -> Iterator[None]:
        """Count this thread as at rest. It forks, or waits for its turn to, so no fork could outwait it."""
        if (thread := threading.get_ident()) == self._loop_thread or thread in self._in_jobs:
            with self._among(self._forking):
                yield
        else:
            yield

    @contextmanager
    def paused(self, deadline: float) -> Iterator[None]:
        """Hold the loop between two callbacks, and let running jobs end. After the deadline this waits no more."""
        held, resume = threading.Event(), threading.Event()

        def hold() -> None:
            held.set()
            self._notify()
            resume.wait()

        def is_at_rest() -> bool:
            loop_rests = held.is_set() or self._loop_thread in self._forking or self._ended.done()
            return loop_rests and self._in_jobs <= self._forking

        try:
            with self._changed:  # Kept through the fork, so that no queued job begins.
                self._changed.wait_for(lambda: self._loop or self._ended.done(), deadline - time.monotonic())
                if self._loop:
                    with suppress(RuntimeError):  # The loop has closed.
                        self._loop.call_soon_threadsafe(hold)
                self._changed.wait_for(is_at_rest, deadline - time.monotonic())
                yield
        finally:
            resume.set()

    @contextmanager
    def _among(self, threads: set[int]) -> Iterator[None]:
        with self._changed:
            threads.add(threading.get_ident())
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                threads.discard(threading.get_ident())
                self._changed.notify_all()

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
