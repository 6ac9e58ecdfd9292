"""The log's rows inside one transaction. `commands/ports/admin.py` says what each call gives."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from turnlog.adapters.store import bulk, export_pages, imports, index
from turnlog.adapters.store.leases import lease_statements, select_leases
from turnlog.adapters.store.read_ahead import PAGE, ReadAhead
from turnlog.adapters.store.reader import SqlReader
from turnlog.adapters.store.recorder import END, SELECT_EVENTS
from turnlog.adapters.store.schema import EVENT_COLUMNS, NO_USER_SQL, index_inserts
from turnlog.adapters.store.sql import Backend, Transaction, inserts
from turnlog.commands.ports.admin import TOMBSTONE, AggregateRow, Lease, Misindexed, StoredRow, Walk
from turnlog.domain.batches import batches
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Identity, Recorded
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.owner import NO_USER
from turnlog.domain.wake_ups import wake_ups

_PAGE = 1_000
_AGGREGATES_A_READ = 100
_NEIGHBOURS = 10
_UNPURGED = "unpurged "
_OPENING = "LEFT JOIN {events} e ON e.originator_id = a.aggregate_id AND e.originator_version = 1"
"""The first event `e` of an aggregate `a`, which says whether it is erased and where it began. It may be missing."""
_OF_AGGREGATE = "FROM {events} WHERE originator_id = a.aggregate_id"
_BEGAN = f"coalesce(e.notification_id, (SELECT min(notification_id + 0) {_OF_AGGREGATE}), 0)"


class SqlRows(SqlReader):
    def __init__(self, backend: Backend, sql: Transaction) -> None:
        super().__init__(backend, sql)
        self._sql = sql

    def history(self, aggregate_id: str, *, after: int = 0, types: Collection[str] | None = None) -> Iterator[Recorded]:
        while page := self.read(aggregate_id, after=after, limit=PAGE, types=types):
            yield from page
            after = page[-1].originator_version

    def events_of(self, aggregate_ids: Iterable[str], types: Collection[str]) -> Iterator[Recorded]:
        for batch in batches(aggregate_ids, _AGGREGATES_A_READ):
            yield from map(self.decode, self._rows_of(batch, types))

    def readable(
        self,
        aggregate_ids: Iterable[str],
        types: Collection[str],
        on_damage: Callable[[StoredRow, StoreError], None] | None = None,
    ) -> Iterator[Recorded]:
        for row in (row for batch in batches(aggregate_ids, _AGGREGATES_A_READ) for row in self._rows_of(batch, types)):
            try:
                yield self.decode(row)
            except StoreError as error:
                if on_damage:
                    on_damage(StoredRow(*row), error)

    def time_of(self, aggregate_id: str, version: int) -> int | None:
        position = self.position(aggregate_id, version) or 0
        for after in range(position, position + _NEIGHBOURS):
            for row in self._rows(
                f"{SELECT_EVENTS} WHERE notification_id >= ? ORDER BY notification_id LIMIT 1", after
            ):
                with suppress(StoreError):
                    return self.decode(row).at
        return None

    def unfinished(self, only: Collection[str] | None = None) -> list[Lease]:
        return select_leases(self._sql, only)

    def aggregates(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        found = self._sql.rows_in(
            f"""SELECT a.aggregate_id, {index.IDENTITY}, e.topic, {_BEGAN},
                coalesce((SELECT max(originator_version) {_OF_AGGREGATE} AND originator_version <= {END}), 0)
            FROM {{aggregates}} a {_OPENING} WHERE a.aggregate_id IN (...)""",
            aggregate_ids,
        )
        return {row[0]: AggregateRow(index.identity_of(row[1:6]), row[6] == TOMBSTONE, *row[7:]) for row in found}

    def live(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        return {key: row for key, row in self.aggregates(aggregate_ids).items() if not row.erased}

    def select(
        self, tenant_id: str | None, user_id: str | None, kind: str | None = None, key: str | None = None
    ) -> list[str]:
        where, values = _matching(tenant_id=tenant_id, user_id=user_id, kind=kind, lookup_key=key)
        statement = f"""SELECT a.aggregate_id FROM {{aggregates}} a {_OPENING}
            WHERE {where} AND a.kind <> 'erasure' AND coalesce(e.topic, '') <> ? ORDER BY {_BEGAN}"""
        return [row[0] for row in self._rows(statement, *values, TOMBSTONE)]

    def orphans(self, tenant_id: str | None, user_id: str | None, kind: str = "turn") -> list[str]:
        where, values = _matching(tenant_id=tenant_id, user_id=user_id, kind=kind)
        where += " AND a.conversation_id IS NOT NULL" * (kind != "turn")
        statement = f"""SELECT a.aggregate_id FROM {{aggregates}} a
            LEFT JOIN {{aggregates}} c ON c.aggregate_id = a.conversation_id AND c.user_id <> {NO_USER_SQL}
            WHERE {where} AND a.user_id <> {NO_USER_SQL} AND c.aggregate_id IS NULL"""
        return [row[0] for row in self._rows(statement, *values)]

    def belonging_to(self, conversation_ids: Collection[str], kind: str | None = None) -> list[str]:
        where, values = _matching(kind=kind)
        statement = f"SELECT aggregate_id FROM {{aggregates}} a WHERE {where} AND conversation_id IN (...)"
        return [row[0] for row in self._sql.rows_in(statement, conversation_ids, values)]

    def turns_of(self, conversation_id: str) -> dict[str, Identity]:
        rest = f"{_OPENING} WHERE a.conversation_id = ? AND a.kind = 'turn' ORDER BY {_BEGAN}"
        return self._index(rest, conversation_id)

    def roots(self, after: str, limit: int) -> dict[str, Identity]:
        rest = """WHERE a.aggregate_id > ? AND (a.kind <> 'turn' OR NOT EXISTS (
                SELECT 1 FROM {aggregates} c WHERE c.aggregate_id = a.conversation_id AND c.kind = 'conversation'))
            ORDER BY a.aggregate_id LIMIT ?"""
        return self._index(rest, after, limit)

    def walk(self, roots: Mapping[str, Identity]) -> Walk:
        return ReadAhead(self, self._sql, roots)

    def unindexed(self) -> list[str]:
        statement = """SELECT originator_id FROM (SELECT DISTINCT originator_id FROM {events}) e
            WHERE NOT EXISTS (SELECT 1 FROM {aggregates} WHERE aggregate_id = e.originator_id) LIMIT ?"""
        return [row[0] for row in self._rows(statement, _PAGE)]

    def misindexed(self, only: Collection[str] | None = None) -> Iterator[Misindexed]:
        return index.misindexed(self._sql, only)

    def reindex(self, aggregate_id: str, identity: Identity) -> None:
        index.replace(self._sql, aggregate_id, identity)

    def stored(self, aggregate_id: str, first: int, last: int) -> list[StoredRow]:
        statement = f"{SELECT_EVENTS} WHERE originator_id = ? AND originator_version BETWEEN ? AND ?"
        return [StoredRow(*row) for row in self._rows(statement, aggregate_id, first, last)]

    def row_at(self, position: int) -> StoredRow | None:
        return next(
            (StoredRow(*row) for row in self._rows(f"{SELECT_EVENTS} WHERE notification_id = ?", position)), None
        )

    def pages_of(self, parts: Iterable[tuple[Iterable[str], int | None]]) -> Iterator[list[StoredRow]]:
        return export_pages.of_parts(self._sql, parts)

    def pages_owned_by(self, tenant_id: str | None, user_id: str | None) -> Iterator[list[StoredRow]]:
        if tenant_id is None and user_id is None:
            return export_pages.of_everything(self._sql)
        return self.pages_of((ids, None) for ids in self._owned(tenant_id, user_id))

    def append(self, rows: Sequence[StoredRow], *, leases: bool = True) -> list[Recorded]:
        events = [self.decode(row) for row in rows]
        for statement in (*inserts("events", EVENT_COLUMNS, rows), *index_inserts(events)):
            self._sql.execute(*statement)
        if leases:
            self.move_leases(events)
        return events

    def insert(self, rows: Sequence[StoredRow]) -> None:
        bulk.insert_events(self._sql, rows)

    def note_import(self, first: int, last: int) -> None:
        imports.note(self._sql, first, last)

    def add_to_index(self, identities: Collection[tuple[str, Identity]]) -> set[str]:
        return index.add(self._sql, identities)

    def move_leases(self, events: Sequence[Recorded]) -> None:
        for statement in lease_statements(events, wake_ups(events)):
            self._sql.execute(*statement)

    def overwrite(self, events: Iterable[Recorded]) -> None:
        keep_place = "ON CONFLICT (originator_id, originator_version) DO UPDATE"
        rows = [self.encode(recorded) for recorded in events]
        self._sql.insert(
            "events", EVENT_COLUMNS, rows, f"{keep_place} SET topic = excluded.topic, state = excluded.state"
        )

    def blank_out(self, aggregate_ids: Collection[str], at: int) -> list[str]:
        blank = self.encode(Recorded("", 0, at, TombstoneEvent()))
        for statement, parameters in (
            ("UPDATE {events} SET topic = ?, state = ? WHERE originator_id IN (...)", blank[2:]),
            ("UPDATE {aggregates} SET user_id = ?, lookup_key = NULL WHERE aggregate_id IN (...)", (NO_USER,)),
            ("DELETE FROM {snapshots} WHERE aggregate_id IN (...)", ()),
        ):
            self._sql.rows_in(statement, aggregate_ids, parameters)
        leases = self._sql.rows_in(
            "DELETE FROM {leases} WHERE operation_id IN (...) RETURNING operation_id", aggregate_ids
        )
        return [row[0] for row in leases]

    def close_gaps(self, aggregate_ids: Collection[str]) -> dict[str, int]:
        statement = """SELECT originator_id, count(*) FROM {events} WHERE originator_id IN (...)
            GROUP BY originator_id HAVING count(*) <> max(originator_version)"""
        counts = {row[0]: row[1] for row in self._sql.rows_in(statement, aggregate_ids)}
        for key in counts:
            # By way of negative numbers, since no two rows may have the same one even for a moment.
            self._sql.execute(
                """UPDATE {events} SET originator_version = -place FROM (
                    SELECT notification_id AS position, row_number() OVER (ORDER BY notification_id) AS place
                    FROM {events} WHERE originator_id = ?) AS numbered
                WHERE notification_id = numbered.position""",
                [key],
            )
            self._sql.execute(
                "UPDATE {events} SET originator_version = -originator_version WHERE originator_id = ?", [key]
            )
        return counts

    def mark_unpurged(self, erasure_id: str, request: str) -> None:
        self._sql.execute("INSERT INTO {meta} (name, value) VALUES (?, ?)", [_UNPURGED + erasure_id, request])

    def unpurged(self) -> dict[str, str]:
        found = self._rows("SELECT name, value FROM {meta} WHERE name LIKE ?", f"{_UNPURGED}%")
        return {name.removeprefix(_UNPURGED): request for name, request in found}

    def mark_purged(self, erasure_ids: Collection[str]) -> None:
        self._sql.rows_in("DELETE FROM {meta} WHERE name IN (...)", [_UNPURGED + key for key in erasure_ids])

    def _index(self, rest: str, *parameters: Any) -> dict[str, Identity]:
        statement = f"SELECT a.aggregate_id, {index.IDENTITY} FROM {{aggregates}} a {rest}"
        return {row[0]: index.identity_of(row[1:]) for row in self._rows(statement, *parameters)}

    def _owned(self, tenant_id: str | None, user_id: str | None) -> Iterator[list[str]]:
        where, values = _matching(tenant_id=tenant_id, user_id=user_id)
        statement = f"SELECT aggregate_id FROM {{aggregates}} a WHERE {where} AND aggregate_id > ? ORDER BY 1 LIMIT ?"
        after = ""
        while page := self._rows(statement, *values, after, 10 * _PAGE):
            yield [row[0] for row in page]
            after = page[-1][0]


def _matching(**columns: str | None) -> tuple[str, list[str]]:
    given = {name: value for name, value in columns.items() if value is not None}
    return " AND ".join([*(f"a.{name} = ?" for name in given), "TRUE"]), list(given.values())
