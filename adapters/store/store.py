"""The log in SQL, the same for both databases. Every call blocks; `threaded.py` makes them async."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeVar, cast

from eventsourcing.application import AggregateNotFoundError, Repository
from eventsourcing.persistence import IntegrityError

from turnlog.adapters.store import imports
from turnlog.adapters.store.deadline import LONG_WORK
from turnlog.adapters.store.interleaving import read_interleaved, read_passed
from turnlog.adapters.store.leases import SqlLeases, lease_statements
from turnlog.adapters.store.reader import SqlReader
from turnlog.adapters.store.recorder import SELECT_EVENTS
from turnlog.adapters.store.schema import EVENT_COLUMNS, erasure_guards, index_inserts, referred_to
from turnlog.adapters.store.snapshots import Snapshot
from turnlog.adapters.store.sql import Backend, Statement
from turnlog.adapters.store.sqlite import SqliteBackend
from turnlog.adapters.store.sqlite_schema import SqliteSchema
from turnlog.adapters.store.tails import read_tails
from turnlog.adapters.store.timeline import Timeline
from turnlog.commands.ports.store import DamagedSnapshotError, Interleaved, LostCommitsError, Mark, Passed, Tail
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import StoreError, VersionConflictError
from turnlog.domain.events.base import Recorded, parse_reference
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.skip import SKIP, EventSkippedEvent
from turnlog.domain.events.turn import DELTAS
from turnlog.domain.wake_ups import WakeUp, wake_ups
from turnlog.projections.ports import Sql
from turnlog.projections.schema import Schema

A = TypeVar("A", bound=Aggregate)


class SqlStore(SqlReader):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.leases = SqlLeases(backend)
        self.timeline = Timeline(backend)
        self.location = backend.location
        self.schema = _schema_of(backend)
        self._from_events = Repository[str](self.events)
        self._from_snapshots = Repository[str](self.events, snapshot_store=self.snapshots)

    def reading(self, seconds: float | None = None) -> AbstractContextManager[Sql]:
        return self.backend.reading(seconds)

    def writing(self, *, durable: bool = True) -> AbstractContextManager[Sql]:
        """For read models. A projector whose slow statement was stopped each time would never get past it."""
        return self.backend.writing(durable=durable, seconds=LONG_WORK)

    @property
    def losses(self) -> int:
        return self.timeline.losses

    def head(self, sql: Sql | None = None) -> int:
        return self.timeline.head(sql)

    def skipped(self, name: str) -> set[int]:
        statement = f"""SELECT notification_id, {", ".join(EVENT_COLUMNS)} FROM {{aggregates}}
            CROSS JOIN {{events}} WHERE tenant_id = ? AND user_id = ? AND kind = ? AND originator_id = aggregate_id"""
        undone: dict[str, bool] = {}
        for row in sorted(self._rows(statement, *SKIP.owner, SKIP.kind)):
            with suppress(StoreError):  # `verify` names a damaged one, and its event stops its reader again.
                if isinstance(skip := self.decode(row[1:]).event, EventSkippedEvent) and skip.name == name:
                    undone[skip.reference] = skip.undone
        found = (self.position(*parse_reference(key)) for key, is_undone in undone.items() if not is_undone)
        return set(filter(None, found))

    def next_import(self, after: int) -> tuple[int, int] | None:
        with self.backend.single() as sql:
            return imports.next_after(sql, after)

    def append(self, events: Sequence[Recorded], *, gives_way: bool = False) -> None:
        needed = _predecessors(events)
        due: Sequence[WakeUp] = ()
        beside: list[Statement] = []
        # Most commits hold only deltas, which have no bearing on the index or the leases.
        if others := [recorded for recorded in events if type(recorded.event) not in DELTAS]:
            due, referred = wake_ups(others), referred_to(others)
            needed |= {Mark(aggregate_id, 1) for aggregate_id in referred}
            beside = index_inserts(others) + erasure_guards(referred) + lease_statements(others, due)
        while True:
            # The previous commit is checked too, so that a loss is known before a new turn reads from any cache.
            marks = needed | self.timeline.written
            try:
                statements = self.timeline.guards(events, marks) + beside
                self.events.put(events, beside=statements, wakes_workers=bool(due), gives_way=gives_way)
            except IntegrityError:
                missing = self.timeline.missing(marks)
                lost = self.timeline.lost(missing) & needed
                if missing and not missing & needed:
                    continue
                refusal = LostCommitsError if lost else VersionConflictError
                raise refusal(self._stale(events, missing & needed)) from None
            return self.timeline.wrote(events[-1], marks)

    def tails(self, marks: Collection[Mark], limit: int) -> dict[str, Tail]:
        with self.backend.single() as sql:
            return read_tails(sql, marks, limit)

    def interleaved(self, versions: Mapping[str, int], limit: int) -> Interleaved:
        with self.backend.single() as sql:
            return read_interleaved(sql, versions, limit)

    def passed(self, aggregate_ids: Collection[str], position: int) -> dict[str, Passed]:
        with self.backend.single() as sql:
            return read_passed(sql, aggregate_ids, position)

    def holds(self, events: Sequence[Recorded]) -> bool:
        last = self.encode(events[-1])
        return self._rows(f"{SELECT_EVENTS} WHERE originator_id = ? AND originator_version = ?", *last[:2]) == [last]

    def load(self, cls: type[A], aggregate_id: str, version: int | None = None) -> A | None:
        fold: Any = partial(_fold, cls, aggregate_id)
        with suppress(AggregateNotFoundError):
            if cls.snapshot is not Aggregate.snapshot:
                try:
                    found = self._from_snapshots.get(aggregate_id, version=version, projector_func=fold)
                    return self._dated(cast(A, found))
                except KeyError:
                    pass  # The snapshot is of another release, or another kind.
                except (DamagedSnapshotError, ValueError, TypeError):
                    get_logger().warning("snapshot_ignored", aggregate_id=aggregate_id, advice="Run: turnlog verify")
            return cast(A, self._from_events.get(aggregate_id, version=version, projector_func=fold))
        return None

    def save_snapshot(self, aggregate_id: str, version: int, state: dict[str, Any], at: int = 0) -> None:
        self.snapshots.put([Snapshot(aggregate_id, version, state)], at=at)

    def close(self) -> None:
        self.backend.close()

    def _dated(self, aggregate: A) -> A:
        """A snapshot that no event follows has to be matched with its own."""
        if not aggregate.last_at:
            events = self.read(aggregate.id, after=aggregate.version - 1, limit=1)
            if not events:
                raise DamagedSnapshotError
            aggregate.last_at = events[0].at
        return aggregate

    def _stale(self, events: Sequence[Recorded], missing: Collection[Mark]) -> frozenset[str]:
        lowest = {recorded.originator_id: recorded.originator_version for recorded in reversed(events)}
        with self.backend.single() as sql:
            newest = sql.rows_in(
                """SELECT aggregate_id,
                    (SELECT max(originator_version) FROM {events} WHERE originator_id = aggregate_id)
                FROM {aggregates} WHERE aggregate_id IN (...)""",
                lowest,
            )
        taken = {aggregate_id for aggregate_id, version in newest if version >= lowest[aggregate_id]}
        return frozenset(taken | {mark.aggregate_id for mark in missing if mark.aggregate_id in lowest})


def _schema_of(backend: Backend) -> Schema:
    if isinstance(backend, SqliteBackend):
        return SqliteSchema()
    from turnlog.adapters.store.postgres_schema import PostgresSchema

    return PostgresSchema(cast(Any, backend))


def _predecessors(events: Sequence[Recorded]) -> set[Mark]:
    """The events that these follow, apart from one another."""
    marks, versions = set(), dict[str, int]()
    for recorded in events:
        aggregate_id, previous = recorded.originator_id, recorded.originator_version - 1
        if versions.get(aggregate_id, 0) != previous:
            marks.add(Mark(aggregate_id, previous, recorded.follows))
        versions[aggregate_id] = previous + 1
    return marks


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
        elif not aggregate.version:  # The first event names the owner, so what followed would run as nobody.
            raise StoreError(f"Event 1 of {aggregate_id} is missing. See the damage with: turnlog verify")
        aggregate.apply(item)
    return aggregate if aggregate.version else None
