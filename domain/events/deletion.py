"""The last thing that a follower is told."""

from typing import ClassVar

from turnlog.domain.events.base import Event


class ConversationDeletedEvent(Event):
    """The conversation that you follow has been erased. This is not stored: a projector gets `erased`."""

    type: ClassVar[str] = "conversation_deleted"
