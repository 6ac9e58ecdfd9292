"""The log in SQL, the same for both databases. Every call blocks; `threaded.py` makes them async."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeVar, cast

from eventsourcing.application import AggregateNotFoundError, Repository
from eventsourcing.persistence import IntegrityError

from turnlog.adapters.store.leases import SqlLeases, lease_statements
from turnlog.adapters.store.mapper import Snapshot
from turnlog.adapters.store.reader import SqlReader
from turnlog.adapters.store.recorder import SELECT_EVENTS
from turnlog.adapters.store.schema import erasure_guards, index_inserts
from turnlog.adapters.store.sql import Backend
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.wake_ups import wake_ups
from turnlog.projections.ports import Sql

A = TypeVar("A", bound=Aggregate)


class SqlStore(SqlReader):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.leases = SqlLeases(backend)
        self.location = backend.location
        self._from_events = Repository[str](self.events)
        self._from_snapshots = Repository[str](self.events, snapshot_store=self.snapshots)

    def reading(self, seconds: float | None = None) -> AbstractContextManager[Sql]:
        return self.backend.reading(seconds)

    def writing(self, *, durable: bool = True) -> AbstractContextManager[Sql]:
        return self.backend.writing(durable=durable)

    def append(self, events: Sequence[Recorded]) -> None:
        due = wake_ups(events)
        beside = index_inserts(events) + erasure_guards(events) + lease_statements(events, due)
        try:
            self.events.put(events, beside=beside, wakes_workers=bool(due))
        except IntegrityError:
            raise VersionConflictError(self._stale(events)) from None

    def holds(self, events: Sequence[Recorded]) -> bool:
        last = self.encode(events[-1])
        return self._rows(f"{SELECT_EVENTS} WHERE originator_id = ? AND originator_version = ?", *last[:2]) == [last]

    def load(self, cls: type[A], aggregate_id: str, version: int | None = None) -> A | None:
        fold: Any = partial(_fold, cls, aggregate_id)
        with suppress(AggregateNotFoundError):
            if cls.snapshot is not Aggregate.snapshot:
                with suppress(KeyError, ValueError, TypeError):  # The snapshot is of another release, or another kind.
                    return cast(A, self._from_snapshots.get(aggregate_id, version=version, projector_func=fold))
            return cast(A, self._from_events.get(aggregate_id, version=version, projector_func=fold))
        return None

    def save_snapshot(self, aggregate_id: str, version: int, state: dict[str, Any]) -> None:
        self.snapshots.put([Snapshot(aggregate_id, version, state)])

    def close(self) -> None:
        self.backend.close()

    def _stale(self, events: Sequence[Recorded]) -> frozenset[str]:
        lowest = {recorded.originator_id: recorded.originator_version for recorded in reversed(events)}
        with self.backend.single() as sql:
            newest = sql.rows_in(
                """SELECT aggregate_id,
                    (SELECT max(originator_version) FROM {events} WHERE originator_id = aggregate_id)
                FROM {aggregates} WHERE aggregate_id IN (...)""",
                lowest,
            )
        return frozenset(aggregate_id for aggregate_id, version in newest if version >= lowest[aggregate_id])


def _fold(cls: type[A], aggregate_id: str, _: None, history: Iterable[Snapshot | Recorded]) -> A | None:
    aggregate = cls(aggregate_id)
    for item in history:
        if isinstance(item, Snapshot):
            aggregate = cls.from_snapshot(*item)
            continue
        if type(item.event) is TombstoneEvent:
            return None
        if item.originator_version == 1:
            identity = item.event.identity(aggregate_id)
            if identity is None or identity.kind != cls.kind:
                return None
        aggregate.apply(item)
    return aggregate if aggregate.version else None
