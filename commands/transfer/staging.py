"""The part of an import that needs no lock. Every call blocks.

Only an erasure changes an event, so a line that the log already has needs no second look under the lock.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from turnlog.commands.ports.admin import ERASED, REQUEST, Admin, Rows, StoredRow
from turnlog.domain.errors import InvalidExportError
from turnlog.domain.events.base import Identity
from turnlog.domain.events.conversation import ConversationOpenedEvent, TurnFinishedEvent, TurnQueuedEvent
from turnlog.domain.events.turn import MessageEndEvent, UserMessageEvent

_BATCH = 1_000
_BATCH_BYTES = 2 * 2**20


class Line(NamedTuple):
    number: int
    row: StoredRow


class Batch(NamedTuple):
    """Lines that can be written together. Only the first may be an erasure or a fork."""

    lines: list[Line]
    identities: dict[int, Identity]
    """Of each line that is an aggregate's first event, by its number."""


class Staging:
    """Makes batches of the lines that the log lacks, and learns of the whole file as they pass."""

    def __init__(self, admin: Admin, name: str) -> None:
        self.name = name
        """The file's, for messages."""
        self.present = 0
        self.unfinished: dict[str, str] = {}
        """The conversation of each turn that begins in these batches, and does not end there."""
        self._finished_at: dict[str, int] = {}
        """The line at which its conversation finishes an unfinished turn. The turn's own end comes just after."""
        self._admin = admin
        with admin.reading() as rows:
            self._leased = {lease.operation_id for lease in rows.unfinished()}

    def batches(self, lines: Iterable[Line]) -> Iterator[Batch]:
        for chunk in _chunks(lines):
            with self._admin.reading() as rows:  # One for each, since the lines may come from a slow pipe.
                lacking = _lacking(rows, chunk)
                batches = list(self._split(rows, lacking))
            self.present += len(chunk) - len(lacking)
            yield from batches
        for key, number in self._finished_at.items():  # No worker could ever end it.
            raise InvalidExportError(
                self.name, number, f"the turn {key} is finished here, but its last event is missing"
            )

    def _split(self, rows: Rows, lines: list[Line]) -> Iterator[Batch]:
        batch = Batch([], {})
        for line in lines:
            key, version, topic, _ = line.row
            if version == 1:
                event = rows.decode(line.row).event
                # An erasure or a fork is checked against the log, so all lines before it must have been written.
                if batch.lines and (topic == ERASED or (isinstance(event, ConversationOpenedEvent) and event.fork)):
                    yield batch
                    batch = Batch([], {})
                if (identity := event.identity(key)) is None:
                    fault = "no aggregate that this turnlog knows begins with this event. Upgrade turnlog"
                    raise InvalidExportError(self.name, line.number, fault)
                batch.identities[line.number] = identity
                if isinstance(event, UserMessageEvent):
                    self.unfinished[key] = event.conversation_id
            elif topic == MessageEndEvent.type:
                self.unfinished.pop(key, None)
                self._finished_at.pop(key, None)
                self._leased.discard(key)
            elif topic == TurnFinishedEvent.type:
                turn = cast(TurnFinishedEvent, rows.decode(line.row).event).operation_id
                if turn in self.unfinished or turn in self._leased:
                    self._finished_at[turn] = line.number
            batch.lines.append(line)
        if batch.lines:
            yield batch


def _chunks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    chunk: list[Line] = []
    size = 0
    for line in lines:
        # A turn's lease is made from `turn_queued` and the message that follows it, together.
        if (len(chunk) >= _BATCH or size >= _BATCH_BYTES) and chunk[-1].row.topic != TurnQueuedEvent.type:
            yield chunk
            chunk, size = [], 0
        chunk.append(line)
        size += len(line.row.state)
    if chunk:
        yield chunk


def _lacking(rows: Rows, lines: list[Line]) -> list[Line]:
    known = rows.aggregates({line.row.aggregate_id for line in lines})
    old = (line for line in lines if (found := known.get(line.row.aggregate_id)) and line.row.version <= found.version)
    same = the_log_has(rows, old)
    return [line for line in lines if line.number not in same]


def the_log_has(rows: Rows, lines: Iterable[Line]) -> set[int]:
    """The numbers of the lines whose very event is in the log."""
    by_aggregate: defaultdict[str, list[Line]] = defaultdict(list)
    for line in lines:
        by_aggregate[line.row.aggregate_id].append(line)
    found: set[int] = set()
    for key, own in by_aggregate.items():
        versions = [line.row.version for line in own]
        stored = {row.version: row for row in rows.stored(key, min(versions), max(versions))}
        found.update(line.number for line in own if _is_same(stored.get(line.row.version), line.row))
    return found


def _is_same(ours: StoredRow | None, theirs: StoredRow) -> bool:
    try:
        return ours == theirs or (ours is not None and _meaning(ours) == _meaning(theirs))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):  # Ours is damaged.
        return False


def _meaning(row: StoredRow) -> object:
    at, schema_version, fields = json.loads(row.state)[:3]
    # On either side, an erasure may have written a request out whole, and an import may have left a turn to a fork.
    deciding = {REQUEST: "digest", ERASED: "tenant_id"}.get(row.topic)
    return row.topic, at, schema_version, fields.get(deciding) if deciding else fields
