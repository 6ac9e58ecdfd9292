"""Keeps long aggregates in memory, so that loading one again reads only its new events. Every call blocks."""

import pickle
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar, cast

from cachetools import LRUCache
from eventsourcing.persistence import StoredEvent

from turnlog.adapters.store.store import SqlStore
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import TombstoneEvent

A = TypeVar("A", bound=Aggregate)

_FEWEST_EVENTS = 16
"""A shorter aggregate is as quick to load again as to keep."""
_MOST_BYTES = 32 * 2**20


class _Kept(NamedTuple):
    aggregate: Aggregate
    last: StoredEvent
    """Its newest event. It is used only while the log has this same row, which an erasure or a failover may change."""
    size: int


class RecentAggregates:
    def __init__(self, store: SqlStore) -> None:
        self._store = store
        self._kept: LRUCache[str, _Kept] = LRUCache(_MOST_BYTES, lambda kept: kept.size + len(kept.last.state))
        self._lock = threading.Lock()

    def load(self, cls: type[A], aggregate_id: str, version: int | None = None) -> A | None:
        """What `SqlStore.load` gives."""
        if version is not None:
            return self._store.load(cls, aggregate_id, version)
        with self._lock:
            kept = self._kept.get(aggregate_id)
        if kept and type(kept.aggregate) is cls and (current := self._caught_up(kept)):
            return cast(A, self._keep(current))
        self.forget([aggregate_id])
        aggregate = self._store.load(cls, aggregate_id)
        if aggregate and aggregate.version >= _FEWEST_EVENTS:
            for last in self._store.recorder.select_events(aggregate_id, gt=aggregate.version - 1, limit=1):
                return cast(A, self._keep(_Kept(aggregate, last, len(pickle.dumps(aggregate)))))
        return aggregate

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        with self._lock:
            for aggregate_id in list(self._kept) if aggregate_ids is None else aggregate_ids:
                self._kept.pop(aggregate_id, None)

    def _caught_up(self, kept: _Kept) -> _Kept | None:
        """None if the log does not go on from it."""
        aggregate = kept.aggregate.copy()
        rows = self._store.recorder.select_events(aggregate.id, gt=aggregate.version - 1)
        if rows[:1] != [kept.last]:
            return None
        for recorded in cast(Iterator[Recorded], map(self._store.events.mapper.to_domain_event, rows[1:])):
            if type(recorded.event) is TombstoneEvent:
                return None
            aggregate.apply(recorded)
        return _Kept(aggregate, rows[-1], kept.size + sum(len(row.state) for row in rows[1:]))

    def _keep(self, kept: _Kept) -> Aggregate:
        """Give a copy, which the caller may change."""
        with self._lock:
            self._kept.pop(kept.aggregate.id, None)
            with suppress(ValueError):  # It is larger than the whole cache.
                self._kept[kept.aggregate.id] = kept
        return kept.aggregate.copy()
