"""One clock for all the streams of an application."""

import asyncio
from collections.abc import Callable
from contextvars import Context, ContextVar

_LONGEST_SECONDS = 0.1
"""However long the commit window is, since the end of a reply may lie unread until the next beat."""
_READING_STEPS = 4
"""Of the event loop: a reader wakes, its socket is polled, and it wakes again with the bytes."""


class Beat:
    """At each beat the providers' sockets are read, and then one commit takes what came.

    Waking up costs more than a delta does. So a process wakes once a window for all its turns, and not for each delta.
    """

    def __init__(self, window: float, after_reading: Callable[[], None]) -> None:
        self.seconds = min(window, _LONGEST_SECONDS)
        self._after_reading = after_reading
        self._loop = asyncio.get_running_loop()
        self._struck: asyncio.Event | None = None
        self._is_armed = False

    async def wait(self) -> None:
        self.arm()
        self._struck = self._struck or asyncio.Event()
        await self._struck.wait()

    def arm(self) -> None:
        """It beats only when asked to, so an idle process sleeps."""
        if not self._is_armed:
            self._is_armed = True
            # In an empty context, or each beat would hand the first caller's on to the next for ever.
            self._loop.call_later(self.seconds, self._strike, context=Context())

    def _strike(self) -> None:
        struck, self._struck, self._is_armed = self._struck, None, False
        if struck:
            struck.set()
        self._let_read(_READING_STEPS if struck else 0)

    def _let_read(self, steps: int) -> None:
        if steps:
            self._loop.call_soon(self._let_read, steps - 1)
        else:
            self._after_reading()


current_beat: ContextVar[Beat | None] = ContextVar("turnlog_beat", default=None)
"""Set in the task that reads a model's stream for a turn."""
