"""One event outside a turn. Each is an aggregate of its own, so it conflicts with nothing and loads no history."""

from typing import Self

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events.base import Event
from turnlog.domain.events.record import RecordOpenedEvent


class Record(Aggregate):
    kind = "record"

    @classmethod
    def of(cls, record_id: str, opening: RecordOpenedEvent, event: Event) -> Self:
        record = cls(record_id)
        record.emit(opening)
        record.emit(event)
        record.pending_events[-1].about = opening.operation_id
        return record
