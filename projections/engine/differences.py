"""Which rows of a table differ. Each side is copied, when it is read, to a nameless file that goes with the process."""

import json
import math
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from turnlog.domain.content import Value
from turnlog.domain.errors import StoreError
from turnlog.domain.text import scrub
from turnlog.projections.engine.comparing import layout, row_hash
from turnlog.projections.ports import Row, Sql

Kind = Literal["changed", "missing", "extra"]
Shown = bool | int | float | str | None

_SAMPLES_A_KIND = 3
_LONGEST_VALUE = 200
_LEAD = 40
"""How much of a long value is shown before the place where it differs."""

# Equal rows cancel out, and what is left is paired by key. A key may repeat: SQLite allows NULL in one, and in a table
# that has none, the whole row stands for it.
_UNEQUAL = """SELECT sum(max(surplus, 0)), sum(max(-surplus, 0)),
        min(CASE WHEN surplus > 0 THEN live_id END), min(CASE WHEN surplus < 0 THEN right_id END)
    FROM (
        SELECT key, sum(side) AS surplus, min(CASE WHEN side > 0 THEN id END) AS live_id,
            min(CASE WHEN side < 0 THEN id END) AS right_id
        FROM copied WHERE name = ? GROUP BY key, hash HAVING surplus != 0)
    GROUP BY key"""


class RowDifference(Value):
    """One row, by column. Bytes are `\\x` and hex, what JSON lacks is text, and `…` marks where a value was clipped."""

    kind: Kind
    columns: list[str]
    """Those whose values differ, in a changed row."""
    live: dict[str, Shown] | None
    """None for a missing row."""
    right: dict[str, Shown] | None
    """What the log gives. None for an extra row."""


class TableDifference(Value):
    """How a live table differs from a fresh fold of the log."""

    read_model: str
    table: str
    position: int
    """Both sides were read as of this position in the log."""
    columns: list[str]
    key: list[str]
    """The primary key, by which rows are paired. Without one, a wrong row counts as one missing and one extra."""
    missing: int
    extra: int
    changed: int
    samples: list[RowDifference]
    """Up to three of each kind."""


class Spool:
    """Copies of both sides of some tables. Any thread may use it, but only one at a time."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.execute("PRAGMA journal_mode = OFF")
        self._file.execute(
            "CREATE TABLE copied (id INTEGER PRIMARY KEY, name TEXT, side INTEGER, key BLOB, hash BLOB, row BLOB)"
        )
        self._columns: dict[tuple[str, bool], list[str]] = {}
        self._keys: dict[str, list[str]] = {}

    def copying(self, sql: Sql, table: str, rows: Iterable[Row], *, of_live: bool) -> Iterator[Row]:
        """Pass on the rows of one side of a table, and keep a copy. The first side's key pairs the rows of both."""
        columns, key = layout(sql, table)
        self._columns[table, of_live] = columns
        places = [columns.index(name) for name in self._keys.setdefault(table, key) if name in columns]
        for row in rows:
            whole = row_hash(row)
            paired_by = row_hash(tuple(row[place] for place in places)) if places else whole
            values = table, 1 if of_live else -1, paired_by, whole, pickle.dumps(row)
            with _own_errors():
                self._file.execute("INSERT INTO copied VALUES (NULL, ?, ?, ?, ?, ?)", values)
            yield row

    def difference(self, read_model: str, table: str, position: int) -> TableDifference:
        counts: dict[Kind, int] = {"changed": 0, "missing": 0, "extra": 0}
        samples: dict[Kind, list[RowDifference]] = {kind: [] for kind in counts}
        with _own_errors():
            for held, wanted, live_id, right_id in self._file.execute(_UNEQUAL, [table]):
                paired = min(held, wanted)
                found: list[tuple[Kind, int, int | None, int | None]] = [
                    ("changed", paired, live_id, right_id),
                    ("missing", wanted - paired, None, right_id),
                    ("extra", held - paired, live_id, None),
                ]
                for kind, count, live, right in found:
                    counts[kind] += count
                    if count and len(samples[kind]) < _SAMPLES_A_KIND:
                        samples[kind].append(_sample(kind, self._row(table, live), self._row(table, right)))
        return TableDifference(
            read_model=read_model,
            table=table,
            position=position,
            columns=self._columns[table, False],
            key=self._keys[table],
            missing=counts["missing"],
            extra=counts["extra"],
            changed=counts["changed"],
            samples=[sample for some in samples.values() for sample in some],
        )

    def close(self) -> None:
        self._file.close()

    def _row(self, table: str, row_id: int | None) -> dict[str, Any] | None:
        if row_id is None:
            return None
        [(side, row)] = self._file.execute("SELECT side, row FROM copied WHERE id = ?", [row_id])
        return dict(zip(self._columns[table, side > 0], pickle.loads(row), strict=True))


@contextmanager
def _own_errors() -> Iterator[None]:
    """A SQLite store would take them for errors of its database, and name the wrong disk."""
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(
            f"Can't compare rows in a temporary file: {error}. Set TMPDIR to a folder with room."
        ) from error


def _sample(kind: Kind, live: dict[str, Any] | None, right: dict[str, Any] | None) -> RowDifference:
    starts: dict[str, int] = {}
    if live is not None and right is not None:
        for name in right | live:
            if name not in live or name not in right:
                starts[name] = 0
            elif repr(live[name]) != repr(right[name]):
                same = _shared_start(str(_plain(live[name])), str(_plain(right[name])))
                starts[name] = same - _LEAD if same > _LONGEST_VALUE - _LEAD else 0

    def shown(row: dict[str, Any] | None) -> dict[str, Shown] | None:
        return row and {name: _clipped(_plain(value), starts.get(name, 0)) for name, value in row.items()}

    return RowDifference(kind=kind, columns=list(starts), live=shown(live), right=shown(right))


def _shared_start(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((place for place in range(shorter) if one[place] != other[place]), shorter)


def _plain(value: object) -> Shown:
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


def _clipped(value: Shown, start: int) -> Shown:
    if not isinstance(value, str):
        return value
    end = start + _LONGEST_VALUE
    return scrub("…" * (start > 0) + value[start:end] + "…" * (end < len(value)))
