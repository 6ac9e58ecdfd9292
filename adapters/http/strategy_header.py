"""What `message_start` says of a conversation's strategy."""

from typing import Any

from turnlog.commands.log import Log
from turnlog.domain.events.turn import UserMessageEvent


async def strategy_header(log: Log, opening: UserMessageEvent) -> dict[str, Any]:
    return {"id": opening.stream_id}
