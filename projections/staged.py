"""Projectors that do their work before the transaction that writes it. SQLite has one writer, which turns need."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from turnlog.domain.events.base import Logged
from turnlog.projections.ports import Projector, Sql

Write = Callable[[Sql], None]


class StagedProjector(Projector):
    """The engine calls `stage` in a transaction that only reads, and what it returns in one that writes.

    The write is dropped if another process has advanced the tables in between.
    """

    def portion(self, events: Sequence[Logged]) -> int:
        """How many of these events, at least one, to stage and write together."""
        return len(events)

    @abstractmethod
    def stage(self, sql: Sql, events: Sequence[Logged]) -> Write:
        """Read what a portion of events needs, and work out the rows to write."""

    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        while events:
            size = self.portion(events)
            self.stage(sql, events[:size])(sql)
            events = events[size:]
