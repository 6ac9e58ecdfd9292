"""The opening of the messages that one call added to a conversation."""

from typing import ClassVar

from turnlog.domain.events.base import Identity
from turnlog.domain.events.internal import InternalEvent


class BatchOpenedEvent(InternalEvent):
    """Says whose the `message_remembered` events after it are."""

    type: ClassVar[str] = "batch_opened"
    tenant_id: str
    user_id: str
    stream_id: str
    conversation_id: str
    count: int
    """How many follow."""
    key: str | None = None
    """A digest of the conversation's id and the idempotency key."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("batch", self.tenant_id, self.user_id, self.conversation_id, self.key)
