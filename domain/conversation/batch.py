"""Messages that join a conversation without a turn."""

from collections.abc import Sequence
from typing import Self

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.batch import BatchOpenedEvent
from turnlog.domain.events.conversation import MessageRememberedEvent


class Batch(Aggregate):
    """What one call added. Like a turn it is an aggregate of its own, so that it can outlast a fork's parent."""

    kind = "batch"

    @classmethod
    def of(
        cls, batch_id: str, conversation: Conversation, messages: Sequence[MessageRememberedEvent], key: str | None
    ) -> Self:
        batch = cls(batch_id)
        names = {**conversation.owner._asdict(), "stream_id": conversation.stream_id}
        batch.emit(BatchOpenedEvent(**names, conversation_id=conversation.id, count=len(messages), key=key))
        for message in messages:
            batch.emit(message)
        return batch
