"""Where each consumer stands in the log, and which worker has it. Every call blocks."""

import json
from collections.abc import Collection
from typing import NamedTuple

from turnlog.domain.errors import ConfigurationError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.projections.engine import generations, reading, tables
from turnlog.projections.ports import Database, Sql

_COLUMNS = """name TEXT PRIMARY KEY, types TEXT NOT NULL, position BIGINT NOT NULL, epoch BIGINT NOT NULL,
    worker TEXT, leased_until BIGINT NOT NULL, error TEXT, failed_at BIGINT, attempts BIGINT NOT NULL,
    retry_at BIGINT NOT NULL"""
_FIELDS = """name, types, position, epoch, CASE WHEN leased_until > {now} THEN worker END, error, failed_at, attempts,
    retry_at > {now}"""
_NO_ERROR = "error = NULL, failed_at = NULL, attempts = 0, retry_at = 0"
_PAGE = 500


class Cursor(NamedTuple):
    name: str
    types: str
    """As JSON: all that any release which is running takes."""
    position: int
    """It has had every event up to here."""
    epoch: int
    """Rises with its types, a move or a skip, each of which voids what a worker has in memory."""
    worker: str | None
    """None once the lease has lapsed."""
    error: str | None
    failed_at: int | None
    attempts: int
    is_backing_off: bool

    @property
    def event_types(self) -> list[str] | None:
        types: list[str] | None = json.loads(self.types)
        return types


class Failure(NamedTuple):
    position: int
    error: str
    attempts: int
    retry_seconds: float


def every(sql: Sql) -> dict[str, Cursor]:
    found = sql.rows(f"SELECT {_FIELDS} FROM {{consumers}} ORDER BY name")
    return {row[0]: Cursor(*row) for row in found}


def survey(database: Database) -> dict[str, Cursor]:
    with database.reading() as sql:
        return every(sql) if sql.exists("consumers") else {}


def create(database: Database, name: str, types: Collection[str] | None, *, at_the_end: bool) -> None:
    """Unless it is there. It is durable, since a cursor that was made again later would have missed events."""
    with database.writing() as sql:
        generations.lock(sql)
        if not sql.exists("consumers") and not database.schema.may_create(sql):
            raise ConfigurationError(f"The consumer {name} has no table for its position. {tables.NEEDS_OWNER}")
        tables.make_own_table(database, sql, "consumers", _COLUMNS)
        row = (name, json.dumps(generations.listed(types)), database.head(sql) if at_the_end else 0, 0, 0, 0, 0)
        columns = ("name", "types", "position", "epoch", "leased_until", "attempts", "retry_at")
        sql.insert("consumers", columns, [row], "ON CONFLICT DO NOTHING")


def set_types(database: Database, name: str, types: Collection[str] | None) -> None:
    """No worker that lacks one of them moves the cursor from now on."""
    with database.writing() as sql:
        statement = "UPDATE {consumers} SET types = ?, epoch = epoch + 1 WHERE name = ?"
        sql.execute(statement, [json.dumps(generations.listed(types)), name])


def claim(database: Database, seen: Cursor, worker: str, seconds: float) -> bool:
    """Take the lease, unless another worker has it or the cursor has changed since it was seen."""
    statement = """UPDATE {consumers} SET worker = ?, leased_until = {now} + ?
        WHERE name = ? AND position = ? AND epoch = ? AND attempts = ? AND (worker = ? OR leased_until <= {now})"""
    same = seen.name, seen.position, seen.epoch, seen.attempts
    with database.writing(durable=False) as sql:
        return bool(sql.execute(statement, [worker, int(seconds * 1000), *same, worker]))


def save(
    database: Database, held: Cursor, worker: str, seconds: float, position: int, failure: Failure | None, losses: int
) -> Cursor | None:
    """Store the position and extend the lease by `seconds`. None if another worker has taken it.

    If an operator has moved the cursor, only the lease changes, and the result has another `epoch`.
    """
    with database.writing(durable=False) as sql:
        database.head(sql)
        if database.losses != losses:
            raise UnavailableError("The database lost recent events while they were being read.")
        mine = "WHERE name = ? AND worker = ?"
        changes, values = "position = ?", list[object]([position])
        if failure:
            changes += ", error = ?, failed_at = ?, attempts = ?, retry_at = {now} + ?"
            values += [failure.error, failure.position, failure.attempts, int(failure.retry_seconds * 1000)]
        elif held.failed_at and position >= held.failed_at:
            changes += f", {_NO_ERROR}"
        renew, lease = "UPDATE {consumers} SET leased_until = {now} + ?", int(seconds * 1000)
        found = sql.rows(
            f"{renew}, {changes} {mine} AND epoch = ? RETURNING {_FIELDS}",
            [lease, *values, held.name, worker, held.epoch],
        ) or sql.rows(f"{renew} {mine} RETURNING {_FIELDS}", [lease, held.name, worker])
    return Cursor(*found[0]) if found else None


def move(database: Database, name: str, position: int) -> None:
    """The lease stays, so that no other worker starts while the one that has it is still at an event."""
    with database.writing() as sql:
        sql.execute(
            f"UPDATE {{consumers}} SET position = ?, epoch = epoch + 1, {_NO_ERROR} WHERE name = ?", [position, name]
        )


def note_skip(sql: Sql, name: str, position: int) -> bool:
    """Returns whether it is already past the position."""
    sql.execute(f"UPDATE {{consumers}} SET {_NO_ERROR} WHERE name = ? AND failed_at = ?", [name, position])
    found = sql.rows("UPDATE {consumers} SET epoch = epoch + 1 WHERE name = ? RETURNING position", [name])
    return any(row[0] >= position for row in found)


def delete(database: Database, name: str) -> bool:
    with database.writing() as sql:
        return sql.exists("consumers") and bool(sql.execute("DELETE FROM {consumers} WHERE name = ?", [name]))


def next_events(
    database: Database,
    after: int,
    until: int,
    types: Collection[str] | None,
    skipped: Collection[int],
    limit: int = _PAGE,
) -> tuple[list[Logged], int]:
    """A consumer's next events, and the position up to which they are all. Raises `UnreadableAt`.

    What an import added happened elsewhere, and is left out. There are no events only if the range is done.
    """
    while after < until:
        first, last = database.next_import(after) or (until + 1, until)
        if first <= after + 1:
            after = min(last, until)
            continue
        events, after = reading.next_events(database, after, min(first - 1, until), types, skipped, limit)
        if events:
            return events, after
    return [], after
