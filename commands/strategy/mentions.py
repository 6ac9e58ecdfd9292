"""What a message points at: mentioned strategies and experiments, and selected steps."""

from collections.abc import Sequence

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.strategy.titles import conversations_of
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.mention_text import renamed_block, selection_block
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections import mentions as read_model
from turnlog.projections.ports import ReadModels

MENTION_TYPES = ("strategy", "experiment")


async def mention_block(read_models: ReadModels, kind: str, context: TurnContext, entity_id: str) -> str | None:
    owner = context.owner
    blocks = await read_models.query("mentions", lambda sql: read_model.blocks(sql, owner, [entity_id]), asker=owner)
    block = blocks.get((kind, entity_id))
    title = await _title_for_name(read_models, owner, entity_id) if block and kind == "strategy" else None
    return renamed_block(block, title) if block and title else block


async def _title_for_name(read_models: ReadModels, owner: Owner, stream_id: str) -> str | None:
    """What the user knows an unnamed strategy as."""
    if not await read_models.query("mentions", lambda sql: read_model.lacks_name(sql, owner, stream_id), asker=owner):
        return None
    found = await conversations_of(read_models, owner, [stream_id])
    return found[0].title if found else None


async def selected_steps(context: TurnContext) -> Sequence[Event]:
    selection, text = parse_selected_nodes(context.message)
    # A provider refuses a blank message, so an empty selection with no text is passed on as it came.
    if selection or (selection is not None and text):
        block = selection_block(selection) if selection else None
        return [ContextAddedEvent(source="selection", user=block, message=text)]
    return ()
