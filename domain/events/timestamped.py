"""An event as a subscriber gets it."""

from dataclasses import dataclass
from typing import Any

from turnlog.domain.events.base import Event


@dataclass(frozen=True, slots=True)
class TimestampedEvent:
    event: Event
    elapsed_ms: float
    """Since the turn began."""
    version: int = 0
    """The cursor to resume after. Zero for an event that is not in a log."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "elapsed_ms": round(self.elapsed_ms, 1),
            "event_type": type(self.event).__name__,
            "data": self.event.model_dump(mode="json"),
        }
