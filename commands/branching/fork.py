"""A new conversation that shares another's history up to a turn."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from turnlog.adapters.store.admin import Rows
from turnlog.commands.follow_turn import opening_of
from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.repository import stamped
from turnlog.commands.services import Services
from turnlog.commands.strategy.feature import fork_strategy
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.branching import fold_to_turn
from turnlog.domain.errors import ConflictError, NotFoundError, VersionConflictError
from turnlog.domain.events.base import Recorded, parse_reference
from turnlog.domain.events.conversation import ContextCompactedEvent, ForkPoint, Span
from turnlog.domain.events.turn import MessageEndEvent
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.strategy.strategy import strategy_id_of
from turnlog.projections.ports import ReadModels, Sql
from turnlog.projections.streams.history import inherited_entries, shared_history
from turnlog.projections.streams.projector import StreamsProjector

_PAGE = 1_000


class _Origin(NamedTuple):
    parent: Conversation
    """With the context that it had at the turn."""
    shared: tuple[Span, ...]
    position: int
    """Where in the log to take the parent's strategy."""


async def fork(
    services: Services,
    read_models: ReadModels,
    owner: Owner,
    operation_id: str,
    stream_id: str | None = None,
    *,
    inclusive: bool = True,
) -> str:
    """Give the fork's stream id. Unless `inclusive`, it has only what came before the turn."""
    stream_id = str(uuid.uuid4()) if stream_id is None else check_name("new_stream_id", stream_id)
    opening = await opening_of(services, owner, operation_id)
    if opening.detached:
        raise ConflictError(f"Turn {operation_id} is a detached one, and so has no place in a conversation.")
    if await services.log.call(is_live, services.store, opening.conversation_id):
        origin = await _in_its_conversation(services, read_models, opening.conversation_id, operation_id, inclusive)
    else:
        origin = await _in_a_fork(services, read_models, owner, operation_id, inclusive)
    parent, base = origin.parent, origin.parent.request_base
    point = ForkPoint(
        conversation_id=parent.id,
        operation_id=operation_id,
        inclusive=inclusive,
        shared=origin.shared,
        entries=tuple(parent.entries),
        # Only a shared turn is sure to outlive the parent.
        request_base=base if base and parse_reference(base)[0] in parent.entries else None,
        model=parent.model,
    )
    conversation = Conversation.open(new_id("cv"), owner, stream_id, site_id=parent.site_id, fork=point)
    if summary := await services.history.summary(parent.summary):
        conversation.compact(summary, None)  # A copy, since the parent's is erased with the parent.
    strategy = await fork_strategy(services.log, parent.id, origin.position, conversation)
    try:
        await services.log.call(_commit, services.store, point, stamped([conversation, *strategy]))
    except VersionConflictError:
        raise ConflictError(f"There is already a conversation {stream_id!r}. A fork needs a new stream id.") from None
    return stream_id


def is_live(store: Store, conversation_id: str) -> bool:
    identity = store.identity(conversation_id)
    return identity is not None and identity.user_id != ""


def position_of(store: Store, operation_id: str, *, after: bool) -> int:
    """Where a turn ended, or else where it began to run, which for a queued one is later than where it was asked."""
    marks = store.read(operation_id, types=("message_end",) if after else ("message_start", "message_end"), limit=1)
    return (store.position(operation_id, marks[0].originator_version) if marks else None) or store.head()


async def _in_its_conversation(
    services: Services, read_models: ReadModels, conversation_id: str, operation_id: str, inclusive: bool
) -> _Origin:
    store = services.store
    shared = await read_models.query(
        StreamsProjector.name, lambda sql: shared_history(sql, conversation_id, operation_id, inclusive=inclusive)
    )

    def read() -> _Origin:
        parent = Conversation.blank(conversation_id)
        snapshot = store.load_snapshot(conversation_id)
        if snapshot and (store.position(conversation_id, snapshot[0]) or 0) < (store.position(operation_id, 1) or 0):
            with contextlib.suppress(KeyError, ValueError, TypeError):  # Of another release.
                parent = Conversation.from_snapshot(conversation_id, *snapshot)
        fold_to_turn(parent, _events(store, conversation_id, parent.version), operation_id, inclusive=inclusive)
        return _Origin(parent, shared, position_of(store, operation_id, after=inclusive))

    return await services.log.call(read)


async def _in_a_fork(
    services: Services, read_models: ReadModels, owner: Owner, operation_id: str, inclusive: bool
) -> _Origin:
    """The turn's own conversation is erased, and a fork has kept the turn."""
    store = services.store

    def forks() -> dict[str, ForkPoint]:
        with store.reading() as sql:
            return Rows(store, sql).forks_of(owner)

    points = await services.log.call(forks)
    # One that was made at this turn has the strategy of that time.
    holders = sorted(points, key=lambda key: points[key].operation_id != operation_id)

    def find(sql: Sql) -> tuple[str, list[str], tuple[Span, ...]]:
        for holder in holders:
            if operation_id in (shown := inherited_entries(sql, holder)):
                shared = shared_history(sql, holder, operation_id, inclusive=inclusive)
                return holder, shown[: shown.index(operation_id) + inclusive], shared
        raise NotFoundError(f"No turn {operation_id!r}.")

    holder, shown, shared = await read_models.query(StreamsProjector.name, find)

    def read() -> _Origin:
        parent = Conversation.blank(holder)
        for recorded in store.read(holder, until=2):
            if recorded.originator_version == 1 or isinstance(recorded.event, ContextCompactedEvent):
                parent.apply(recorded)
        if operation_id in parent.entries:
            del parent.entries[parent.entries.index(operation_id) + inclusive :]
        else:
            ends = store.read_many(shown, (MessageEndEvent.type,))
            failed = {key for key, found in ends.items() if getattr(found[0].event, "status", None) == "failed"}
            parent.entries, parent.summary = [entry for entry in shown if entry not in failed], None
        same_place = (points[holder].operation_id, points[holder].inclusive) == (operation_id, inclusive)
        return _Origin(parent, shared, (store.position(strategy_id_of(holder), 1) or 0) if same_place else 0)

    return await services.log.call(read)


def _events(store: Store, aggregate_id: str, after: int) -> Iterator[Recorded]:
    while page := store.read(aggregate_id, after=after, limit=_PAGE):
        yield from page
        after = page[-1].originator_version


def _commit(store: Store, point: ForkPoint, events: list[Recorded]) -> None:
    """Under the log's lock, so that an erasure either sees this fork or is seen by it."""
    with store.writing() as sql:
        store.lock_log(sql)
        if not Rows(store, sql).live([point.conversation_id]):
            raise NotFoundError(f"Turn {point.operation_id} has been erased.")
        store.append_rows(sql, [store.encode(recorded) for recorded in events])
