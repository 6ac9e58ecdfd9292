"""Keeping a fold to its own tables. A check gives a projector every event again, and must change nothing."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from turnlog.domain.errors import TurnlogError
from turnlog.projections.engine.folding import Fold
from turnlog.projections.ports import Database, Sql


@dataclass
class Strays:
    """What a transaction did or tried beyond its own tables."""

    tables: set[str] = field(default_factory=set)
    ends_transaction: bool = False


class StrayWriteError(TurnlogError):
    """A page went beyond its projector's tables, and was rolled back. The message says what the projector does."""


class Confinable(Protocol):
    """What a store's transactions offer beside `Sql`. Projectors have no use for it."""

    def confined(self, tables: Collection[str]) -> AbstractContextManager[Strays]:
        """Watch for changes to any other lasting table. After the block, roll back if it has found one."""


def confine(fold: Fold) -> None:
    """From now on a page that writes to another table raises `StrayWriteError`, whatever its projector catches."""
    fold.database = cast(Database, _Confined(fold.database, fold))


class _Confined:
    def __init__(self, database: Database, fold: Fold) -> None:
        self._database, self._fold = database, fold

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database, name)

    @contextmanager
    def writing(self, **options: Any) -> Iterator[Sql]:
        own = [*self._fold.generation.table_names.values(), "projections"]  # The fold stores its position there.
        strays = Strays()
        with self._database.writing(**options) as sql:
            try:
                with cast(Confinable, sql).confined(own) as strays:
                    yield sql
            finally:
                # This also replaces the error of a statement that the store refused, which names no table.
                if strays.tables:
                    raise StrayWriteError(f"writes outside its own tables, to {', '.join(sorted(strays.tables))}")
                if strays.ends_transaction:
                    raise StrayWriteError("begins or ends a transaction, so its writes can't be held back")
