"""Long work in one transaction, and so in one thread, that can still be cancelled."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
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
