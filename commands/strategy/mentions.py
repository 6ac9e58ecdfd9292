"""What a message points at: mentioned strategies and experiments, and selected steps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from turnlog.commands.agent.context import TurnContext
from turnlog.domain.errors import InvalidInputError, LimitError, ProjectionLagError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.events.turn import NoticeEvent
from turnlog.domain.options import Mention
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.errors import faults, quoted
from turnlog.domain.strategy.mention_text import selection_block
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections import mentions as read_model
from turnlog.projections.ports import ReadModels


class Mentions:
    def __init__(self, read_models: ReadModels, most: int) -> None:
        self._read_models, self._most = read_models, most

    async def build_context(self, owner: Owner, items: Iterable[Mention | Mapping[str, Any]] | None) -> str:
        try:
            mentions = [Mention.model_validate(item) for item in items or ()]
        except ValidationError as error:
            raise InvalidInputError(f"A mention is an object with a type and an id: {faults(error)}.") from None
        if len(mentions) > self._most:
            raise LimitError(f"There may be at most {self._most} mentions (the setting max_mentions).")
        return (await self._resolve(owner, mentions))[0]

    async def turn_context(self, context: TurnContext) -> Sequence[Event]:
        events: list[Event] = []
        if context.mentions:
            events += await self._mention_events(context)
        selection, text = parse_selected_nodes(context.message)
        # A provider refuses a blank message, so an empty selection with no text is passed on as it came.
        if selection or (selection is not None and text):
            block = selection_block(selection) if selection else None
            events.append(ContextAddedEvent(source="selection", user=block, message=text))
        return events

    async def _mention_events(self, context: TurnContext) -> list[Event]:
        try:
            text, unknown = await self._resolve(context.owner, context.mentions)
        except (ProjectionLagError, LimitError):
            message = "The mentions could not be looked up in time, so the model does not see them."
            return [NoticeEvent(code="mentions_unavailable", message=message)]
        events: list[Event] = [ContextAddedEvent(source="mentions", system=text)] if text else []
        for mention in unknown:
            name = f" ({quoted(mention.display_name)})" if mention.display_name else ""
            message = f"No {mention.type[:30]} {quoted(mention.id)}{name} was found, so the model does not see it."
            events.append(NoticeEvent(code="mention_unresolved", message=message))
        return events

    async def _resolve(self, owner: Owner, mentions: Sequence[Mention]) -> tuple[str, list[Mention]]:
        """The blocks in the order of the mentions, each once, and the mentions that have none."""
        wanted = {(mention.type, mention.id): mention for mention in mentions}
        if not wanted:
            return "", []
        ids = [mention.id for mention in mentions]
        blocks = await self._read_models.query("mentions", lambda sql: read_model.blocks(sql, owner, ids), asker=owner)
        text = "\n\n".join(blocks[key] for key in wanted if key in blocks)
        return text, [mention for key, mention in wanted.items() if key not in blocks]
