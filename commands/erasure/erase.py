"""Erasing a conversation, a user, a tenant, or idle conversations.

The work goes in short transactions, each of whole conversations, so that others' turns go on meanwhile. If it is cut
off, the same call finishes it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import TypeVar

from turnlog.adapters.store.admin import OPENINGS, TOMBSTONE, AggregateRow, Rows, batches
from turnlog.commands.cancel_turn import running, stop_turns
from turnlog.commands.erasure.purge import purge
from turnlog.commands.erasure.shared_turns import erase_conversations
from turnlog.commands.erasure.wipe import Tally, wipe
from turnlog.commands.runtime.clock import now
from turnlog.commands.services import Services
from turnlog.domain.content import Value
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import reference, to_datetime, to_microseconds
from turnlog.domain.owner import LONGEST_OWNER_ID, Owner, check_name
from turnlog.projections.engine import ProjectionEngine

T = TypeVar("T")

_EVENTS_A_COMMIT = 20_000
_MOST_A_COMMIT = 200
_ROUNDS = 5
"""What is written during an erasure may quote what is being erased, so it is looked for again."""
_PAUSE_SECONDS = 0.02


class Receipt(Value):
    """What was asked, and what was erased. The log keeps none of the names in it but the tenant's."""

    erased_at: datetime
    tenant_id: str | None
    user_id: str | None
    stream_id: str | None
    idle_since: datetime | None
    conversations: int
    turns: int
    attachments: int
    strategies: int
    experiments: int
    memory_changes: int
    events: int
    stopped_turns: int
    kept_turns: int
    """Those that forks still show. They go with the last such fork."""
    erasure_ids: tuple[str, ...]
    """Of the `erased` events in the log."""
    files_overwritten: bool
    """No stale byte is left in the database's own files. Never so on PostgreSQL."""
    pending: tuple[str, ...]
    """What could not be cleared just now. Any later erasure tries it again."""


@dataclass(frozen=True)
class Scope:
    tenant_id: str | None = None
    user_id: str | None = None
    stream_id: str | None = None
    idle_since: datetime | date | None = None

    def __post_init__(self) -> None:
        """Strict, since a blank or missing name must never widen an erasure."""
        check_whose(self.tenant_id, self.user_id)
        if self.tenant_id is None and self.idle_since is None:
            raise InvalidInputError("Say what to erase: a tenant, a user, a conversation, or those idle since a time.")
        if self.stream_id is not None:
            check_name("stream_id", self.stream_id)
            if self.user_id is None or self.idle_since is not None:
                raise InvalidInputError("To erase one conversation, give its tenant, user and stream id, and no time.")
        if self.idle_since is not None and not isinstance(self.idle_since, date):
            raise InvalidInputError(f"idle_since is a date or a datetime, not {type(self.idle_since).__name__}.")
        if (self.cutoff or 0) > now():
            raise InvalidInputError(f"{self.idle_since} is in the future, so every conversation would count as idle.")

    @property
    def cutoff(self) -> int | None:
        """A day counts from its start, in UTC."""
        when = self.idle_since
        if when is None:
            return None
        return to_microseconds(when if isinstance(when, datetime) else datetime.combine(when, time.min))

    def where(self) -> tuple[str, list[str]]:
        named = {name: value for name in ("tenant_id", "user_id") if (value := getattr(self, name)) is not None}
        return " AND ".join([*(f"a.{name} = ?" for name in named), "TRUE"]), list(named.values())


def check_whose(tenant_id: str | None, user_id: str | None) -> None:
    for name, value in (("tenant_id", tenant_id), ("user_id", user_id)):
        if value is not None:
            check_name(name, value, LONGEST_OWNER_ID)
    if user_id is not None and tenant_id is None:
        raise InvalidInputError("A user id means something only within a tenant. Name the tenant too.")


async def erase(services: Services, read_models: ProjectionEngine, scope: Scope, *, vacuum: bool) -> Receipt:
    if scope.user_id is None:
        return await _erase(services, read_models, scope, vacuum)
    # Shielded: the caller may be a tool of one of the turns that this cancels.
    task = asyncio.create_task(_erase(services, read_models, scope, vacuum))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def _erase(services: Services, read_models: ProjectionEngine, scope: Scope, vacuum: bool) -> Receipt:
    eraser = _Eraser(services, scope)
    if scope.stream_id is not None:
        await eraser.one_conversation(Owner(str(scope.tenant_id), str(scope.user_id)), scope.stream_id)
    elif scope.cutoff is not None:
        await eraser.idle_conversations(scope.cutoff)
    else:
        await eraser.everything()
    aftermath, tally = await purge(services, read_models, vacuum=vacuum), eraser.tally
    return Receipt(
        erased_at=to_datetime(now()),
        tenant_id=scope.tenant_id,
        user_id=scope.user_id,
        stream_id=scope.stream_id,
        idle_since=None if scope.cutoff is None else to_datetime(scope.cutoff),
        conversations=tally.kinds["conversation"],
        turns=tally.kinds["turn"],
        attachments=tally.kinds["attachment"],
        strategies=tally.kinds["strategy"],
        experiments=tally.kinds["experiment"],
        memory_changes=tally.kinds["memory"],
        events=tally.events,
        stopped_turns=len(tally.unfinished),
        kept_turns=len(tally.kept),
        erasure_ids=tuple(tally.erasure_ids),
        **aftermath._asdict(),
    )


class _Eraser:
    def __init__(self, services: Services, scope: Scope) -> None:
        self._services, self._store = services, services.store
        self._where, self._names = scope.where()
        self.tally = Tally()

    async def one_conversation(self, owner: Owner, stream_id: str) -> None:
        found = await self._services.log.call(self._store.find, Conversation.kind, owner, stream_id)
        if found is None:
            raise NotFoundError(f"No conversation {stream_id!r}.")
        await self._stop("a.conversation_id = ?", [found])
        await self._write(lambda rows: erase_conversations(rows, owner, {found}, self.tally))

    async def idle_conversations(self, cutoff: int) -> None:
        def erase_those_idle(rows: Rows, batch: Sequence[str]) -> None:
            by_owner: defaultdict[Owner, set[str]] = defaultdict(set)
            for key, standing in rows.live(_idle(rows, batch, cutoff)).items():  # Again, now that nobody can write.
                by_owner[standing.identity.owner].add(key)
            for owner, idle in by_owner.items():
                erase_conversations(rows, owner, idle, self.tally)

        for listed in batches(await self._list(conversations=True), _MOST_A_COMMIT):
            await self._in_commits(await self._read(_idle, listed, cutoff), erase_those_idle)

    async def everything(self) -> None:
        def erase_whole(rows: Rows, batch: Sequence[str]) -> None:
            conversations = {standing.identity.conversation_id for standing in rows.live(batch).values()}
            wipe(rows, {*batch, *rows.belonging_to([key for key in conversations if key])}, self.tally)

        for _ in range(_ROUNDS):
            before = self.tally.events
            await self._stop(self._where, self._names)
            await self._in_commits(await self._list(conversations=True), erase_whole)
            await self._in_commits(await self._list(conversations=False), erase_whole)
            if self.tally.events == before:
                return

    async def _list(self, *, conversations: bool) -> list[str]:
        """Conversations come newest first, so that no fork is left without its history if the erasure is cut off."""
        kinds, order = ("a.kind = 'conversation'", "DESC") if conversations else ("a.kind <> 'erasure'", "ASC")
        statement = f"""SELECT a.aggregate_id FROM {OPENINGS}
            WHERE {self._where} AND {kinds} AND e.topic <> ? ORDER BY e.notification_id + 0 {order}"""
        return [row[0] for row in await self._read(lambda rows: rows.sql.rows(statement, [*self._names, TOMBSTONE]))]

    async def _stop(self, where: str, parameters: list[str]) -> None:
        statement = f"""SELECT l.operation_id FROM {{leases}} l CROSS JOIN {{aggregates}} a
            WHERE a.aggregate_id = l.operation_id AND {where} ORDER BY l.state = 'running'"""
        unfinished = [row[0] for row in await self._read(lambda rows: rows.sql.rows(statement, parameters))]
        self.tally.unfinished.update(unfinished)
        await stop_turns(self._services, unfinished)

    async def _in_commits(self, aggregate_ids: list[str], work: Callable[[Rows, Sequence[str]], None]) -> None:
        size, done = 10, 0
        while batch := aggregate_ids[done : done + size]:
            before = self.tally.events
            await self._write(lambda rows: work(rows, batch))
            done += len(batch)
            size = max(min(size * _EVENTS_A_COMMIT // max(self.tally.events - before, 1), 2 * size, _MOST_A_COMMIT), 1)
            await asyncio.sleep(_PAUSE_SECONDS if done < len(aggregate_ids) else 0)

    async def _read(self, read: Callable[..., T], *arguments: object) -> T:
        def call() -> T:
            with self._store.reading() as sql:
                return read(Rows(self._store, sql), *arguments)

        return await self._services.log.call(call)

    async def _write(self, write: Callable[[Rows], None]) -> None:
        def call() -> None:
            with self._store.writing() as sql:
                self._store.lock_log(sql)
                write(Rows(self._store, sql))

        await self._services.log.call(call)


def _idle(rows: Rows, conversation_ids: Sequence[str], cutoff: int) -> list[str]:
    """Those in which nothing has been said, renamed or edited since, and no turn runs."""

    def is_quiet(parts: dict[str, AggregateRow]) -> bool:
        # A turn's start and end are its conversation's events too, and what memory does later is no activity.
        newest = [reference(key, it.version) for key, it in parts.items() if it.identity.kind not in ("turn", "memory")]
        return all(last.at < cutoff for last in map(rows.at, newest) if last)

    idle = []
    for key, standing in rows.live(conversation_ids).items():
        if is_quiet({key: standing}):
            parts = rows.live(rows.belonging_to([key]))
            idle += [key] if is_quiet(parts) and not running(rows.sql, parts) else []
    return idle
