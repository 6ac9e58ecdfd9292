"""How memory takes part in a turn."""

import asyncio
from collections.abc import Sequence
from datetime import UTC

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.memory.service import MemoryService
from turnlog.commands.runtime.clock import new_id, now
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.runtime.turn_runner import Effects
from turnlog.commands.time_zones import find_zone
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Event, to_datetime
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.events.turn import NoticeEvent, Status
from turnlog.domain.memory.change import MemoryChange
from turnlog.domain.memory.events import ActivationEvent, ConsolidationScheduledEvent, MemoryExtractedEvent
from turnlog.domain.memory.extraction import ExtractionFilter
from turnlog.domain.memory.prompt import MEMORY_PROMPT, within_budget
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.domain.turn.aggregate import Turn
from turnlog.projections.memory.search import recall_for_turn

_TOKENS_AN_ENTRY = 60
"""About; it only sets how many entries are looked up for a budget."""
_FEWEST_ENTRIES, _MOST_ENTRIES = 6, 50


class TurnMemory:
    def __init__(self, service: MemoryService, recall_tokens: int, max_extraction_bytes: int) -> None:
        self._service = service
        self._recall_tokens = recall_tokens
        self._max_extraction_bytes = max_extraction_bytes

    def install(self, hooks: Hooks) -> None:
        consolidator = self._service.consolidator
        hooks.instructions.append(lambda ctx: "" if ctx.detached else MEMORY_PROMPT)
        hooks.filters.append(lambda ctx: None if ctx.detached else ExtractionFilter(self._max_extraction_bytes))
        hooks.reviews.append(self._service.review)
        hooks.context.append(self._recall)
        hooks.on_finish.append(self._schedule)
        hooks.rerun_compares.append(MemoryExtractedEvent.type)
        hooks.on_commit.append(consolidator.notice)
        hooks.background.append(consolidator.run)
        hooks.on_close.append(consolidator.aclose)

    async def _recall(self, ctx: TurnContext) -> Sequence[Event]:
        if ctx.detached or ctx.options.disable_rag:
            return ()
        budget = self._recall_tokens
        if ctx.options.context_size:
            budget = min(budget, ctx.options.context_size // 8)
        limit = min(max(budget // _TOKENS_AN_ENTRY, _FEWEST_ENTRIES), _MOST_ENTRIES)
        _, message = parse_selected_nodes(ctx.trigger or ctx.message)  # A front end wrote the selection, not the user.
        try:
            hits = await self._service.read(
                ctx.owner,
                lambda graph: recall_for_turn(graph, message, ctx.conversation_id, limit, self._service.near),
            )
        except TurnlogError as error:
            get_logger().warning("recall_skipped", code=error.code)
            return [NoticeEvent(code="memory_unavailable", message="Memory can't be read now, so none was recalled.")]
        zone = await asyncio.to_thread(find_zone, ctx.options.time_zone) if ctx.options.time_zone else None
        shown, block = within_budget(hits, to_datetime(now()).astimezone(zone or UTC), budget)
        activations = [
            ActivationEvent(
                node_id=hit.id,
                node_label=hit.label,
                score=hit.score,
                layer=hit.layer,
                source_node_id=hit.source_id,
                reason=hit.reason,
            )
            for hit in shown
        ]
        return [*activations, ContextAddedEvent(source="memory", user=block)] if shown else []

    async def _schedule(self, turn: Turn, status: Status) -> Effects:
        # A turn that was refused or stopped before the model had said anything whole teaches nothing.
        if turn.opening.detached or (status != "completed" and not turn.replies):
            return Effects()
        job = MemoryChange.schedule(new_id("mem", 32), turn.opening.owner, turn.opening.conversation_id, turn.id)
        return Effects([ConsolidationScheduledEvent()], [job])
