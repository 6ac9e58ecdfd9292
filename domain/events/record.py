"""Events that are recorded outside a turn."""

from typing import ClassVar, Literal

from turnlog.domain.events.base import Event, Identity
from turnlog.domain.events.internal import InternalEvent

Rating = Literal["up", "down"]


class RecordOpenedEvent(InternalEvent):
    """Says whose the event after it is, and what that is exported and erased with."""

    type: ClassVar[str] = "record_opened"
    tenant_id: str
    user_id: str
    conversation_id: str | None = None
    """The log's own id for the conversation that it is about, or that has its turn."""
    operation_id: str | None = None
    """The turn that it is about."""
    idempotency_key: str | None = None
    """Recording with the same key again adds nothing."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("record", self.tenant_id, self.user_id, self.conversation_id, self.idempotency_key)


class TurnRatedEvent(Event):
    """A turn's user rated it. The latest rating of a turn is the one that counts."""

    type: ClassVar[str] = "turn_rated"
    operation_id: str
    rating: Rating | None = None
    """`up` or `down`. None withdraws an earlier one."""
    comment: str | None = None
    """What the user wrote with it."""
