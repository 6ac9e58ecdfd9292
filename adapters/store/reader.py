"""Reading the log, through the `eventsourcing` library's event store. Every call blocks."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any, cast

from eventsourcing.persistence import EventStore, JSONTranscoder

from turnlog.adapters.store import mapper
from turnlog.adapters.store.recorder import SELECT_EVENTS, EventRecorder, of_topics
from turnlog.adapters.store.schema import IDENTITY_COLUMNS
from turnlog.adapters.store.snapshots import Snapshot, SnapshotMapper, SnapshotRecorder
from turnlog.adapters.store.sql import Backend, Transaction
from turnlog.commands.ports.admin import StoredRow
from turnlog.domain.events.base import Event, Identity, Logged, Recorded, parse_reference
from turnlog.domain.owner import NO_USER, Owner
from turnlog.domain.right_of_way import give_way
from turnlog.projections.ports import Row, Sql

_NO_IDENTITY = Identity("unknown", "", NO_USER)


class SqlReader:
    """`commands/ports/store.py` says what each call gives."""

    def __init__(self, backend: Backend, sql: Transaction | None = None) -> None:
        self.backend = backend
        self.recorder = EventRecorder(backend, sql)
        transcoder = JSONTranscoder()
        self.events = EventStore[str](mapper.EventMapper(transcoder), self.recorder)
        self.snapshots = EventStore[str](SnapshotMapper(transcoder), SnapshotRecorder(backend, sql))

    def encode(self, recorded: Recorded) -> StoredRow:
        return StoredRow(recorded.originator_id, recorded.originator_version, *mapper.encode(recorded))

    def decode(self, row: Row) -> Recorded:
        return mapper.recorded(*row)

    def read(
        self,
        aggregate_id: str,
        *,
        after: int = 0,
        until: int | None = None,
        limit: int | None = None,
        types: Collection[str] | None = None,
    ) -> list[Recorded]:
        stored = self.recorder.select_events(
            aggregate_id, gt=after, lte=until, limit=limit, topics=mapper.topics(types), cut_short=limit is not None
        )
        return cast(list[Recorded], list(map(self.events.mapper.to_domain_event, stored)))

    def read_many(self, aggregate_ids: Collection[str], types: Collection[str]) -> dict[str, list[Recorded]]:
        found: dict[str, list[Recorded]] = {}
        for row in self._rows_of(aggregate_ids, types):
            found.setdefault(row[0], []).append(self.decode(row))
        return found

    def event_at(self, reference: str) -> Event | None:
        aggregate_id, version = parse_reference(reference)
        return next((found.event for found in self.read(aggregate_id, after=version - 1, until=version)), None)

    def last(self, aggregate_id: str) -> Recorded | None:
        return cast(Recorded | None, next(self.events.get(aggregate_id, desc=True, limit=1), None))

    def position(self, aggregate_id: str, version: int) -> int | None:
        statement = "SELECT notification_id FROM {events} WHERE originator_id = ? AND originator_version = ?"
        return next((row[0] for row in self._rows(statement, aggregate_id, version)), None)

    def head(self) -> int:
        return self.recorder.max_notification_id() or 0

    def page(
        self, after: int, until: int, *, limit: int, types: Collection[str] | None = None, sql: Sql | None = None
    ) -> list[Logged]:
        # A projector's transaction has its own names for tables.
        with nullcontext(cast(Transaction, sql).renamed({})) if sql else self.recorder.connection() as reader:
            found = EventRecorder(self.backend, reader).notification_rows(
                after, until, limit, mapper.topics(types), cut_short=True
            )
            identities = _identities(reader, {row[1] for row in found})
        page = []
        for position, key, version, topic, state in found:
            page.append(mapper.logged(position, identities.get(key, _NO_IDENTITY), str(key), version, topic, state))
            if sql is None:
                give_way(len(state))
        return page

    def changes(self, after: int) -> tuple[int, dict[str, int]]:
        # The `+ 0` and `||` keep planners from walking the whole index of versions instead of the log's tail.
        rows = self._rows(
            """SELECT originator_id || '', max(originator_version + 0), max(notification_id + 0) FROM {events}
            WHERE notification_id > ? GROUP BY 1""",
            after,
        )
        return max((row[2] for row in rows), default=after), {row[0]: row[1] for row in rows}

    def identity(self, aggregate_id: str) -> Identity | None:
        with self.recorder.connection() as sql:
            return _identities(sql, [aggregate_id]).get(aggregate_id)

    def find(self, kind: str, owner: Owner, key: str) -> str | None:
        statement = """SELECT aggregate_id FROM {aggregates}
            WHERE tenant_id = ? AND user_id = ? AND kind = ? AND lookup_key = ?"""
        return None if "\0" in key else next((row[0] for row in self._rows(statement, *owner, kind, key)), None)

    def load_snapshot(self, aggregate_id: str) -> tuple[int, dict[str, Any]] | None:
        return next((cast(Snapshot, found)[1:] for found in self.snapshots.get(aggregate_id)), None)

    def _rows(self, statement: str, *parameters: Any) -> list[Row]:
        with self.recorder.connection() as sql:
            return sql.rows(statement, parameters)

    def _rows_of(self, aggregate_ids: Collection[str], types: Collection[str]) -> list[Row]:
        topics = mapper.topics(types)
        statement = f"{SELECT_EVENTS} WHERE TRUE {of_topics(topics)} AND originator_id IN (...) ORDER BY 1, 2"
        with self.recorder.connection() as sql:
            return sql.rows_in(statement, aggregate_ids, topics)


def _identities(sql: Transaction, aggregate_ids: Collection[Any]) -> dict[str, Identity]:
    statement = f"SELECT {', '.join(IDENTITY_COLUMNS)} FROM {{aggregates}} WHERE aggregate_id IN (...)"
    return {row[0]: Identity._make(row[1:]) for row in sql.rows_in(statement, aggregate_ids)}
