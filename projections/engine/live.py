"""The engine: it answers queries, and keeps each projector up with the log in the background."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from turnlog.domain.errors import (
    ConfigurationError,
    ConflictError,
    InvalidInputError,
    LimitError,
    ProjectionLagError,
    ProjectorError,
    StoreError,
    StoreTimeoutError,
    UnavailableError,
)
from turnlog.domain.host_events import HostEvents
from turnlog.projections.engine import erasing, generations, sweeping, tables, views
from turnlog.projections.engine.checking import check_projector, check_views
from turnlog.projections.engine.folding import SharedPage, read_shared_page
from turnlog.projections.engine.follower import Follower
from turnlog.projections.engine.sharing import QUERY_THREADS, Shares
from turnlog.projections.engine.status import ProjectorStatus, measure
from turnlog.projections.ports import Asker, Database, Projector, Sql

T = TypeVar("T")

TICK_SECONDS = 0.5
"""A query advances its projector itself, so a long tick delays no query and makes larger batches."""
_SWEEP_SECONDS = 60.0
_STALE_SECONDS = 1.0


class Log(Protocol):
    def warning(self, event: str, /, **fields: Any) -> object: ...


class ProjectionEngine:
    def __init__(
        self,
        database: Database,
        *,
        lag_seconds: float = 5.0,
        query_seconds: float = 10.0,
        host_events: HostEvents | None = None,
        log: Log | None = None,
        grace_seconds: float = sweeping.GRACE_SECONDS,
        serves: bool = False,
    ) -> None:
        """`serves`: this process is a worker, and will `run` the engine."""
        self.serves = serves
        self._grace_seconds = grace_seconds
        self.host_events = host_events or HostEvents()
        self.database = database
        self._lag_seconds = lag_seconds
        self._query_seconds = query_seconds
        self._shares = Shares(query_seconds)
        self._log = log
        self._worker = secrets.token_hex(6)
        self._followers: dict[str, Follower] = {}
        self._advances: dict[str, asyncio.Task[Exception | None]] = {}
        self._reported: dict[str, object] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}

    def add(self, projector: Projector) -> None:
        check_projector(projector, self.host_events)
        if projector.name in self._followers:
            raise ConfigurationError(f"Two projectors are named {projector.name}.")
        check_views([*self.projectors(), projector])
        self._followers[projector.name] = Follower(self.database, projector, self.host_events, serves=self.serves)

    def projectors(self, names: Iterable[str] = ()) -> list[Projector]:
        """The named projectors, or all if no name is given."""
        return [self._follower(name).projector for name in dict.fromkeys(names) or self._followers]

    async def query(
        self, name: str, read: Callable[[Sql], T], *, asker: Asker | None = None, stale_ok: bool = False
    ) -> T:
        """Call `read` on tables that have caught up with the log, advancing them first if they are behind.

        With `stale_ok` it waits only briefly, and then reads what they have.
        """
        self._follower(name)  # It refuses an unknown name.
        if not stale_ok:
            return await self._query(name, read, asker, self._lag_seconds)
        with suppress(ProjectionLagError):
            return await self._query(name, read, asker, min(self._lag_seconds, _STALE_SECONDS))
        head, followers = await self.call(self._head)
        if found := await self._read_for(asker, partial(followers[name].read_stale, head, read)):
            return found[0]
        return await self._query(name, read, asker, self._lag_seconds)

    async def _query(self, name: str, read: Callable[[Sql], T], asker: Asker | None, patience: float) -> T:
        def first_try(seconds: float | None) -> tuple[int, Follower, tuple[T] | None]:
            head, followers = self._head()
            return head, followers[name], followers[name].read(head, read, seconds)

        head, follower, found = await self._read_for(asker, first_try)
        deadline = time.monotonic() + patience
        while found is None:
            already_running = name in self._advances
            advance = self._advance(follower, head)
            if not (await asyncio.wait([advance], timeout=max(deadline - time.monotonic(), 0)))[0]:
                raise ProjectionLagError(
                    f"The read model {name} did not catch up with the log in {patience:g} seconds. Try again."
                )
            found = await self._read_for(asker, partial(follower.read, head, read))
            error = advance.result()
            if found is None and error is not None and not already_running:
                if isinstance(error, tables.TablesError):
                    raise ProjectionLagError(str(error))
                if isinstance(error, ProjectorError):
                    # Hide the projector's own message, which may quote another user's event.
                    raise ProjectionLagError(f"The read model {name} has stopped. See why with: turnlog status")
                raise error
        return found[0]

    async def catch_up(self, *names: str) -> None:
        """Fold all that the log now holds, with no timeout. If one fails, finish the others and then raise."""
        head, followers = await self.call(self._head)

        async def one(follower: Follower) -> Exception | None:
            while earlier := self._advances.get(follower.projector.name):
                await asyncio.shield(earlier)
            return await asyncio.shield(self._advance(follower, head))

        for error in await asyncio.gather(*(one(followers[found.name]) for found in self.projectors(names))):
            if error is not None:
                raise error

    async def obey_erasure(self) -> list[str]:
        """Remove erased content from the read models. Returns a message for each one that may still hold some."""
        head = await self.call(self.database.head)
        stored = await self.call(generations.survey, self.database)
        begun = {generation.name for generation in stored if generation.state == "live"} & self._followers.keys()
        for outcome in await asyncio.gather(*(self.catch_up(name) for name in begun), return_exceptions=True):
            if outcome is not None and not isinstance(outcome, ProjectorError):
                raise outcome
        await self.call(erasing.hide_erased_errors, self.database, "consumers", lane="sweep")
        pending = await self.call(
            erasing.enforce, self.database, self.projectors(), head, self._grace_seconds, lane="sweep"
        )
        if pending and self.serves:  # A view may just have been withheld.
            await self.call(sweeping.tend_views, self.database, self.projectors(), lane="sweep")
        return pending

    async def make_views(self) -> None:
        """Those that are missing, so that the host's first query finds them. Raises if a name is the host's own."""
        for projector in filter(views.of, self.projectors()):
            try:
                await self.call(_make_views, self.database, projector, None if self.serves else generations.AHEAD)
            except (ProjectorError, ConflictError, StoreError, UnavailableError) as error:  # Turns don't need them.
                self._report(projector.name, "view_missing", projector=projector.name, advice=str(error))

    async def status(self) -> list[ProjectorStatus]:
        return await self.call(measure, self.database, self.projectors())

    async def run(self) -> None:
        """Follow the log until cancelled."""
        await asyncio.gather(
            self._repeat("follow", self._tick, TICK_SECONDS, TICK_SECONDS),
            self._repeat("sweep", self._sweep, 10 * TICK_SECONDS, min(_SWEEP_SECONDS, max(self._grace_seconds / 4, 1))),
        )

    async def aclose(self) -> None:
        """Stop, and wait for the pages that are being applied. The database may then be closed."""
        advances = list(self._advances.values())
        for task in advances:
            task.cancel()
        await asyncio.gather(*advances, return_exceptions=True)
        self._advances.clear()
        threads, self._threads = self._threads, {}
        for pool in threads.values():
            await asyncio.to_thread(pool.shutdown, cancel_futures=True)

    async def call(self, function: Callable[..., T], *arguments: Any, lane: str = "") -> T:
        """Run a blocking call in a thread.

        Each named lane has one thread of its own, and queries share a pool, so slow work in a lane delays nothing else.
        """
        return await self._start(function, *arguments, lane=lane)

    def _start(self, function: Callable[..., T], *arguments: Any, lane: str = "") -> asyncio.Future[T]:
        if lane not in self._threads:
            self._threads[lane] = ThreadPoolExecutor(1 if lane else QUERY_THREADS, "turnlog-reads")
        return asyncio.get_running_loop().run_in_executor(self._threads[lane], function, *arguments)

    async def _read_for(self, asker: Asker | None, read: Callable[[float | None], T]) -> T:
        """Call `read` in a thread, with the seconds that it may take."""
        if asker is None or asker[0] is None:
            return await self.call(read, math.inf if asker else None)
        try:
            return await self._shares.run(asker, partial(self._start, read, self._query_seconds))
        except StoreTimeoutError:
            limit = f"{self._query_seconds:g} seconds (query_seconds)"
            raise LimitError(f"The query was stopped after {limit}. Ask for less at a time.") from None

    def _head(self) -> tuple[int, dict[str, Follower]]:
        """The log's end, and followers to take there. After lost commits they are new, as positions are used again."""
        while True:
            followers = self._followers
            head = self.database.head()
            losses = self.database.losses
            if all(follower.losses == losses for follower in followers.values()):
                return head, followers
            self._followers = {
                name: Follower(self.database, old.projector, self.host_events, losses, serves=self.serves)
                for name, old in followers.items()
            }

    def _follower(self, name: str) -> Follower:
        if name not in self._followers:
            known = ", ".join(sorted(self._followers))
            raise InvalidInputError(
                f"No read model is named {name}. There are: {known}. For your own, a command needs --app."
            )
        return self._followers[name]

    def _advance(
        self, follower: Follower, head: int, worker: str | None = None, shared_page: SharedPage | None = None
    ) -> asyncio.Task[Exception | None]:
        """Start the task that advances this projector, or return the one that is running.

        The task continues after a query times out, so the next query has less to wait for.
        """
        name = follower.projector.name
        if name not in self._advances:
            self._advances[name] = asyncio.create_task(self._fold(follower, head, worker, shared_page))
        return self._advances[name]

    async def _fold(
        self, follower: Follower, head: int, worker: str | None, shared_page: SharedPage | None
    ) -> Exception | None:
        name = follower.projector.name
        try:
            while await self.call(follower.advance, head, worker, shared_page, lane=f"projector {name}"):
                pass
        except Exception as error:
            self._report(name, "projector_interrupted", projector=name, error=type(error).__name__)
            return error
        finally:
            self._advances.pop(name, None)
        fold = follower.fold
        if fold is None or fold.failure is None:
            self._reported.pop(name, None)
            return None
        cause = type(fold.failure).__name__
        self._report(name, "projector_stopped", projector=name, position=fold.generation.failed_at, error=cause)
        stopped = ProjectorError(fold.error_message)
        stopped.__cause__ = fold.failure
        return stopped

    async def _tick(self) -> None:
        head, current, stored = await self.call(lambda: (*self._head(), generations.survey(self.database)))
        live = {(found.name, found.shape): found for found in stored if found.state == "live"}
        by_position: dict[int, list[Follower]] = {}
        for name, follower in current.items():
            generation = live.get((name, follower.shape))
            if name not in self._advances and follower.is_due(generation, head, self._worker):
                follower.page_basis = generation
                by_position.setdefault(follower.position(generation), []).append(follower)
        for position, followers in by_position.items():
            shared_page = None
            if len(followers) > 1 and position < head:
                projectors = [follower.projector for follower in followers]
                shared_page = await self.call(read_shared_page, self.database, projectors, position, head, lane="tick")
            for follower in followers:
                self._advance(follower, head, self._worker, shared_page)

    async def _sweep(self) -> None:
        notes = await self.call(sweeping.sweep, self.database, self.projectors(), self._grace_seconds, lane="sweep")
        if notes:
            self._report(" notes", "read_models_need_attention", advice=notes)

    async def _repeat(self, job: str, work: Callable[[], Any], first: float, every: float) -> None:
        await asyncio.sleep(first)
        while True:
            try:
                await work()
                self._reported.pop(f" {job}", None)
            except Exception as error:
                self._report(f" {job}", "projections_interrupted", job=job, error=type(error).__name__)
            await asyncio.sleep(every)

    def _report(self, subject: str, event: str, **fields: object) -> None:
        """Log a warning, unless it repeats the last one about this subject."""
        if self._log is not None and self._reported.get(subject) != (event, fields):
            self._reported[subject] = (event, fields)
            self._log.warning(event, **fields)


def _make_views(database: Database, projector: Projector, worker: str | None) -> None:
    with database.reading() as sql:
        for name in views.of(projector):
            views.check_free(database, sql, name)
        if all(views.holder(database, sql, name) for name in views.of(projector)):
            return
    tables.ensure_live(database, projector, worker)
    views.settle(database, projector, lambda _: False)
