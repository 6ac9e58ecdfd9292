"""One change to an owner's memory. The graph is the fold of all changes; being unbounded, it is not an aggregate."""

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
        """A change made by a call such as `memory.remember`, and not by a turn."""
        return cls(change_id)._with(MemoryChangeOpenedEvent(**owner._asdict()), *events)

    @classmethod
    def schedule(cls, change_id: str, owner: Owner, conversation_id: str, operation_id: str) -> Self:
        opened = MemoryChangeOpenedEvent(**owner._asdict(), conversation_id=conversation_id, operation_id=operation_id)
        return cls(change_id)._with(opened)

    @classmethod
    def consolidate(cls, change_id: str, events: Sequence[Event]) -> Self:
        """The result of a scheduled change. It is appended at version 2, so a second result gets a conflict."""
        return cls.from_snapshot(change_id, 1, {})._with(*events)

    def _with(self, *events: Event) -> Self:
        for event in events:
            self.emit(event)
        return self
