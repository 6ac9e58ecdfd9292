"""The log in SQL, the same for both databases."""

import json
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

from eventsourcing.application import Application
from eventsourcing.persistence import ApplicationRecorder, StoredEvent
from eventsourcing.utils import Environment, EnvType

from turnlog.adapters.store import mapper
from turnlog.adapters.store.leases import SqlLeases, lease_statements
from turnlog.adapters.store.schema import attachment_guards, event_inserts, index_inserts
from turnlog.adapters.store.sql import Backend, Transaction
from turnlog.commands.ports.store import StoredRow
from turnlog.domain.errors import VersionConflictError
from turnlog.domain.events.base import Identity, Logged, Recorded
from turnlog.domain.owner import Owner
from turnlog.projections.ports import Row, Sql

_EVENTS = "SELECT originator_id, originator_version, topic, state FROM {events}"
_NO_IDENTITY = Identity("unknown", "", "")


class LogApplication(Application[str]):
    """The library's application, on our mapper and recorder."""

    def __init__(self, recorder: ApplicationRecorder) -> None:
        self._recorder = recorder
        super().__init__()

    def construct_env(self, name: str, env: EnvType | None = None) -> Environment:
        """Empty, since the process's variables may be meant for the host's own use of the library."""
        return Environment(name, {})

    def construct_mapper(self) -> mapper.EventMapper:
        return mapper.EventMapper()

    def construct_recorder(self) -> ApplicationRecorder:
        return self._recorder


@dataclass(slots=True)
class _Group:
    """A commit's events as one argument, because `Application.save` makes a slow protocol check of each."""

    events: Sequence[Recorded]
    id: str = "group"

    def collect_events(self) -> Sequence[Recorded]:
        return self.events


class SqlStore:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.application = LogApplication(backend.recorder)
        self.leases = SqlLeases(backend)
        self.location = backend.location

    def reading(self) -> AbstractContextManager[Sql]:
        return self.backend.reading()

    def writing(self, *, durable: bool = True) -> AbstractContextManager[Sql]:
        return self.backend.writing(durable=durable)

    def append(self, events: Sequence[Recorded]) -> None:
        beside = index_inserts(events) + attachment_guards(events) + lease_statements(events)
        try:
            self.application.save(cast(Any, _Group(events)), beside=beside)
        except VersionConflictError:
            raise VersionConflictError(self._stale(events)) from None

    def _stale(self, events: Sequence[Recorded]) -> frozenset[str]:
        lowest = {recorded.originator_id: recorded.originator_version for recorded in reversed(events)}
        with self.backend.single() as sql:
            newest = sql.rows_in(
                """SELECT aggregate_id,
                    (SELECT max(originator_version) FROM {events} WHERE originator_id = aggregate_id)
                FROM {aggregates} WHERE aggregate_id IN (...)""",
                lowest,
            )
        return frozenset(aggregate_id for aggregate_id, version in newest if version >= lowest[aggregate_id])

    def holds(self, events: Sequence[Recorded]) -> bool:
        last = self.encode(events[-1])
        with self.backend.single() as sql:
            return sql.rows(f"{_EVENTS} WHERE originator_id = ? AND originator_version = ?", last[:2]) == [last]

    def append_rows(self, sql: Sql, rows: Sequence[StoredRow], *, leases: bool = True) -> None:
        events = [self.decode(row) for row in rows]
        self.lock_log(sql)
        statements = event_inserts([StoredEvent(*row) for row in rows]) + index_inserts(events)
        for statement in statements + (lease_statements(events) if leases else []):
            sql.execute(*statement)

    def lock_log(self, sql: Sql) -> None:
        self.backend.lock_log(cast(Transaction, sql))

    def encode(self, recorded: Recorded) -> StoredRow:
        return StoredRow(recorded.originator_id, recorded.originator_version, *mapper.encode(recorded))

    def decode(self, row: Row) -> Recorded:
        return Recorded(row[0], row[1], *mapper.decode(*row))

    def read(
        self,
        aggregate_id: str,
        *,
        after: int = 0,
        until: int | None = None,
        limit: int | None = None,
        types: Collection[str] | None = None,
    ) -> list[Recorded]:
        if limit is None and types is None and "\0" not in aggregate_id:
            return cast(list[Recorded], list(self.application.events.get(aggregate_id, gt=after, lte=until)))
        of_types, names = _of_types(types)
        statement = f"""{_EVENTS} WHERE originator_id = ? AND originator_version > ? AND originator_version <= ?
            {of_types} ORDER BY originator_version"""
        parameters = [aggregate_id, after, 2**62 if until is None else until, *names]
        with self.backend.single() as sql:
            if limit is None:
                rows = sql.rows(statement, parameters)
            else:
                rows = sql.event_rows(f"{statement} LIMIT ?", [*parameters, limit])
        return [self.decode(row) for row in rows]

    def read_many(self, aggregate_ids: Collection[str], types: Collection[str]) -> dict[str, list[Recorded]]:
        of_types, names = _of_types(types)
        statement = f"{_EVENTS} WHERE TRUE {of_types} AND originator_id IN (...) ORDER BY 1, 2"
        found: dict[str, list[Recorded]] = {}
        with self.backend.single() as sql:
            rows = sql.rows_in(statement, aggregate_ids, names)
        for row in rows:
            found.setdefault(row[0], []).append(self.decode(row))
        return found

    def last(self, aggregate_id: str) -> Recorded | None:
        row = self._row(f"{_EVENTS} WHERE originator_id = ? ORDER BY originator_version DESC LIMIT 1", aggregate_id)
        return self.decode(row) if row else None

    def position(self, aggregate_id: str, version: int) -> int | None:
        statement = "SELECT notification_id FROM {events} WHERE originator_id = ? AND originator_version = ?"
        row = self._row(statement, aggregate_id, version)
        return row[0] if row else None

    def head(self) -> int:
        return self.backend.recorder.max_notification_id() or 0

    def page(
        self, after: int, until: int, *, limit: int, types: Collection[str] | None = None, sql: Sql | None = None
    ) -> list[Logged]:
        of_types, names = _of_types(types)
        statement = f"""
            SELECT notification_id, originator_id, originator_version, topic, state FROM {{events}}
            WHERE notification_id > ? AND notification_id <= ? {of_types} ORDER BY notification_id LIMIT ?"""
        given = cast(Transaction | None, sql)
        with nullcontext(given.renamed({})) if given else self.backend.single() as reader:
            rows = reader.event_rows(statement, [after, until, *names, limit])
            identities = self._identities(reader, {row[1] for row in rows})
        return [
            Logged(key, version, *mapper.decode(key, version, topic, state), at, identities.get(key, _NO_IDENTITY))
            for at, key, version, topic, state in rows
        ]

    def changes(self, after: int) -> tuple[int, dict[str, int]]:
        with self.backend.single() as sql:
            # The `+ 0` and `||` keep planners from walking the whole index of versions instead of the log's tail.
            rows = sql.rows(
                """SELECT originator_id || '', max(originator_version + 0), max(notification_id + 0) FROM {events}
                WHERE notification_id > ? GROUP BY 1""",
                [after],
            )
        return max((row[2] for row in rows), default=after), {row[0]: row[1] for row in rows}

    def identity(self, aggregate_id: str) -> Identity | None:
        with self.backend.single() as sql:
            return self._identities(sql, [aggregate_id]).get(aggregate_id)

    def _identities(self, sql: Transaction, aggregate_ids: Collection[str]) -> dict[str, Identity]:
        statement = """SELECT aggregate_id, kind, tenant_id, user_id, conversation_id, lookup_key
            FROM {aggregates} WHERE aggregate_id IN (...)"""
        return {row[0]: Identity._make(row[1:]) for row in sql.rows_in(statement, aggregate_ids)}

    def find(self, kind: str, owner: Owner, key: str) -> str | None:
        statement = """SELECT aggregate_id FROM {aggregates}
            WHERE tenant_id = ? AND user_id = ? AND kind = ? AND lookup_key = ?"""
        row = None if "\0" in key else self._row(statement, *owner, kind, key)
        return row[0] if row else None

    def load_snapshot(self, aggregate_id: str) -> tuple[int, dict[str, Any]] | None:
        row = self._row("SELECT version, state FROM {snapshots} WHERE aggregate_id = ?", aggregate_id)
        return (row[0], json.loads(row[1])) if row else None

    def save_snapshot(self, aggregate_id: str, version: int, state: dict[str, Any]) -> None:
        with self.backend.writing(durable=False) as sql:
            self.lock_log(sql)  # Or an erasure that is about to commit would leave this row behind.
            sql.execute(
                """INSERT INTO {snapshots} (aggregate_id, version, state) SELECT originator_id, ?, ? FROM {events}
                WHERE originator_id = ? AND originator_version = 1 AND topic <> ?
                ON CONFLICT (aggregate_id) DO UPDATE SET version = excluded.version, state = excluded.state""",
                [version, json.dumps(state), aggregate_id, *mapper.topics(["tombstone"])],
            )

    def scrub_files(self, *, rewrite: bool = True) -> bool:
        return self.backend.scrub_files(rewrite=rewrite)

    def close(self) -> None:
        self.backend.close()

    def _row(self, statement: str, *parameters: Any) -> Row | None:
        with self.backend.single() as sql:
            rows = sql.rows(statement, parameters)
        return rows[0] if rows else None


def _of_types(types: Collection[str] | None) -> tuple[str, list[str]]:
    if types is None:
        return "", []
    return f"AND topic IN ({','.join('?' * len(types)) or 'NULL'})", mapper.topics(types)
