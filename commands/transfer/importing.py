"""Adding an export's events to the log, all or none. Every call blocks.

Aggregates keep their ids, so what is here already is recognised, and what was erased here stays erased.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnlog.adapters.store.admin import ERASED, REQUEST, TOMBSTONE, AggregateRow, Rows
from turnlog.commands.erasure.shared_turns import erase_conversations, erase_unused
from turnlog.commands.erasure.wipe import Tally, anonymous, wipe
from turnlog.commands.ports.store import Store, StoredRow
from turnlog.commands.runtime.concurrency import Checkpoint
from turnlog.domain.content import Value
from turnlog.domain.errors import ConflictError, InvalidExportError
from turnlog.domain.events.base import Identity
from turnlog.domain.events.conversation import ConversationOpenedEvent, TurnQueuedEvent
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.owner import Owner

_BATCH = 1_000
_BATCH_BYTES = 2 * 2**20
_KEYS = {"conversation": "stream id", "turn": "idempotency key", "attachment": "content"}


class Line(NamedTuple):
    number: int
    row: StoredRow


class Imported(Value):
    added: int
    present: int
    """Events that the log had already."""
    withheld: int
    """Events whose content was not taken, because it has been erased here or there."""
    erased: int
    """Events of this log that the export's own erasures have now erased."""
    unfinished_turns: int
    """Imported turns that a worker of their application will go on with."""


def import_lines(store: Store, name: str, lines: Iterable[Line], checkpoint: Checkpoint) -> Imported:
    with store.writing() as sql:
        store.lock_log(sql)
        merge = _Merge(Rows(store, sql), name)
        for batch in _batches(lines):
            merge.take(batch)
            checkpoint()
        return merge.outcome()


def _batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    batch: list[Line] = []
    size = 0
    for line in lines:
        topic, state = line.row[2:]
        # These two look at the log as it stands, so all before them must have been written.
        looks_back = topic == ERASED or (topic == ConversationOpenedEvent.type and b'"fork"' in state)
        full = len(batch) >= _BATCH or size >= _BATCH_BYTES
        # A turn's lease is made from `turn_queued` and the message that follows it, together.
        if batch and (looks_back or (full and batch[-1].row.topic != TurnQueuedEvent.type)):
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += len(state)
    if batch:
        yield batch


class _Merge:
    def __init__(self, rows: Rows, name: str) -> None:
        self._rows, self._store, self._name = rows, rows.store, name
        self._head = rows.sql.rows("SELECT coalesce(max(notification_id), 0) FROM {events}")[0][0]
        self._known: dict[str, AggregateRow] = {}
        self._erased_there: set[str] = set()
        """Tombstones in the export, but whole here. Its `erased` event, if it has that, decides."""
        self._tally = Tally()
        self._added = self._present = self._withheld = 0

    def take(self, batch: list[Line]) -> None:
        identities = {line.number: self._identity(line) for line in batch if line.row.version == 1}
        conversations = {identity.conversation_id or "" for identity in identities.values()}
        self._known = self._rows.aggregates({line.row.aggregate_id for line in batch} | conversations)
        if batch[0].row.aggregate_id not in self._known:
            self._look_back(batch[0])
        new: dict[tuple[str, int], StoredRow] = {}
        seen: list[Line] = []
        keyed: list[tuple[Line, Identity]] = []
        for line in batch:
            key, version = line.row[:2]
            standing = self._known.get(key)
            if standing is None and version == 1:
                standing = self._begin(line, identities[line.number])
                keyed += [(line, standing.identity)] if standing.identity.key and not standing.erased else []
            if standing is None:
                raise self._broken(line, f"event {version} of {key} comes without that aggregate's first event")
            if self._passes_over(line, standing):
                continue
            if version <= standing.version:
                seen.append(line)
            elif version == standing.version + 1:
                new[key, version] = self._admitted(line, standing)
                self._known[key] = standing._replace(version=version)
            else:
                raise self._broken(line, f"event {standing.version + 1} of {key} is missing before event {version}")
        self._check_keys(keyed)
        if new:
            self._store.append_rows(self._rows.sql, list(new.values()))
        self._check_same(seen)

    def outcome(self) -> Imported:
        [(unfinished,)] = self._rows.sql.rows(
            """SELECT count(*) FROM {leases} l WHERE EXISTS (
                SELECT 1 FROM {events} WHERE originator_id = l.operation_id AND notification_id + 0 > ?)""",
            [self._head],
        )
        counts = {"added": self._added, "present": self._present, "withheld": self._withheld}
        return Imported(**counts, erased=self._tally.events, unfinished_turns=unfinished)

    def _identity(self, line: Line) -> Identity:
        identity = self._store.decode(line.row).event.identity(line.row.aggregate_id)
        if identity is None:
            raise self._broken(line, "no aggregate that this turnlog knows begins with this event. Upgrade turnlog")
        return identity

    def _begin(self, line: Line, identity: Identity) -> AggregateRow:
        """More of a conversation that was erased here comes in as tombstones."""
        conversation = self._known.get(identity.conversation_id or "")
        too_late = conversation is not None and conversation.erased and conversation.began <= self._head
        standing = AggregateRow(identity, too_late or line.row.topic == TOMBSTONE, self._head + 1, 0)
        self._known[line.row.aggregate_id] = standing
        return standing

    def _passes_over(self, line: Line, standing: AggregateRow) -> bool:
        key, version, topic, _ = line.row
        if topic == TOMBSTONE and version == 1 and not standing.erased:
            self._erased_there.add(key)
        gone_here = standing.erased and (standing.began <= self._head or version <= standing.version)
        if gone_here and topic in (TOMBSTONE, "usage"):
            self._present += 1
        elif gone_here or key in self._erased_there:
            self._withheld += 1
        else:
            return False
        return True

    def _admitted(self, line: Line, standing: AggregateRow) -> StoredRow:
        row = line.row
        if row.topic == TOMBSTONE and not standing.erased:
            raise self._broken(line, f"{row.aggregate_id} is only partly erased")
        if standing.erased and row.topic not in (TOMBSTONE, "usage"):
            self._withheld += 1
            return self._store.encode(anonymous(self._store.decode(row)))
        self._added += 1
        return row

    def _look_back(self, line: Line) -> None:
        event = self._store.decode(line.row).event if line.row.version == 1 else None
        if isinstance(event, ErasedEvent):
            self._obey(event)
            self._known = self._rows.aggregates(self._known)
        elif isinstance(event, ConversationOpenedEvent) and event.fork:
            ends = {end for span in event.fork.shared for end in (span.first, span.last)}
            if any(standing.erased for standing in self._rows.aggregates(ends).values()):
                raise self._clash(line, f"the fork {event.stream_id!r} shares turns that have been erased here")

    def _obey(self, erasure: ErasedEvent) -> None:
        """As if it had been asked for here, so that what this log alone has of a conversation goes too."""
        named: defaultdict[Owner, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for key, standing in self._rows.live(erasure.aggregate_ids).items():
            if standing.identity.tenant_id == erasure.tenant_id and standing.identity.kind != "erasure":
                named[standing.identity.owner][standing.identity.kind].add(key)
        for owner, kinds in named.items():
            kinds.pop("turn", None)  # They go with their conversation, unless a fork here shows them.
            erase_conversations(self._rows, owner, kinds.pop("conversation", set()), self._tally)
            erase_unused(self._rows, owner, kinds.pop("attachment", set()), self._tally)
            wipe(self._rows, set().union(*kinds.values()), self._tally)

    def _check_keys(self, keyed: Sequence[tuple[Line, Identity]]) -> None:
        statement = """SELECT 1 FROM {aggregates} WHERE tenant_id = ? AND user_id = ? AND kind = ? AND lookup_key = ?"""
        taken = set()
        for line, identity in keyed:
            key = (*identity.owner, identity.kind, identity.key)
            if key in taken or (self._head and self._rows.sql.rows(statement, key)):
                whose = f"{identity.tenant_id}/{identity.user_id}"
                what = f"{identity.kind} with the {_KEYS.get(identity.kind, 'key')} {identity.key!r}"
                raise self._clash(line, f"{whose} already has another {what}")
            taken.add(key)

    def _check_same(self, seen: Sequence[Line]) -> None:
        by_aggregate: defaultdict[str, list[Line]] = defaultdict(list)
        for line in seen:
            by_aggregate[line.row.aggregate_id].append(line)
        for key, lines in by_aggregate.items():
            versions = [line.row.version for line in lines]
            stored = {row.version: row for row in self._rows.between(key, min(versions), max(versions))}
            for line in lines:
                ours = stored.get(line.row.version)
                if ours != line.row and (ours is None or _meaning(ours) != _meaning(line.row)):
                    raise self._clash(line, f"event {line.row.version} of {key} is not the one that the log has")
        self._present += len(seen)

    def _broken(self, line: Line, fault: str) -> InvalidExportError:
        return InvalidExportError(self._name, line.number, fault)

    def _clash(self, line: Line, fault: str) -> ConflictError:
        return ConflictError(f"{self._name}, line {line.number}: {fault}. Nothing was imported.")


def _meaning(row: StoredRow) -> object:
    at, schema_version, fields = json.loads(row.state)[:3]
    # An erasure may have written a request out whole, on either side.
    return row.topic, at, schema_version, fields.get("digest") if row.topic == REQUEST else fields
