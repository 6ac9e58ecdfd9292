"""The one place where the blocking store turns async."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from turnlog.adapters.store.admin import SqlRows
from turnlog.adapters.store.deadline import LONG_WORK, gave_up
from turnlog.adapters.store.recent import RecentAggregates
from turnlog.adapters.store.sql import Backend
from turnlog.adapters.store.store import SqlStore
from turnlog.commands.ports.admin import Rows
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import StoreError, StoreUnavailableError
from turnlog.domain.events.internal import TurnClaimedEvent

T = TypeVar("T")
P = ParamSpec("P")
A = TypeVar("A", bound=Aggregate)


class _Threads(ThreadPoolExecutor):
    def __init__(self, count: int, name: str, timeout: float) -> None:
        """`timeout` is the longest wait for a thread. Once a call has one, the backend's deadlines apply."""
        super().__init__(count, name)
        self.timeout = timeout


def _on(threads: _Threads, function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            work = threads.submit(function, *args, **kwargs)
        except RuntimeError:
            raise StoreUnavailableError("The application has been closed.") from None
        gave_up_waiting = False

        def give_up() -> None:
            nonlocal gave_up_waiting
            gave_up_waiting = work.cancel()

        timer = asyncio.get_running_loop().call_later(threads.timeout, give_up)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            if gave_up_waiting and not cast(asyncio.Task[T], asyncio.current_task()).cancelling():
                raise gave_up("Earlier calls to the database took too long", threads.timeout) from None
            raise
        finally:
            timer.cancel()

    return call


class ThreadedStore:
    """The `EventStore` port on a `SqlStore`."""

    def __init__(self, store: SqlStore) -> None:
        self.blocking = store
        self.location = store.location
        self._threads = threads = _Threads(6, "turnlog-store", store.backend.timeout)
        self._recent = RecentAggregates(store)
        self.forget = self._recent.forget
        # Commits have a thread of their own, so that slow reads can't hold them up.
        self._commit_thread = _Threads(1, "turnlog-writer", store.backend.timeout)
        self._large_commit_thread = _Threads(1, "turnlog-large-writer", store.backend.timeout)
        self.leases = _Leases(store, threads)
        self.admin = _Admin(store.backend, threads)
        self.append = _on(self._commit_thread, store.append)
        self.append_large = _on(self._large_commit_thread, partial(store.append, gives_way=True))
        self.holds = _on(self._commit_thread, store.holds)
        self.probe = _on(self._commit_thread, store.backend.probe)
        self.read = _on(threads, store.read)
        self.event_at = _on(threads, store.event_at)
        self.last = _on(threads, store.last)
        self.tails = _on(threads, store.tails)
        self.interleaved = _on(threads, store.interleaved)
        self.passed = _on(threads, store.passed)
        self.missing = _on(threads, store.timeline.missing)
        self.position = _on(threads, store.position)
        self.head = _on(threads, store.head)
        self.page = _on(threads, store.page)
        self.changes = _on(threads, store.changes)
        self.identity = _on(threads, store.identity)
        self.find = _on(threads, store.find)

    @property
    def losses(self) -> int:
        return self.blocking.losses

    async def load(self, cls: type[A], aggregate_id: str, version: int | None = None) -> A | None:
        return await _on(self._threads, lambda: self._recent.load(cls, aggregate_id, version))()

    def save_snapshot(self, aggregate_id: str, version: int, state: dict[str, Any], at: int) -> None:
        with suppress(RuntimeError):  # The store has closed.
            self._threads.submit(self.blocking.save_snapshot, aggregate_id, version, state, at)

    async def aclose(self) -> None:
        for threads in (self._commit_thread, self._large_commit_thread, self._threads):
            await asyncio.to_thread(threads.shutdown)
        await asyncio.to_thread(self.blocking.close)


class _Leases:
    def __init__(self, store: SqlStore, threads: _Threads) -> None:
        self._store = store
        self.reserve = _on(threads, store.leases.reserve)
        self.pending_work = _on(threads, store.leases.pending_work)
        self.unfinished = _on(threads, store.leases.unfinished)
        self.renew = _on(threads, store.leases.renew)
        self.renewals = _on(threads, store.leases.renewals)
        self.claimed_seconds = _on(threads, self._claimed_seconds)
        self.expire = _on(threads, store.leases.expire)
        self.probe = _on(threads, store.backend.probe)

    def keep_alive(self, worker: str, operation_ids: Collection[str], seconds: float) -> dict[str, int]:
        lost = set(operation_ids) - self._store.leases.renew(worker, operation_ids, seconds)
        return {last.originator_id: last.originator_version for last in map(self._store.last, lost) if last}

    def _claimed_seconds(self, worker: str, operation_id: str) -> float | None:
        with suppress(StoreError):  # One damaged claim must not keep every other lease from expiring.
            for recorded in self._store.read(operation_id, types=[TurnClaimedEvent.type]):
                if type(claim := recorded.event) is TurnClaimedEvent and claim.worker == worker:
                    return claim.lease_ms / 1000
        return None


class _Admin:
    def __init__(self, backend: Backend, threads: _Threads) -> None:
        self._backend = backend
        self._threads = threads
        self.can_scrub = backend.can_scrub
        self.scrub_files = _on(threads, backend.scrub_files)

    @contextmanager
    def reading(self) -> Iterator[Rows]:
        with self._backend.reading(LONG_WORK) as sql:
            yield SqlRows(self._backend, sql)

    @contextmanager
    def writing(self) -> Iterator[Rows]:
        with self._backend.writing(seconds=LONG_WORK) as sql:
            self._backend.lock_log(sql)
            yield SqlRows(self._backend, sql)

    async def read(self, work: Callable[[Rows], T]) -> T:
        return await _on(self._threads, _inside)(self.reading, work)

    async def write(self, work: Callable[[Rows], T]) -> T:
        return await _on(self._threads, _inside)(self.writing, work)


def _inside(transaction: Callable[[], AbstractContextManager[Rows]], work: Callable[[Rows], T]) -> T:
    with transaction() as rows:
        return work(rows)
