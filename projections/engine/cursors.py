"""Where each consumer stands in the log, and which worker has it. Every call blocks."""

import json
from collections.abc import Collection
from typing import NamedTuple

from turnlog.domain.errors import ConfigurationError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.domain.events.host import is_among
from turnlog.projections.engine import generations, reading, tables
from turnlog.projections.ports import Database, Sql

_COLUMNS = """name TEXT PRIMARY KEY, types TEXT NOT NULL, position BIGINT NOT NULL, epoch BIGINT NOT NULL,
    worker TEXT, leased_until BIGINT NOT NULL, error TEXT, failed_at BIGINT, attempts BIGINT NOT NULL,
    retry_at BIGINT NOT NULL, earlier_types TEXT NOT NULL, types_since BIGINT NOT NULL, types_until BIGINT NOT NULL"""
_FIELDS = """name, types, position, epoch, CASE WHEN leased_until > {now} THEN worker END, error, failed_at, attempts,
    retry_at > {now}, earlier_types, types_since"""
_NO_ERROR = "error = NULL, failed_at = NULL, attempts = 0, retry_at = 0"
_PAGE = 500


class Cursor(NamedTuple):
    name: str
    types: str
    """As JSON: those of the release that last brought new ones."""
    position: int
    """It has had every event up to here."""
    epoch: int
    """Rises with an operator's move or skip, which voids what a worker has in memory."""
    worker: str | None
    """None once the lease has lapsed."""
    error: str | None
    failed_at: int | None
    attempts: int
    is_backing_off: bool
    earlier_types: str
    types_since: int
    """Up to this position only `earlier_types` count, so a new type brings no events from before its deploy."""

    @property
    def event_types(self) -> list[str] | None:
        types: list[str] | None = json.loads(self.types)
        return types

    @property
    def earlier(self) -> tuple[int, str]:
        return self.types_since, self.earlier_types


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
        row: dict[str, object] = {
            "name": name,
            "position": database.head(sql) if at_the_end else 0,
            **dict.fromkeys(("types", "earlier_types"), as_json(types)),
            **dict.fromkeys(("epoch", "leased_until", "attempts", "retry_at", "types_since", "types_until"), 0),
        }
        sql.insert("consumers", list(row), [tuple(row.values())], "ON CONFLICT DO NOTHING")


def as_json(types: Collection[str] | None) -> str:
    return json.dumps(generations.listed(types))


def declare(database: Database, name: str, types: Collection[str] | None, seconds: float, *, opening: bool) -> bool:
    """Say that a process with these types is open, for `seconds`. Returns whether they replace a release that has gone.

    Types that the cursor has not had are a new release's. The release before it takes the cursor back only once the new
    one has been silent for that long, as after a rollback.
    """
    own, lasts = as_json(types), int(seconds * 1000)
    with database.writing(durable=opening) as sql:
        alive = "UPDATE {consumers} SET types_until = {now} + ?"
        if sql.execute(f"{alive} WHERE name = ? AND types = ?", [lasts, name, own]):
            return False
        new = "earlier_types = types, types = ?, types_since = ? WHERE name = ? AND earlier_types != ?"
        new += "" if opening else " AND earlier_types = types"  # It was taken for gone, as in an outage.
        if sql.execute(f"{alive}, {new}", [lasts, own, database.head(sql), name, own]):
            return False
        back = "earlier_types = ?, types = ?, types_since = 0 WHERE name = ? AND types_until <= {now}"
        return bool(sql.execute(f"{alive}, {back}", [lasts, own, own, name]))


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
            f"UPDATE {{consumers}} SET position = ?, epoch = epoch + 1, types_since = 0, {_NO_ERROR} WHERE name = ?",
            [position, name],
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
    earlier: tuple[int, str] = (0, "null"),
    limit: int = _PAGE,
) -> tuple[list[Logged], int]:
    """A consumer's next events, and the position up to which they are all. Raises `UnreadableAt`.

    What an import added happened elsewhere, and is left out. There are no events only if the range is done.
    """
    since, earlier_types = earlier[0], json.loads(earlier[1])
    while after < until:
        first, last = database.next_import(after) or (until + 1, until)
        if first <= after + 1:
            after = min(last, until)
            continue
        events, after = reading.next_events(database, after, min(first - 1, until), types, skipped, limit)
        if events := [one for one in events if one.position > since or is_among(one.event, earlier_types)]:
            return events, after
    return [], after
