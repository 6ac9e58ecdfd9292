"""The titles that unnamed strategies go by.

An untitled conversation is known by its first message, which a fork shares and an edit replaces. Only the `streams`
read model follows all that, so a strategy's own state does not hold such a title.
"""

from collections.abc import Sequence

from turnlog.domain.owner import Owner
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections.ports import ReadModels, Sql
from turnlog.projections.strategies.views import StrategySummary
from turnlog.projections.streams.conversations import conversations
from turnlog.projections.streams.projector import StreamsProjector
from turnlog.projections.streams.views import ConversationView


def goes_by_title(view: StrategySummary) -> bool:
    """An empty strategy keeps the protocol's placeholder."""
    return view.step_count > 0 and not view.is_named


async def conversations_of(read_models: ReadModels, owner: Owner, ids: Sequence[str]) -> list[ConversationView]:
    def own_words(message: str) -> str:
        return parse_selected_nodes(message)[1]

    def read(sql: Sql) -> list[ConversationView]:
        tenant_id, user_id = owner
        return [
            view
            for stream_id in ids
            for view in conversations(sql, own_words, tenant_id=tenant_id, user_id=user_id, stream_id=stream_id)
        ]

    return await read_models.query(StreamsProjector.name, read, asker=owner) if ids else []
