"""What `message_start` says of a conversation's strategy. It comes from the log, as a stream needs no projector."""

from typing import Any

from turnlog.commands.runtime.repository import Log
from turnlog.domain.events.conversation import ConversationRenamedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.strategy.state import LOCAL_SITE, StrategyState
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of


async def strategy_header(log: Log, opening: UserMessageEvent) -> dict[str, Any]:
    """As it stands now. A turn with neither a site nor the strategy tools costs no read, and gets only the id."""
    if opening.site_id is None and opening.domain != "strategy":
        return {"id": opening.stream_id}
    strategy = await log.load(Strategy, strategy_id_of(opening.conversation_id))
    state = strategy.state if strategy else StrategyState()
    for renamed in await log.call(log.store.read, opening.conversation_id, types=[ConversationRenamedEvent.type]):
        state = state.after(renamed.event)
    header = {
        "id": opening.stream_id,
        "name": state.name,
        "title": state.name,
        "description": state.heading.description,
        "siteId": state.heading.site_id or opening.site_id or LOCAL_SITE,
        "recordType": state.graph.record_type,
        "wdkStrategyId": state.wdk_strategy_id,
        "isSaved": state.is_saved,
        "wdkUrl": state.link and state.link.url,
    }
    return {name: value for name, value in header.items() if value is not None}
