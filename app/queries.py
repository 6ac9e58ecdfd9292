"""The built-in read models' queries, as `Turnlog` and `Client` share them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, TypeVar

from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.owner import Owner
from turnlog.projections.ports import ReadModels
from turnlog.projections.streams import conversations, operations
from turnlog.projections.streams.projector import StreamsProjector
from turnlog.projections.streams.views import ApprovalView, ConversationView, MessageView, OperationView
from turnlog.projections.usage import UsageProjector, UsageRow, totals

T = TypeVar("T")


@dataclass(frozen=True)
class Queries:
    """Each first brings its read model up to the end of the log. A filter of None matches anything."""

    read_models: ReadModels
    own_words: Callable[[str], str]
    """A message without what a front end added to it."""

    async def conversations(self, tenant_id: str | None, user_id: str | None, **filters: Any) -> list[ConversationView]:
        return await self._streams(tenant_id, user_id, conversations.conversations, self.own_words, **filters)

    async def conversation(self, owner: Owner, stream_id: str) -> ConversationView:
        return _one(await self.conversations(*owner, stream_id=stream_id or ""), f"No conversation {stream_id!r}.")

    async def messages(self, owner: Owner, stream_id: str, limit: int | None, before: int | None) -> list[MessageView]:
        read = partial(conversations.messages, owner=owner, stream_id=stream_id, limit=limit, before=before)
        return await self.read_models.query(StreamsProjector.name, read, asker=owner)

    async def operations(self, tenant_id: str | None, user_id: str | None, **filters: Any) -> list[OperationView]:
        filters |= {name: _moment(name, filters.get(name)) for name in ("since", "until")}
        return await self._streams(tenant_id, user_id, operations.operations, self.own_words, **filters)

    async def operation(self, tenant_id: str | None, user_id: str | None, operation_id: str) -> OperationView:
        return _one(
            await self.operations(tenant_id, user_id, operation_id=operation_id or ""), f"No turn {operation_id!r}."
        )

    async def approvals(self, tenant_id: str | None, user_id: str | None) -> list[ApprovalView]:
        return await self._streams(tenant_id, user_id, operations.approvals, datetime.now(UTC))

    async def usage(
        self, tenant_id: str | None, user_id: str | None, by: Collection[str], **filters: Any
    ) -> list[UsageRow]:
        filters |= {name: (moment := _moment(name, filters[name])) and moment.date() for name in ("since", "until")}
        read = partial(totals, tenant_id=tenant_id, user_id=user_id, by=[by] if isinstance(by, str) else by, **filters)
        return await self.read_models.query(UsageProjector.name, read, asker=(tenant_id, user_id))

    async def _streams(
        self, tenant_id: str | None, user_id: str | None, query: Callable[..., T], *arguments: Any, **filters: Any
    ) -> T:
        return await self.read_models.query(
            StreamsProjector.name,
            lambda sql: query(sql, *arguments, tenant_id=tenant_id, user_id=user_id, **filters),
            asker=(tenant_id, user_id),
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
