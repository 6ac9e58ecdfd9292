"""Brings an event loop and its threads to rest for a fork.

A child has only the thread that forked. A lock that another thread held, such as that of a module which it was
importing, would stay locked there for ever.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class _Jobs(ThreadPoolExecutor):
    """Runs what `asyncio.to_thread` is given, and knows what is unfinished."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="turnlog-job")
        self.unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        job = super().submit(function, *args, **kwargs)
        self.unfinished.add(job)
        job.add_done_callback(self.unfinished.discard)
        return job


class Pauser:
    def __init__(self, ended: Future[None]) -> None:
        """`ended` is done once the loop has stopped."""
        self._ended = ended
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._jobs = _Jobs()

    def attach(self) -> None:
        """Call this first on the loop."""
        loop = asyncio.get_running_loop()
        loop.set_default_executor(self._jobs)
        self._loop.set_result(loop)

    @contextmanager
    def paused(self, deadline: float) -> Iterator[None]:
        """Hold the loop between two callbacks, and let its jobs end. After the deadline this waits no more."""
        held: Future[None] = Future()
        resume = threading.Event()

        def hold() -> None:
            held.set_result(None)
            resume.wait()

        try:
            if self._comes(self._loop, deadline):
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.result().call_soon_threadsafe(hold)
                self._comes(held, deadline)
            wait(self._jobs.unfinished.copy(), max(deadline - time.monotonic(), 0))
            yield
        finally:
            resume.set()

    def _comes(self, future: Future[Any], deadline: float) -> bool:
        wait([future, self._ended], max(deadline - time.monotonic(), 0), FIRST_COMPLETED)
        return future.done()
