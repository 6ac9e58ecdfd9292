"""An operator's decision that a projector or a consumer is to pass over one event."""

from typing import ClassVar

from pydantic import Field

from turnlog.domain.events.base import Identity
from turnlog.domain.events.internal import InternalEvent
from turnlog.domain.owner import NO_USER

SKIP = Identity("skip", "", NO_USER)
"""It is no tenant's, so no erasure takes it and brings the event back."""


class EventSkippedEvent(InternalEvent):
    """Of those that name the same reader and event, the latest counts."""

    type: ClassVar[str] = "event_skipped"
    name: str
    """Of the projector or the consumer."""
    reference: str = Field(pattern=r"@[0-9]{1,18}$")
    """Of the event. Unlike its position, this outlasts an export and an import."""
    reason: str
    undone: bool = False
    """It takes an earlier skip back."""

    def identity(self, aggregate_id: str) -> Identity:
        return SKIP
