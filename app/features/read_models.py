"""The verbs that read: conversations, turns and usage, and the operator's replay, rebuild and verify."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, TypeVar

from turnlog.commands.debugging.replay import Replay
from turnlog.commands.operating.rebuild import Rebuilt, rebuild
from turnlog.commands.operating.verify import Report, verify
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.features.base import AppBase, ClientBase, Runtime
from turnlog.projections.engine import ProjectorStatus
from turnlog.projections.engine.building import Progress
from turnlog.projections.ports import Row
from turnlog.projections.streams import conversations, operations
from turnlog.projections.streams.projector import StreamsProjector
from turnlog.projections.streams.views import ApprovalView, ConversationView, MessageView, OperationView
from turnlog.projections.usage import GROUPS, UsageProjector, UsageRow, totals

T = TypeVar("T")


class ClientReads(ClientBase):
    async def conversations(
        self,
        *,
        search: str | None = None,
        site_id: str | None = None,
        limit: int | None = None,
        before: int | None = None,
    ) -> list[ConversationView]:
        """The most recently active first. For the next page, pass the last one's `cursor` as `before`."""
        filters = {"search": search, "site_id": site_id, "limit": limit, "before": before}
        return await self._mine(conversations.conversations, **filters)

    async def conversation(self, stream_id: str) -> ConversationView:
        found = await self._mine(conversations.conversations, stream_id=stream_id or "")
        return _one(found, f"No conversation {stream_id!r}.")

    async def messages(
        self, stream_id: str, *, limit: int | None = None, before: int | None = None
    ) -> list[MessageView]:
        """Oldest first, and none for an unknown id. `limit` takes the last so many turns `before` a cursor."""
        return await _streams(self._open, conversations.messages, self._owner, stream_id, limit=limit, before=before)

    async def operation(self, operation_id: str) -> OperationView:
        found = await self._mine(operations.operations, operation_id=operation_id or "")
        return _one(found, f"No turn {operation_id!r}.")

    async def active_operations(self, stream_id: str | None = None) -> list[OperationView]:
        """The turns that are queued, running or waiting for an approval, oldest first."""
        return (await self._mine(operations.operations, stream_id=stream_id, unfinished=True))[::-1]

    async def approvals(self) -> list[ApprovalView]:
        """The tool calls that wait for a decision, oldest first."""
        return await self._mine(operations.approvals, now=datetime.now(UTC))

    async def usage(
        self,
        *,
        model: str | None = None,
        since: date | None = None,
        until: date | None = None,
        by: Collection[str] = GROUPS,
    ) -> list[UsageRow]:
        """This user's tokens and cost, for the UTC days from `since` to `until`."""
        return await _usage(self._open, self.tenant_id, self.user_id, model, since, until, by)

    async def _mine(self, query: Callable[..., T], **filters: Any) -> T:
        return await _streams(self._open, query, **self._owner._asdict(), **filters)


class OperatorReads(AppBase):
    def _install(self, runtime: Runtime) -> None:
        super()._install(runtime)
        for projector in (StreamsProjector(), UsageProjector(), *self._projectors):
            runtime.read_models.add(projector)

    async def log(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        stream_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        status: str | None = None,
        model: str | None = None,
        tool: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        text: str | None = None,
        limit: int | None = 50,
        before: int | None = None,
    ) -> list[OperationView]:
        """The turns that pass every filter, newest first. `model` and `text` match any part, in any case."""
        who = {"tenant_id": tenant_id, "user_id": user_id, "stream_id": stream_id}
        what = {"status": status, "model": model, "tool": tool, "metadata": metadata, "text": text}
        when = {"since": _moment("since", since), "until": _moment("until", until), "limit": limit, "before": before}
        return await _streams(self._open, operations.operations, **who, **what, **when)

    async def operation(self, operation_id: str) -> OperationView:
        found = await _streams(self._open, operations.operations, operation_id=operation_id or "")
        return _one(found, f"No turn {operation_id!r}.")

    async def conversations(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        search: str | None = None,
        site_id: str | None = None,
        limit: int | None = None,
        before: int | None = None,
    ) -> list[ConversationView]:
        """Anyone's conversations, the most recently active first."""
        filters = {"search": search, "site_id": site_id, "limit": limit, "before": before}
        return await _streams(self._open, conversations.conversations, tenant_id=tenant_id, user_id=user_id, **filters)

    async def approvals(self, *, tenant_id: str | None = None, user_id: str | None = None) -> list[ApprovalView]:
        """The tool calls that wait for a decision, oldest first."""
        return await _streams(self._open, operations.approvals, datetime.now(UTC), tenant_id=tenant_id, user_id=user_id)

    async def usage(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        model: str | None = None,
        since: date | None = None,
        until: date | None = None,
        by: Collection[str] = GROUPS,
    ) -> list[UsageRow]:
        """Tokens and cost for the UTC days from `since` to `until`, grouped `by` tenant, user, model and day."""
        return await _usage(self._open, tenant_id, user_id, model, since, until, by)

    def replay(
        self,
        id: str,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        until: int | None = None,
        speed: float | None = None,
        follow: bool = False,
    ) -> Replay:
        """The events of a turn or a stream, internal ones too. Await it for a list, or use `async for`."""
        if not isinstance(id, str):
            raise InvalidInputError(f"A replay takes an operation id or a stream id, not {type(id).__name__}.")
        return Replay(self._open.services.log, id, tenant_id, user_id, until, speed, follow)

    async def rebuild(self, *names: str, progress: Progress | None = None) -> Rebuilt:
        """Fold the log into new tables for these read models, or for all, and swap them in."""
        return await rebuild(self._open.read_models, names, progress)

    async def verify(self, *, progress: Progress | None = None) -> Report:
        """Check the log's rules, and compare each read model with a fresh fold."""
        return await verify(self._open.services.store, self._open.read_models, progress)

    async def projector_status(self) -> list[ProjectorStatus]:
        """How far behind the log each read model is, and why one has stopped."""
        return await self._open.read_models.status()

    async def query(self, name: str, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a SELECT on your own projector's tables, with `{name}` for a table and `?` for each parameter."""
        return await self._open.read_models.query(name, lambda sql: sql.rows(statement, parameters))

    async def _catch_up(self, name: str) -> None:
        """For a command, which would rather wait than fail on a read model that is far behind."""
        await self._open.read_models.catch_up(name)


async def _streams(runtime: Runtime, query: Callable[..., T], *arguments: Any, **filters: Any) -> T:
    return await runtime.read_models.query(StreamsProjector.name, lambda sql: query(sql, *arguments, **filters))


async def _usage(
    runtime: Runtime,
    tenant_id: str | None,
    user_id: str | None,
    model: str | None,
    since: date | None,
    until: date | None,
    by: Collection[str],
) -> list[UsageRow]:
    first, last = (moment and moment.date() for moment in (_moment("since", since), _moment("until", until)))
    groups = [by] if isinstance(by, str) else by
    return await runtime.read_models.query(
        UsageProjector.name,
        lambda sql: totals(sql, tenant_id=tenant_id, user_id=user_id, model=model, since=first, until=last, by=groups),
    )


def _moment(name: str, when: date | None) -> datetime | None:
    """In UTC, as which a naive time counts. A day as `until` is included."""
    if when is None:
        return None
    if isinstance(when, datetime):
        return when.astimezone(UTC) if when.tzinfo else when
    if isinstance(when, date):
        return datetime.combine(when, (datetime.max if name == "until" else datetime.min).time())
    raise InvalidInputError(f"{name} is a date or a datetime, not {type(when).__name__}.")


def _one(found: Sequence[T], complaint: str) -> T:
    if not found:
        raise NotFoundError(complaint)
    return found[0]
