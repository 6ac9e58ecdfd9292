"""What a read model is, and the SQL that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from turnlog.domain.events.base import Logged

T = TypeVar("T")
Row = tuple[Any, ...]


class Sql(Protocol):
    """One transaction. Write `?` for each parameter, and `{name}` for a table.

    In a text parameter NUL becomes U+FFFD on both stores, since PostgreSQL can't hold it. JSON text keeps it, escaped.
    """

    @property
    def dialect(self) -> Literal["sqlite", "postgresql"]: ...

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Run a statement, and give the number of rows that it changed."""

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def rows_in(self, statement: str, values: Collection[Any], parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a statement whose last parameter is `IN (...)`, written just so, for `values` in batches."""

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        """Insert many rows in few statements. `conflict` is an `ON CONFLICT` clause; no key may come twice."""

    def table(self, name: str) -> str:
        """What `{name}` stands for: `turnlog_name`, unless `renamed` said otherwise."""

    def renamed(self, tables: Mapping[str, str]) -> "Sql":
        """The same transaction, in which each `{key}` is the table `turnlog_value`."""


class Database(Protocol):
    """The log, and the tables beside it. Every call blocks, so make it off the event loop."""

    def reading(self) -> AbstractContextManager[Sql]:
        """A transaction that sees one moment of the database."""

    def writing(self, *, durable: bool = True) -> AbstractContextManager[Sql]:
        """A transaction that may write. What can be rebuilt from the log need not be `durable`, which saves a sync."""

    def head(self) -> int:
        """The position of the newest event."""

    def page(
        self, after: int, until: int, *, limit: int, types: Collection[str] | None = None, sql: Sql | None = None
    ) -> list[Logged]:
        """The next events in `after < position <= until`, read in `sql` if given.

        A page of large events is cut short, so only an empty page means that the range is done.
        """


@dataclass(frozen=True)
class Table:
    """A read model's table, in SQL that both stores take: TEXT, BIGINT, DOUBLE PRECISION, and BYTEA for bytes."""

    columns: str
    """Definitions, with the primary key."""
    indexes: tuple[str, ...] = ()
    """Each a list of columns, which may end in a WHERE clause, such as `(tenant_id, at) WHERE open = 1`."""


class Projector(ABC):
    """Folds the log into tables. Live updates and rebuilds run this same code.

    Its tables must depend on the events alone: not on the clock, and not on where a page ends.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the tables or the fold change, and the read model rebuilds by itself."""
    types: ClassVar[frozenset[str] | None] = None
    """The event types that it needs; None for all. Include `erased` if it keeps anything of a user's."""
    tables: ClassVar[Mapping[str, Table]]

    @abstractmethod
    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        """Fold a page of events. It commits together with the projector's position."""


class ReadModels(Protocol):
    """How everything else reaches the read models."""

    def add(self, projector: Projector) -> None:
        """Register a projector. This does no I/O."""

    async def query(self, name: str, read: Callable[[Sql], T]) -> T:
        """Call `read` off the event loop, on tables that hold every write that finished before now."""
