"""What a message points at: mentioned strategies and experiments, and selected steps."""

from collections.abc import Sequence

from turnlog.commands.agent.context import TurnContext
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.strategy.mention_text import selection_block
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections import mentions as read_model
from turnlog.projections.ports import ReadModels

MENTION_TYPES = ("strategy", "experiment")


async def mention_block(read_models: ReadModels, kind: str, context: TurnContext, entity_id: str) -> str | None:
    owner = context.owner
    blocks = await read_models.query("mentions", lambda sql: read_model.blocks(sql, owner, [entity_id]), asker=owner)
    return blocks.get((kind, entity_id))


async def selected_steps(context: TurnContext) -> Sequence[Event]:
    selection, text = parse_selected_nodes(context.message)
    # A provider refuses a blank message, so an empty selection with no text is passed on as it came.
    if selection or (selection is not None and text):
        block = selection_block(selection) if selection else None
        return [ContextAddedEvent(source="selection", user=block, message=text)]
    return ()
