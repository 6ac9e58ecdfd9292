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
        return cls(change_id)._with(MemoryChangeOpenedEvent(**owner._asdict()), *events)

    @classmethod
    def schedule(cls, change_id: str, owner: Owner, conversation_id: str, operation_id: str) -> Self:
        opened = MemoryChangeOpenedEvent(**owner._asdict(), conversation_id=conversation_id, operation_id=operation_id)
        return cls(change_id)._with(opened)

    @classmethod
    def consolidate(cls, change_id: str, events: Sequence[Event]) -> Self:
        """The outcome of a scheduled change. It follows version 1, so that a second outcome conflicts."""
        return cls.from_snapshot(change_id, 1, {})._with(*events)

    def _with(self, *events: Event) -> Self:
        for event in events:
            self.emit(event)
        return self
