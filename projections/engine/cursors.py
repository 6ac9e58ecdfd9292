"""Where each consumer stands in the log, and which worker has it. Every call blocks."""

import json
from collections.abc import Collection
from typing import NamedTuple

from turnlog.domain.errors import ConfigurationError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.projections.engine import generations, reading, tables
from turnlog.projections.engine.consumer_types import Earlier, Releases, counted, earlier_from_json
from turnlog.projections.ports import Database, Row, Sql

_COLUMNS = """name TEXT PRIMARY KEY, releases TEXT NOT NULL, earlier TEXT NOT NULL, position BIGINT NOT NULL,
    epoch BIGINT NOT NULL, skips BIGINT NOT NULL, worker TEXT, leased_until BIGINT NOT NULL, error TEXT,
    failed_at BIGINT, attempts BIGINT NOT NULL, retry_at BIGINT NOT NULL"""
_FIELDS = """name, releases, earlier, position, epoch, skips, CASE WHEN leased_until > {now} THEN worker END, error,
    failed_at, attempts, retry_at > {now}"""
_NO_ERROR = "error = NULL, failed_at = NULL, attempts = 0, retry_at = 0"
_PAGE = 500


class Cursor(NamedTuple):
    name: str
    releases: Releases
    earlier: Earlier
    position: int
    """It has had every event up to here."""
    epoch: int
    """Rises with an operator's move, which voids what a worker has in memory."""
    skips: int
    """Rises with an operator's skip, which voids the page that a worker has read."""
    worker: str | None
    """None once the lease has lapsed."""
    error: str | None
    failed_at: int | None
    attempts: int
    is_backing_off: bool


class Failure(NamedTuple):
    position: int
    error: str
    attempts: int
    retry_seconds: float


def every(sql: Sql) -> dict[str, Cursor]:
    found = sql.rows(f"SELECT {_FIELDS} FROM {{consumers}} ORDER BY name")
    return {row[0]: _cursor(row) for row in found}


def _cursor(row: Row) -> Cursor:
    return Cursor(row[0], Releases.from_json(row[1]), earlier_from_json(row[2]), *row[3:])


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
            "releases": json.dumps(Releases.first(types)),
            "earlier": "[]",
            **dict.fromkeys(("epoch", "skips", "leased_until", "attempts", "retry_at"), 0),
        }
        sql.insert("consumers", list(row), [tuple(row.values())], "ON CONFLICT DO NOTHING")


def declare(database: Database, name: str, types: Collection[str] | None, seconds: float, *, opening: bool) -> bool:
    """Say that a process with these types is open, for `seconds`. Returns whether a type is no longer waited for."""
    with database.writing(durable=opening) as sql:
        locked = f"UPDATE {{consumers}} SET epoch = epoch WHERE name = ? RETURNING {{now}}, {_FIELDS}"
        if not (found := sql.rows(locked, [name])):
            return False
        now, cursor = found[0][0], _cursor(found[0][1:])
        releases = cursor.releases.hearing_from(types, now, int(seconds * 1000), opening=opening)
        earlier = [span for span in cursor.earlier if span[0] > cursor.position]
        if releases.taken != cursor.releases.taken:
            earlier.append((database.head(sql), cursor.releases.taken))
        values = [json.dumps(releases), json.dumps(earlier), name]
        sql.execute("UPDATE {consumers} SET releases = ?, earlier = ? WHERE name = ?", values)
        return releases.has_given_up(cursor.releases)


def claim(database: Database, seen: Cursor, worker: str, seconds: float) -> bool:
    """Take the lease, unless another worker has it or the cursor has changed since it was seen."""
    statement = """UPDATE {consumers} SET worker = ?, leased_until = {now} + ?
        WHERE name = ? AND position = ? AND epoch = ? AND skips = ? AND attempts = ?
        AND (worker = ? OR leased_until <= {now})"""
    same = seen.name, seen.position, seen.epoch, seen.skips, seen.attempts
    with database.writing(durable=False) as sql:
        return bool(sql.execute(statement, [worker, int(seconds * 1000), *same, worker]))


def save(
    database: Database, held: Cursor, worker: str, seconds: float, position: int, failure: Failure | None, losses: int
) -> Cursor | None:
    """Store the position and extend the lease by `seconds`. None if another worker has taken it.

    After an operator's move or skip, only the lease changes, and the result has another `epoch` or `skips`.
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
            f"{renew}, {changes} {mine} AND epoch = ? AND skips = ? RETURNING {_FIELDS}",
            [lease, *values, held.name, worker, held.epoch, held.skips],
        ) or sql.rows(f"{renew} {mine} RETURNING {_FIELDS}", [lease, held.name, worker])
    return _cursor(found[0]) if found else None


def move(database: Database, name: str, position: int) -> None:
    """The lease stays, so that no other worker starts while the one that has it is still at an event."""
    with database.writing() as sql:
        sql.execute(
            f"UPDATE {{consumers}} SET position = ?, epoch = epoch + 1, earlier = '[]', {_NO_ERROR} WHERE name = ?",
            [position, name],
        )


def note_skip(sql: Sql, name: str, position: int) -> bool:
    """Returns whether it is already past the position."""
    sql.execute(f"UPDATE {{consumers}} SET {_NO_ERROR} WHERE name = ? AND failed_at = ?", [name, position])
    found = sql.rows("UPDATE {consumers} SET skips = skips + 1 WHERE name = ? RETURNING position", [name])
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
    earlier: Earlier = (),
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
        if events := [one for one in events if not earlier or counted(one, earlier)]:
            return events, after
    return [], after
