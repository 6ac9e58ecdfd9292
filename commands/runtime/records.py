"""Finding the events that were recorded outside a turn. Every call blocks."""

from collections.abc import Collection
from typing import cast

from turnlog.commands.ports.admin import Rows
from turnlog.domain.events.record import RecordOpenedEvent
from turnlog.domain.record import Record


def records_in(rows: Rows, conversation_ids: Collection[str]) -> dict[str, str | None]:
    return subjects_of(rows, rows.belonging_to(conversation_ids, Record.kind))


def subjects_of(rows: Rows, record_ids: Collection[str]) -> dict[str, str | None]:
    """Those that are not erased, oldest first, each with the turn that it is about, if any."""
    found = rows.live(record_ids)
    turns: dict[str, str | None] = dict.fromkeys(sorted(found, key=lambda key: found[key].began))
    for opening in rows.readable(found, [RecordOpenedEvent.type]):
        turns[opening.originator_id] = cast(RecordOpenedEvent, opening.event).operation_id
    return turns
