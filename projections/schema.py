"""What the engine needs to know and change of the database's own structure. Every call blocks, and works in `sql`."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from turnlog.projections.ports import Sql


class Schema(Protocol):
    """A `table` is named as between braces. A `name` is the database's own, in turnlog's schema."""

    def may_create(self, sql: "Sql") -> bool: ...

    def may_drop(self, sql: "Sql", table: str) -> bool: ...

    def share(self, sql: "Sql", table: str) -> None:
        """Give data rights on a new table to each role that may read and append to the log."""

    def kind_of(self, sql: "Sql", name: str) -> str | None:
        """Such as `table` or `view`, or None if the name is free."""

    def dependents(self, sql: "Sql", names: Collection[str]) -> list[str]:
        """The other views and tables that refer to these."""

    def define_view(self, sql: "Sql", name: str, select: str) -> None:
        """Make or replace it, and keep its grants. Raises `UnavailableError` at once while a transaction uses it."""

    def drop_view(self, sql: "Sql", name: str) -> None: ...

    def changed_rows(self, sql: "Sql") -> int:
        """A count that rises with each row that this transaction changes."""
