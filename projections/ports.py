"""What a read model is, and the SQL that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from turnlog.domain.events.base import Logged
from turnlog.projections.schema import Schema

T = TypeVar("T")
Row = tuple[Any, ...]
Asker = tuple[str | None, str | None]
"""The tenant and the user whose rows a query reads. None stands for all."""
EVERYONE: Asker = None, None


class Sql(Protocol):
    """One transaction. Write `?` for each parameter, and `{name}` for a table.

    In a literal only the names of the projector's own tables are replaced, and with `select` not even those.

    In a text parameter NUL becomes U+FFFD on both stores, since PostgreSQL can't hold it. JSON text keeps it, escaped.
    """

    @property
    def dialect(self) -> Literal["sqlite", "postgresql"]:
        """Which database this is."""

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Run a statement.

        Args:
            statement: SQL, with `?` for each parameter and `{name}` for each table.
            parameters: A value for each `?`.

        Returns:
            The number of rows that it changed.
        """

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a query.

        Args:
            statement: SQL, with `?` for each parameter and `{name}` for each table.
            parameters: A value for each `?`.

        Returns:
            All its rows, as tuples.
        """

    def select(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run one statement that can change nothing, whoever wrote it.

        Args:
            statement: SQL, with `?` for each parameter and `{name}` for each table.
            parameters: A value for each `?`.

        Returns:
            All its rows, as tuples.

        Raises:
            StoreError: It would write.
        """

    def rows_in(self, statement: str, values: Collection[Any], parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a query for any number of values, in batches. With no values, nothing runs.

        Args:
            statement: SQL that has `IN (...)`, spelt exactly so, after its last `?`. A DELETE needs a RETURNING clause.
            values: The values to put in place of the dots.
            parameters: A value for each `?`.

        Returns:
            The rows of all batches. ORDER BY, GROUP BY and LIMIT apply within each batch.
        """

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        """Insert many rows in few statements. With no rows, nothing runs.

        Args:
            table: The table's name, without braces.
            columns: The names of the columns to fill.
            rows: A tuple for each row, in the order of `columns`.
            conflict: An `ON CONFLICT` clause. No key may occur twice in `rows`.
        """

    def table(self, name: str) -> str:
        """Look up what `{name}` stands for.

        Args:
            name: The table's name, without braces.

        Returns:
            Its name in the database, which starts with `turnlog_`.
        """

    def exists(self, table: str) -> bool:
        """Look whether the database has a table.

        Args:
            table: The table's name, without braces.

        Returns:
            True if it has.
        """

    def renamed(self, tables: Mapping[str, str]) -> "Sql":
        """The same transaction, in which each `{key}` is the table `turnlog_value`."""


class Database(Protocol):
    """The log, and the tables beside it. Every call blocks, so make it off the event loop."""

    @property
    def losses(self) -> int:
        """Rises when `head` finds that the log has lost commits, as in a failover. Positions are then used again."""

    @property
    def schema(self) -> Schema: ...

    def reading(self, seconds: float | None = None) -> AbstractContextManager[Sql]:
        """A transaction that sees one consistent snapshot.

        It is stopped with `StoreTimeoutError` after `seconds`, or with None, when one statement takes too long.
        """

    def writing(self, *, durable: bool = True) -> AbstractContextManager[Sql]:
        """A transaction that may write. What can be rebuilt from the log need not be `durable`, which saves a sync."""

    def head(self, sql: Sql | None = None) -> int:
        """The position of the newest event, read inside `sql` if that is given."""

    def page(
        self, after: int, until: int, *, limit: int, types: Collection[str] | None = None, sql: Sql | None = None
    ) -> list[Logged]:
        """The next events in `after < position <= until`, read in `sql` if given.

        A page of large events is cut short, so only an empty page means that the range is done.
        """

    def skipped(self, name: str) -> set[int]:
        """The positions that an operator has told this projector or consumer to pass over."""

    def next_import(self, after: int) -> tuple[int, int] | None:
        """The first and last position of the first run of imported events that ends after this one."""


@dataclass(frozen=True)
class Table:
    """A read model's table, in SQL that both stores take: TEXT, BIGINT, DOUBLE PRECISION, and BYTEA for bytes."""

    columns: str
    """The column definitions and the primary key, as in CREATE TABLE."""
    indexes: tuple[str, ...] = ()
    """Each a list of columns, which may end in a WHERE clause, such as `(tenant_id, at) WHERE open = 1`."""
    view: str | None = None
    """The name of a SQL view of the table, which follows each rebuild. Map it in an ORM, or join it."""


class Projector(ABC):
    """Folds the log into tables. Live updates and rebuilds run this same code.

    Its tables must depend on the events alone: not on the clock, and not on where a page ends.
    """

    name: ClassVar[str]
    """The name by which queries, `turnlog rebuild` and `turnlog status` know the read model."""
    version: ClassVar[int] = 1
    """Raise it when the tables or the fold change, and the read model rebuilds by itself."""
    types: ClassVar[frozenset[str] | None] = None
    """The event types that it needs; None for all. Include `erased` if it keeps anything of a user's."""
    tables: ClassVar[Mapping[str, Table]]
    """Its tables, by the name that statements write as `{name}`."""

    @abstractmethod
    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        """Fold a page of events into the tables. It runs in a thread, and must not be async.

        If it raises, the page is rolled back and tried in smaller parts, and the projector stops before the event at
        fault.

        Args:
            sql: The transaction, which also commits the projector's position.
            events: The next events of its `types`, in the order of the log.
        """


class ReadModels(Protocol):
    """How everything else reaches the read models."""

    def add(self, projector: Projector) -> None:
        """Register a projector. This does no I/O."""

    async def query(self, name: str, read: Callable[[Sql], T], *, asker: Asker | None = None) -> T:
        """Call `read` off the event loop, on tables that hold every write that finished before now.

        For a tenant or a user it has a share of the threads, and raises `LimitError` past a deadline. For all tenants
        it may take far longer. Background work names no `asker`.
        """
