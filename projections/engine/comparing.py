"""Comparing two generations' tables by digest, which takes constant memory and lets each be read at its own time."""

import hashlib
import marshal
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import length_hint

from turnlog.domain.right_of_way import LARGE, in_slices
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Row, Sql

_BUCKETS = 4_096
_FIRST_READ, _MOST_ROWS = 8, 200
_CHARACTERS_A_READ = 2**21


@dataclass
class Digest:
    """A checksum of a table that ignores row order. Row hashes are summed in buckets, to locate a differing row."""

    rows: int = 0
    sums: list[int] = field(default_factory=lambda: [0] * _BUCKETS)


def digest(rows: Iterable[Row]) -> Digest:
    found = Digest()
    for row in rows:
        number = _hash(row)
        found.rows += 1
        found.sums[number % _BUCKETS] += number
    return found


def odd_row(sql: Sql, table: str, *sides: tuple[Generation, Digest]) -> Row | None:
    """A row that only one of two generations has."""
    (first, one), (second, other) = sides
    bucket = next(index for index in range(_BUCKETS) if one.sums[index] != other.sums[index])
    left, right = (
        [row for row in rows_of(side.view(sql), table) if _hash(row) % _BUCKETS == bucket] for side in (first, second)
    )
    counts = Counter(map(repr, left)), Counter(map(repr, right))
    return next((row for row in (*right, *left) if counts[0][repr(row)] != counts[1][repr(row)]), None)


def row_hash(row: Row) -> bytes:
    if max(map(length_hint, row), default=0) >= LARGE:  # Writing it out would make up to two more copies.
        row = tuple(map(_shortened, row))
    try:
        # Four times as quick as `repr`. Later versions of the format tell a shared object from an equal one.
        written = marshal.dumps(row, 2)
    except ValueError:  # Such as a time or a decimal.
        written = b"\0" + repr(row).encode()
    return hashlib.blake2b(written, digest_size=16).digest()


def _shortened(value: object) -> object:
    if not isinstance(value, str) or len(value) < LARGE:
        return value
    found = hashlib.blake2b()
    for piece in in_slices(value):
        found.update(piece.encode())
    return found.digest(), len(value)


def _hash(row: Row) -> int:
    return int.from_bytes(row_hash(row))


def layout(sql: Sql, table: str) -> tuple[list[str], list[str]]:
    """The names of a table's columns, in the order of `SELECT *`, and those of its primary key."""
    if sql.dialect == "sqlite":
        found = sql.rows("SELECT name, nullif(pk, 0) FROM pragma_table_xinfo(?) ORDER BY cid", [sql.table(table)])
    else:
        # Only a placeholder outside a literal gets its schema, so the table is found through its row type.
        found = sql.rows(
            f"""SELECT attname, array_position(conkey, attnum)
            FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
            WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::{{{table}}}))
                AND attnum > 0 AND NOT attisdropped
            ORDER BY attnum"""
        )
    return [name for name, _ in found], [name for _, name in sorted((place, name) for name, place in found if place)]


def rows_of(sql: Sql, table: str) -> Iterator[Row]:
    count = _FIRST_READ
    if sql.dialect == "postgresql":
        sql.execute(f"DECLARE turnlog_rows NO SCROLL CURSOR FOR SELECT * FROM {{{table}}}")
        while rows := sql.rows(f"FETCH {count} FROM turnlog_rows"):
            yield from rows
            count = _next_count(rows)
        sql.execute("CLOSE turnlog_rows")
        return
    statement, after = f"SELECT rowid, * FROM {{{table}}} WHERE rowid > ? ORDER BY 1 LIMIT ?", -(2**63)
    while rows := sql.rows(statement, [after, count]):
        yield from (row[1:] for row in rows)
        after, count = rows[-1][0], _next_count(rows)


def _next_count(rows: list[Row]) -> int:
    """Fewer where rows are wide, as a sample of the last ones shows, since a read is held whole."""
    widest = max(sum(map(length_hint, row)) for row in rows[::_FIRST_READ])
    return max(min(2 * len(rows), _MOST_ROWS, _CHARACTERS_A_READ // (widest + 1)), 1)
