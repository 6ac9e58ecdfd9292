"""One clock for all the streams of an application."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context, ContextVar

_WINDOWS_A_BEAT = 1.5
"""By default that is 75 ms, so text still flows at 13 frames a second."""
_LONGEST_SECONDS = 0.1
"""However long the commit window is, since the end of a reply may lie unread until the next beat."""
_READING_STEPS = 4
"""Of the event loop: a reader wakes, its socket is polled, and it wakes again with the bytes."""


class Beat:
    """At each beat the providers' sockets are read, and then one commit takes what came.

    Waking up costs more than a delta does. So a process wakes once for all its turns, and not for each delta. It beats
    only when asked to, so an idle process sleeps.
    """

    def __init__(self, window: float, after_reading: Callable[[], None]) -> None:
        self.seconds = min(window * _WINDOWS_A_BEAT, _LONGEST_SECONDS)
        self.is_reading = False
        """`after_reading` is about to be called."""
        self._after_reading = after_reading
        self.loop = asyncio.get_running_loop()
        self._struck: asyncio.Event | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf

    async def wait(self) -> None:
        """Until the next beat, which is at most `seconds` away."""
        if self._struck is None:
            self._struck = asyncio.Event()
            self.strike_by(self.loop.time() + self.seconds)
        await self._struck.wait()

    def strike_by(self, when: float) -> None:
        if when < self._due:
            if self._timer:
                self._timer.cancel()
            # In an empty context, or each beat would hand the first caller's on to the next for ever.
            self._due, self._timer = when, self.loop.call_at(when, self._strike, context=Context())

    def _strike(self) -> None:
        struck, self._struck, self._timer, self._due = self._struck, None, None, math.inf
        if struck:
            struck.set()
        self._let_read(_READING_STEPS if struck else 0)

    def _let_read(self, steps: int) -> None:
        self.is_reading = bool(steps)
        if steps:
            self.loop.call_soon(self._let_read, steps - 1)
        else:
            self._after_reading()


current_beat: ContextVar[Beat | None] = ContextVar("turnlog_beat", default=None)
"""Set in the task that reads a model's stream for a turn."""


def beat_for_reading() -> Beat | None:
    """None if reads are not to wait. A sync guard has the reader's context too, and may run a loop of its own."""
    beat = current_beat.get()
    return beat if beat and beat.seconds and beat.loop is asyncio.get_running_loop() else None
