"""Whether the log still holds what this process has seen of it. A failover or a restore can take commits away."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext

from turnlog.adapters.store.schema import EVENT_COLUMNS
from turnlog.adapters.store.sql import Backend, Statement
from turnlog.commands.ports.admin import TOMBSTONE
from turnlog.commands.ports.store import Mark
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.batches import batches
from turnlog.domain.events.base import Recorded
from turnlog.projections.ports import Sql

STORED_AT = {
    "sqlite": "coalesce(CAST(substr(state, 2, 18) AS INTEGER), 0)",
    "postgresql": "coalesce(substring(encode(substr(state, 2, 18), 'escape') FROM '^-{0,1}[0-9]+')::bigint, 0)",
}
"""An event's time, which is the first item of its stored state, or zero if that can't be read."""
_MARKS_A_STATEMENT = 1_000
_INSERT_AGAIN = f"INSERT INTO {{events}} ({', '.join(EVENT_COLUMNS)}) SELECT ?, ?, ?, ?"


def mark_tables(marks: Collection[Mark]) -> Iterator[Statement]:
    """The marks as tables to select from. Both databases name the columns `column1` to `column3`."""
    for batch in batches(marks, _MARKS_A_STATEMENT):
        yield Statement(f"(VALUES {','.join(['(?,?,?)'] * len(batch))}) AS marks", [v for mark in batch for v in mark])


def select_missing(dialect: str, marks: Collection[Mark]) -> Iterator[Statement]:
    # A scalar subquery is always a look-up in the index, where a join might be planned as a scan.
    held = f"""SELECT column3 = 0 OR {STORED_AT[dialect]} IN (0, column3) FROM {{events}}
        WHERE originator_id = column1 AND originator_version = column2"""
    for table, parameters in mark_tables(marks):
        yield Statement(f"SELECT column1, column2, column3 FROM {table} WHERE ({held}) IS NOT TRUE", parameters)


class Timeline:
    """The log only grows, so while the last event that was written or seen is there, so are all before it."""

    def __init__(self, backend: Backend) -> None:
        self.losses = 0
        self._backend = backend
        with backend.single() as sql:
            self._dialect = sql.dialect
        self._lock = threading.Lock()
        self.written: set[Mark] = set()
        self._newest: set[Mark] = set()
        """Each is replaced rather than changed, since several threads read it."""
        self._head = 0

    def head(self, sql: Sql | None = None) -> int:
        """The newest position. The same statement looks for a loss."""
        losses, seen = self.losses, self.written | self._newest
        missing, parameters = next(select_missing(self._dialect, seen), Statement("SELECT 1 WHERE FALSE"))
        statement = f"""SELECT EXISTS ({missing}), notification_id, originator_id, originator_version,
            {STORED_AT[self._dialect]} FROM {{events}} ORDER BY notification_id DESC LIMIT 1"""
        with nullcontext(sql) if sql else self._backend.single() as reader:
            rows = reader.rows(statement, parameters)
        if not rows or rows[0][0]:
            self.lost(self.missing(seen), counted=losses)
        if not rows:
            return 0
        head: int = rows[0][1]
        with self._lock:
            if head >= self._head:
                self._head, self._newest = head, {Mark(*rows[0][2:])}
        return head

    def wrote(self, last: Recorded, after: set[Mark]) -> None:
        """Another thread's commit that is not among `after` may be the later one, so its mark is kept."""
        with self._lock:
            self.written = self.written - after | {Mark.of(last)}

    def guards(self, events: Sequence[Recorded], marks: Collection[Mark]) -> list[Statement]:
        """Make the commit of `events` conflict if a mark is missing, by inserting its first event again."""
        first = events[0].originator_id, events[0].originator_version, "", b""
        return [
            Statement(f"{_INSERT_AGAIN} WHERE EXISTS ({missing})", [*first, *parameters])
            for missing, parameters in select_missing(self._dialect, marks)
        ]

    def missing(self, marks: Collection[Mark]) -> set[Mark]:
        with self._backend.single() as sql:
            return {Mark(*row) for statement in select_missing(self._dialect, marks) for row in sql.rows(*statement)}

    def lost(self, missing: set[Mark], counted: int | None = None) -> set[Mark]:
        """Take note that these are missing, and give those that an erasure does not account for.

        `counted` is `losses` from before the marks were read. If it has risen, another thread has found this loss.
        """
        statement = """SELECT originator_id FROM {events}
            WHERE originator_version = 1 AND topic = ? AND originator_id IN (...)"""
        with self._backend.single() as sql:
            erased = {row[0] for row in sql.rows_in(statement, {mark.aggregate_id for mark in missing}, [TOMBSTONE])}
        lost = {mark for mark in missing if mark.aggregate_id not in erased}
        with self._lock:
            if counted not in (None, self.losses):
                return lost
            if lost or self.written & missing:
                self.written = set()
            if lost or self._newest & missing:
                self._newest, self._head = set(), 0
            self.losses += bool(lost)
        if lost:
            advice = "The database went back to an earlier state. Repeat any erasure that was made shortly before."
            get_logger().warning("commits_lost", advice=advice)
        return lost
