"""Tells other processes of commits sooner than polling would.

It only says where to look, and the log is then read. So news that is lost, or that comes from a copy of the log, does
no harm.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from turnlog.domain.events.base import Recorded

Wake = Callable[[Collection[str] | None, bool], None]
"""Takes the turns that have moved, or None for any, and whether there may be work for workers too."""


class Relay(Protocol):
    def publish(self, events: Sequence[Recorded]) -> None:
        """Tell of one commit. Never blocks and never raises."""

    async def listen(self, wake: Wake) -> None:
        """Until cancelled, `wake` after other processes' commits."""

    async def clear(self) -> None:
        """Drop whatever it holds of users. Raises `UnavailableError` if that could not be done within a moment."""

    async def trouble(self) -> str | None:
        """Why it carries no news, if so, as a sentence for an operator."""

    async def aclose(self) -> None: ...
