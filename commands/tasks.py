"""Stopping tasks for sure. Before Python 3.12, `asyncio.wait_for` can swallow a cancellation, and libraries use it."""

import asyncio
from collections.abc import Collection
from typing import Any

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
