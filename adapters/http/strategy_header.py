"""The strategy summary in `message_start`. It is read from the log, so that a stream depends on no projector."""

from typing import Any

from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.strategy.state import LOCAL_SITE


async def strategy_header(strategies: StrategyRepository, opening: UserMessageEvent) -> dict[str, Any]:
    """Summarize the current strategy. A turn with no site and no strategy tools gets only the id, with no read."""
    if opening.site_id is None and opening.domain != "strategy":
        return {"id": opening.stream_id}
    state = await strategies.titled_state(opening.conversation_id)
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
