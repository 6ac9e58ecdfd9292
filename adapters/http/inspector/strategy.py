"""The strategy's graph as of one of a turn's events."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Query

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.commands.agent.hooks import BranchPoint
from turnlog.commands.ports.admin import Rows
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.base import Recorded, reference
from turnlog.domain.events.conversation import ConversationOpenedEvent
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.strategy.strategy import strategy_id_of
from turnlog.domain.strategy.views import snapshot_view

Graph = dict[str, Any]


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/turns/{operation_id}/strategy")
    async def turn_strategy(
        operation_id: str,
        caller: CurrentCaller,
        version: Annotated[int | None, Query(ge=1, lt=2**53)] = None,
        stream: Annotated[str | None, Query(max_length=1_000)] = None,
    ) -> Graph:
        """`stream` is the conversation that shows the turn. `orphaned` says that the one which ran it is deleted."""
        strategies, owner = gateway.use_cases.strategies, await gateway.owner_for(caller, operation_id)
        conversation_id, position = await strategies.event_position(owner, operation_id, version)
        admin = strategies.store.admin
        if await admin.read(lambda rows: rows.live([conversation_id])):
            then = await strategies.as_of(BranchPoint(conversation_id, position))
            return snapshot_view(then.state if then else StrategyState())
        found = await admin.read(
            lambda rows: _what_is_left(rows, owner, conversation_id, operation_id, version, stream)
        )
        return {**(found or snapshot_view(StrategyState())), "orphaned": True}


def _what_is_left(
    rows: Rows, owner: Owner, conversation_id: str, operation_id: str, version: int | None, stream: str | None
) -> Graph | None:
    """The strategy went with its conversation. The turns that a fork keeps have snapshots, and the fork has a copy."""
    own = _snapshots(rows.history(operation_id, types=[ExtensionEvent.type]))
    if so_far := [graph for at, graph in own.items() if version is None or at <= version]:
        return so_far[-1]
    if not own and stream and (copy := _copy_made_at(rows, owner, stream, operation_id)):
        return copy
    turns = list(rows.turns_of(conversation_id))
    for earlier in reversed(turns[: turns.index(operation_id)]):
        if found := _snapshots(rows.history(earlier, types=[ExtensionEvent.type])):
            return found[max(found)]
    return None


def _snapshots(events: Iterable[Recorded]) -> dict[int, Graph]:
    """By version. Any tool may emit an event of this name, so its shape is checked."""
    found = {}
    for recorded in events:
        match recorded.event:
            case ExtensionEvent(name="graph_snapshot", payload={"graphSnapshot": {"steps": list()} as graph}):
                found[recorded.originator_version] = {"edges": [], **graph}
    return found


def _copy_made_at(rows: Rows, owner: Owner, stream: str, operation_id: str) -> Graph | None:
    """The graph that this conversation began with, if it was forked at the end of that turn."""
    fork_id = rows.find(Conversation.kind, owner, stream)
    opened = rows.event_at(reference(fork_id, 1)) if fork_id else None
    point = opened.fork if isinstance(opened, ConversationOpenedEvent) else None
    if not (fork_id and point and point.inclusive and point.operation_id == operation_id):
        return None
    copy = rows.event_at(reference(strategy_id_of(fork_id), 1))
    return snapshot_view(StrategyState().after(copy)) if copy else None
