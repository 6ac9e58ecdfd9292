"""The SQL port, as far as both stores share it, and what each must add."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, Literal, NamedTuple, Protocol, Self

from turnlog.projections.engine.confining import Strays
from turnlog.projections.ports import Row

PREFIX = "turnlog_"
PAGE_BYTES = 4 * 2**20
ONLY_READS = "A query only reads, and this statement would change something."
QUOTED = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
"""A literal, a quoted name or a comment, as both stores write them."""
_MOST_PARAMETERS = 4_000
_PLACEHOLDER = re.compile(r"\{(\w+)\}(?=(_?))")


class Statement(NamedTuple):
    text: str
    parameters: Sequence[Any] = ()


def inserts(
    table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "", values: str | None = None
) -> Iterator[Statement]:
    """Multi-row inserts: each statement costs a round trip, or on SQLite a wait for the interpreter's lock."""
    values = values or f"({','.join('?' * len(columns))})"
    size = max(_MOST_PARAMETERS // len(columns), 1)
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        text = f"INSERT INTO {{{table}}} ({', '.join(columns)}) VALUES {','.join([values] * len(batch))} {conflict}"
        yield Statement(text, list(chain.from_iterable(batch)))


def in_batches(statement: str, values: Collection[Any], parameters: Sequence[Any] = ()) -> Iterator[Statement]:
    listed = list(values)
    for start in range(0, len(listed), _MOST_PARAMETERS):
        batch = listed[start : start + _MOST_PARAMETERS]
        yield Statement(statement.replace("IN (...)", f"IN ({','.join('?' * len(batch))})"), [*parameters, *batch])


def without_nul(parameters: Sequence[Any]) -> list[Any]:
    return [value.replace("\0", "\ufffd") if type(value) is str and "\0" in value else value for value in parameters]


def has_quotes(statement: str) -> bool:
    """Most of our statements have none, and the long ones are spared the search."""
    return "'" in statement or '"' in statement or "--" in statement or "/*" in statement or "$" in statement


def split_at(quoted: re.Pattern[str], statement: str) -> Iterator[tuple[str, bool]]:
    """The statement in pieces, each with whether the pattern matched it."""
    start = 0
    for found in quoted.finditer(statement):
        yield from ((statement[start : found.start()], False), (found[0], True))
        start = found.end()
    yield statement[start:], False


INSERT_NOTHING = Statement("INSERT INTO {events} SELECT * FROM {events} WHERE 1 = 0")
"""Fails where the database is read-only, or the role may not write."""


class Transaction(ABC):
    dialect: Literal["sqlite", "postgresql"]
    now: str
    """What `{now}` stands for: milliseconds since 1970 by the database's clock."""
    quoted: re.Pattern[str]
    """Finds each literal, comment and quoted name."""
    _tables: Mapping[str, str] = {}
    _keeps_literals = False

    @abstractmethod
    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int: ...

    @abstractmethod
    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def _read_only_rows(self, statement: str, parameters: Sequence[Any]) -> list[Row]: ...

    @abstractmethod
    def exists(self, table: str) -> bool: ...

    @abstractmethod
    def event_rows(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        """Rows whose last column is `state`, up to the one that passes `PAGE_BYTES`."""

    @abstractmethod
    def confined(self, tables: Collection[str]) -> AbstractContextManager[Strays]:
        """`Confinable` says what it does. It covers the copies that are made inside the block."""

    def select(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        query = self._copy()
        query._keeps_literals = True
        return query._read_only_rows(statement, parameters)

    def rows_in(self, statement: str, values: Collection[Any], parameters: Sequence[Any] = ()) -> list[Row]:
        return [row for batch in in_batches(statement, values, parameters) for row in self.rows(*batch)]

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        for statement in inserts(table, columns, rows, conflict):
            self.execute(*statement)

    def table(self, name: str) -> str:
        return PREFIX + self._tables.get(name, name)

    def renamed(self, tables: Mapping[str, str]) -> Self:
        other = self._copy()
        other._tables = tables
        return other

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _named(self, statement: str) -> str:
        if not has_quotes(statement):
            return _PLACEHOLDER.sub(self._replacement, statement)
        return "".join(
            _PLACEHOLDER.sub(self._in_literal if is_quoted else self._replacement, piece)
            for piece, is_quoted in split_at(self.quoted, statement)
        )

    def _in_literal(self, found: re.Match[str]) -> str:
        """A projector may need its own table's name as text, such as in the body of a PostgreSQL `DO`."""
        is_name = found.string.startswith('"') or not self._keeps_literals
        return self._replacement(found) if is_name and found[1] in self._tables else found[0]

    def _replacement(self, found: re.Match[str]) -> str:
        return self.now if found[1] == "now" else self._placed(*found.groups())

    def _placed(self, name: str, followed_by: str) -> str:
        return self.table(name)


class Backend(Protocol):
    """One kind of database. It raises its driver's errors as ours."""

    location: str
    can_scrub: bool
    timeout: float
    """The longest wait for a connection, a lock or a reply."""

    def reading(self, seconds: float | None = None) -> AbstractContextManager[Transaction]:
        """Each statement may run for `timeout`, or all together for `seconds`. Then comes a `StoreTimeoutError`."""

    def writing(self, *, durable: bool = True, seconds: float | None = None) -> AbstractContextManager[Transaction]: ...

    def single(self, *, writes: bool = False) -> AbstractContextManager[Transaction]:
        """For one statement, which needs no BEGIN or COMMIT. What it writes need not survive a power cut."""

    def commit(self, events: Sequence[Row], beside: Sequence[Statement], *, wakes_workers: bool) -> None:
        """Append rows of `EVENT_COLUMNS` and run the statements, as one durable transaction under the log's lock."""

    def lock_log(self, sql: Transaction) -> None: ...

    def probe(self) -> None:
        """Raise what a commit would: it takes the log's lock, and needs the right and the room to write. Nothing is
        stored."""

    def has_tables(self, sql: Transaction) -> bool: ...

    def creating(self) -> AbstractContextManager[Transaction]:
        """A transaction for making the tables, which only one process has at a time."""

    def scrub_files(self, *, rewrite: bool) -> bool: ...

    def close(self) -> None: ...
