"""One change to an owner's memory. A user's graph has no bound, so it is no aggregate: it is the fold of these."""

from collections.abc import Sequence
from typing import Self

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events.base import Event
from turnlog.domain.memory.events import MemoryChangeOpenedEvent
from turnlog.domain.owner import Owner


class MemoryChange(Aggregate):
    kind = "memory"

    @classmethod
    def direct(cls, change_id: str, owner: Owner, events: Sequence[Event]) -> Self:
        """A change that no turn made."""
        change = cls(change_id)
        for event in (MemoryChangeOpenedEvent(tenant_id=owner.tenant_id, user_id=owner.user_id), *events):
            change.emit(event)
        return change

    @classmethod
    def schedule(cls, change_id: str, owner: Owner, conversation_id: str, operation_id: str) -> Self:
        change = cls(change_id)
        change.emit(
            MemoryChangeOpenedEvent(
                tenant_id=owner.tenant_id,
                user_id=owner.user_id,
                conversation_id=conversation_id,
                operation_id=operation_id,
            )
        )
        return change

    @classmethod
    def consolidate(cls, change_id: str, events: Sequence[Event]) -> Self:
        """The outcome of a scheduled change. It follows version 1, so that a second outcome conflicts."""
        change = cls.from_snapshot(change_id, 1, {})
        for event in events:
            change.emit(event)
        return change
