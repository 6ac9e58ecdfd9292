"""The log's rows inside one transaction. `commands/ports/admin.py` says what each call gives."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from turnlog.adapters.store import export_pages
from turnlog.adapters.store.leases import lease_statements, select_leases
from turnlog.adapters.store.reader import SqlReader
from turnlog.adapters.store.recorder import SELECT_EVENTS
from turnlog.adapters.store.schema import EVENT_COLUMNS, IDENTITY_COLUMNS, NO_USER_SQL, index_inserts
from turnlog.adapters.store.sql import Backend, Transaction, inserts
from turnlog.commands.ports.admin import ERASED, TOMBSTONE, AggregateRow, Lease, StoredRow
from turnlog.domain.batches import batches
from turnlog.domain.events.base import Identity, Recorded
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.turn import UsageEvent
from turnlog.domain.owner import NO_USER
from turnlog.domain.wake_ups import wake_ups

_PAGE = 1_000
_AGGREGATES_A_READ = 100
_IDENTITY = ", ".join(f"a.{column}" for column in IDENTITY_COLUMNS)
_OPENING = "{events} e ON e.originator_id = a.aggregate_id AND e.originator_version = 1"
"""The first event `e` of an aggregate `a`, which says whether it is erased and where it began."""


class SqlRows(SqlReader):
    def __init__(self, backend: Backend, sql: Transaction) -> None:
        super().__init__(backend, sql)
        self._sql = sql

    def history(self, aggregate_id: str, *, after: int = 0, types: Collection[str] | None = None) -> Iterator[Recorded]:
        while page := self.read(aggregate_id, after=after, limit=_PAGE, types=types):
            yield from page
            after = page[-1].originator_version

    def events_of(self, aggregate_ids: Iterable[str], types: Collection[str]) -> Iterator[Recorded]:
        for batch in batches(aggregate_ids, _AGGREGATES_A_READ):
            yield from map(self.decode, self._rows_of(batch, types))

    def unfinished(self, only: Collection[str] | None = None) -> list[Lease]:
        return select_leases(self._sql, only)

    def aggregates(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        found = self._sql.rows_in(
            f"""SELECT {_IDENTITY}, e.topic, e.notification_id,
                (SELECT max(originator_version) FROM {{events}} WHERE originator_id = a.aggregate_id)
            FROM {{aggregates}} a JOIN {_OPENING} WHERE a.aggregate_id IN (...)""",
            aggregate_ids,
        )
        return {row[0]: AggregateRow(Identity(*row[1:6]), row[6] == TOMBSTONE, *row[7:]) for row in found}

    def live(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        return {key: row for key, row in self.aggregates(aggregate_ids).items() if not row.erased}

    def select(
        self, tenant_id: str | None, user_id: str | None, kind: str | None = None, key: str | None = None
    ) -> list[str]:
        where, values = _matching(tenant_id=tenant_id, user_id=user_id, kind=kind, lookup_key=key)
        statement = f"""SELECT a.aggregate_id FROM {{aggregates}} a JOIN {_OPENING}
            WHERE {where} AND e.topic NOT IN (?, ?) ORDER BY e.notification_id + 0"""
        return [row[0] for row in self._rows(statement, *values, TOMBSTONE, ERASED)]

    def orphans(self, tenant_id: str | None, user_id: str | None) -> list[str]:
        where, values = _matching(tenant_id=tenant_id, user_id=user_id, kind="turn")
        statement = f"""SELECT a.aggregate_id FROM {{aggregates}} a
            LEFT JOIN {{aggregates}} c ON c.aggregate_id = a.conversation_id AND c.user_id <> {NO_USER_SQL}
            WHERE {where} AND a.user_id <> {NO_USER_SQL} AND c.aggregate_id IS NULL"""
        return [row[0] for row in self._rows(statement, *values)]

    def belonging_to(self, conversation_ids: Collection[str]) -> list[str]:
        statement = "SELECT aggregate_id FROM {aggregates} WHERE conversation_id IN (...)"
        return [row[0] for row in self._sql.rows_in(statement, conversation_ids)]

    def turns_of(self, conversation_id: str) -> dict[str, Identity]:
        rest = f"LEFT JOIN {_OPENING} WHERE a.conversation_id = ? AND a.kind = 'turn' ORDER BY e.notification_id"
        return self._index(rest, conversation_id)

    def roots(self, after: str, limit: int) -> dict[str, Identity]:
        rest = """WHERE a.aggregate_id > ? AND (a.kind <> 'turn' OR NOT EXISTS (
                SELECT 1 FROM {aggregates} c WHERE c.aggregate_id = a.conversation_id AND c.kind = 'conversation'))
            ORDER BY a.aggregate_id LIMIT ?"""
        return self._index(rest, after, limit)

    def unindexed(self) -> list[str]:
        statement = """SELECT originator_id FROM (SELECT DISTINCT originator_id FROM {events}) e
            WHERE NOT EXISTS (SELECT 1 FROM {aggregates} WHERE aggregate_id = e.originator_id) LIMIT ?"""
        return [row[0] for row in self._rows(statement, _PAGE)]

    def stored(self, aggregate_id: str, first: int, last: int) -> list[StoredRow]:
        statement = f"{SELECT_EVENTS} WHERE originator_id = ? AND originator_version BETWEEN ? AND ?"
        return [StoredRow(*row) for row in self._rows(statement, aggregate_id, first, last)]

    def pages_of(self, parts: Iterable[tuple[Iterable[str], int | None]]) -> Iterator[list[StoredRow]]:
        return export_pages.of_parts(self._sql, parts)

    def pages_owned_by(self, tenant_id: str | None, user_id: str | None) -> Iterator[list[StoredRow]]:
        if tenant_id is None and user_id is None:
            return export_pages.of_everything(self._sql)
        return self.pages_of((ids, None) for ids in self._owned(tenant_id, user_id))

    def append(self, rows: Sequence[StoredRow], *, leases: bool = True) -> list[Recorded]:
        events = [self.decode(row) for row in rows]
        statements = [*inserts("events", EVENT_COLUMNS, rows), *index_inserts(events)]
        for statement in statements + (lease_statements(events, wake_ups(events)) if leases else []):
            self._sql.execute(*statement)
        return events

    def overwrite(self, events: Iterable[Recorded]) -> None:
        keep_place = "ON CONFLICT (originator_id, originator_version) DO UPDATE"
        rows = [self.encode(recorded) for recorded in events]
        self._sql.insert(
            "events", EVENT_COLUMNS, rows, f"{keep_place} SET topic = excluded.topic, state = excluded.state"
        )

    def blank_out(self, aggregate_ids: Collection[str], at: int) -> list[str]:
        blank = self.encode(Recorded("", 0, at, TombstoneEvent()))
        for statement, parameters in (
            (
                "UPDATE {events} SET topic = ?, state = ? WHERE topic <> ? AND originator_id IN (...)",
                (*blank[2:], UsageEvent.type),
            ),
            ("UPDATE {aggregates} SET user_id = ?, lookup_key = NULL WHERE aggregate_id IN (...)", (NO_USER,)),
            ("DELETE FROM {snapshots} WHERE aggregate_id IN (...)", ()),
        ):
            self._sql.rows_in(statement, aggregate_ids, parameters)
        leases = self._sql.rows_in(
            "DELETE FROM {leases} WHERE operation_id IN (...) RETURNING operation_id", aggregate_ids
        )
        return [row[0] for row in leases]

    def _index(self, rest: str, *parameters: Any) -> dict[str, Identity]:
        rows = self._rows(f"SELECT {_IDENTITY} FROM {{aggregates}} a {rest}", *parameters)
        return {row[0]: Identity(*row[1:]) for row in rows}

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
