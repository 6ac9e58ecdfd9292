"""The titles that unnamed strategies go by.

An untitled conversation is known by its first message, which a fork shares and an edit replaces. Only the `streams`
read model follows all that, so a strategy's own state does not hold such a title.
"""

import asyncio
from collections.abc import Sequence

from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.batches import batches
from turnlog.domain.errors import TurnlogError
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections.ports import ReadModels, Sql
from turnlog.projections.strategies.views import StrategySummary
from turnlog.projections.streams.conversations import conversations
from turnlog.projections.streams.projector import StreamsProjector
from turnlog.projections.streams.views import ConversationView

_TITLE_SECONDS = 3
_IDS_A_QUERY = 500


def goes_by_title(view: StrategySummary) -> bool:
    """An empty strategy keeps the protocol's placeholder."""
    return view.step_count > 0 and not view.is_named


async def conversations_of(read_models: ReadModels, owner: Owner, ids: Sequence[str]) -> list[ConversationView]:
    """None of them if they can't be had soon, since a strategy's steps matter more than its name."""

    def own_words(message: str) -> str:
        return parse_selected_nodes(message)[1]

    def read(sql: Sql) -> list[ConversationView]:
        tenant_id, user_id = owner
        return [
            view
            for batch in batches(ids, _IDS_A_QUERY)
            for view in conversations(sql, own_words, tenant_id=tenant_id, user_id=user_id, stream_ids=batch)
        ]

    try:
        async with asyncio.timeout(_TITLE_SECONDS):
            return await read_models.query(StreamsProjector.name, read, asker=owner) if ids else []
    except (TimeoutError, TurnlogError) as error:
        get_logger().warning("strategy_title_unavailable", error=describe(error))
        return []
