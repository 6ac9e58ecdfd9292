"""One skip, as an aggregate of its own."""

from typing import Self

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events.skip import SKIP, EventSkippedEvent


class Skip(Aggregate):
    kind = SKIP.kind

    @classmethod
    def of(cls, skip_id: str, event: EventSkippedEvent) -> Self:
        skip = cls(skip_id)
        skip.emit(event)
        return skip
