"""The strategy that a turn or a run opens with. It is read from the log, so that a stream depends on no projector."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.filtering import CallerFilter, TurnFilter
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.strategy_shapes import step_shape
from turnlog.domain.events.turn import ExtensionEvent, UserMessageEvent
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.state import LOCAL_SITE, StrategyState
from turnlog.domain.strategy.views import present, snapshot_view

_SNAPSHOT = "graph_snapshot"
_SOURCES = ("tool_call_start", "tool_call_end", "extension")


async def strategy_header(gateway: Gateway, caller: Caller, opening: UserMessageEvent) -> dict[str, Any]:
    """For `message_start`. A turn with no site and no strategy tools gets only the id, with no read."""
    if opening.site_id is None and opening.domain != "strategy":
        return {"id": opening.stream_id}
    state = await gateway.use_cases.strategies.titled_state(opening.conversation_id)
    state = state.model_copy(update={"stream_id": opening.stream_id})
    header = {"id": opening.stream_id, "siteId": state.heading.site_id or opening.site_id or LOCAL_SITE}
    graph = await shown_graph(gateway, caller, opening.owner, state)
    if not isinstance(graph, Mapping):
        return header
    link = present(wdkStrategyId=state.wdk_strategy_id, wdkUrl=state.link and state.link.url)
    if link and (caller_filter := gateway.filter_for(caller)):
        link = await _payload(caller_filter, "strategy_link", {"graphId": state.stream_id, **link})
    return {
        **header,
        **present(title=graph.get("name"), **{key: graph.get(key) for key in ("name", "description", "recordType")}),
        **present(**{key: link.get(key) for key in ("wdkStrategyId", "wdkUrl")}),
        "isSaved": state.is_saved,
        "steps": [present(**step_shape(step)) for step in graph.get("steps") or ()],
        "rootStepId": graph.get("rootStepId"),
    }


async def shown_graph(gateway: Gateway, caller: Caller, owner: Owner, state: StrategyState) -> Any:
    """The graph as a `graph_snapshot` event would show it. None also if the caller was not shown the last real one."""
    snapshot, caller_filter = snapshot_view(state), gateway.filter_for(caller)
    if caller_filter is None:
        return snapshot
    has_content = state.steps or state.heading.name or state.heading.description
    if has_content and await _last_snapshot_was_hidden(gateway, caller_filter, owner, state.stream_id):
        return None
    shown = await _payload(caller_filter, _SNAPSHOT, {"graphId": state.stream_id, "graphSnapshot": snapshot})
    return shown.get("graphSnapshot")


async def _last_snapshot_was_hidden(
    gateway: Gateway, caller_filter: CallerFilter, owner: Owner, stream_id: str
) -> bool:
    turns, hidden = gateway.use_cases.turns, False
    if operation_id := await turns.last_with_extension(owner, stream_id, _SNAPSHOT):
        turn_filter = TurnFilter(caller_filter, turns.host_events)
        for recorded in await turns.events(owner, operation_id, types=_SOURCES):
            if not isinstance(recorded.event, ExtensionEvent):
                await turn_filter.feed(recorded)
            elif recorded.event.name == _SNAPSHOT:
                hidden = not await turn_filter.feed(recorded)
    return hidden


async def _payload(caller_filter: CallerFilter, name: str, payload: dict[str, Any]) -> dict[str, Any]:
    shown = await caller_filter.shown(ExtensionEvent(name=name, payload=payload))
    return shown.payload if shown and isinstance(shown.payload, dict) else {}
