"""Tells other processes of commits sooner than polling would. It may lose some, which are then read from the log."""

from collections.abc import Callable, Sequence
from typing import Protocol

from turnlog.domain.events.base import Recorded


class Relay(Protocol):
    def publish(self, events: Sequence[Recorded]) -> None:
        """Pass on one commit. Never blocks and never raises."""

    async def listen(self, deliver: Callable[[Sequence[Recorded]], None], wake: Callable[[bool], None]) -> None:
        """Until cancelled: `deliver` other processes' commits, or `wake` when the log should be looked at.

        `wake` is told whether there may be work for workers too.
        """

    async def clear(self) -> None:
        """Drop whatever it holds of users. Raises `UnavailableError` if that could not be done within a moment."""

    async def trouble(self) -> str | None:
        """Why it carries no news, if so, as a sentence for an operator."""

    async def aclose(self) -> None: ...
