"""The events of earlier turns from which a model's history is folded. Every call blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from turnlog.commands.ports.admin import REQUEST, Rows, StoredRow
from turnlog.domain.content import ToolCallPart
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import ModelRequestEvent, ModelResponseEvent, Purpose
from turnlog.domain.events.turn import MessageEndEvent, ModelSelectedEvent
from turnlog.domain.turn.state import TRANSCRIPT_TYPES


def transcripts(rows: Rows, turn_ids: Iterable[str]) -> dict[str, list[Recorded]]:
    """By turn. A damaged request holds nothing that the history needs, so it fails no later turn."""

    def refuse_others(row: StoredRow, error: StoreError) -> None:
        if row.topic != REQUEST:
            raise error

    found = groupby(rows.readable(turn_ids, TRANSCRIPT_TYPES, refuse_others), lambda item: item.originator_id)
    return {turn_id: list(_with_stand_ins(list(events))) for turn_id, events in found}


def _with_stand_ins(events: list[Recorded]) -> Iterator[Recorded]:
    """A request says if its reply was an answer or a summary. An answer calls a tool, pauses or ends the turn."""
    replies = [item.event for item in events if isinstance(item.event, ModelResponseEvent)]
    completed = any(isinstance(item.event, MessageEndEvent) and item.event.status == "completed" for item in events)
    attempt, model = None, ""
    for item in events:
        if isinstance(event := item.event, ModelRequestEvent):
            attempt, model = event.attempt, event.model
        elif isinstance(event, ModelSelectedEvent):
            model = event.model
        elif isinstance(event, ModelResponseEvent) and event.attempt != attempt:
            goes_on = event.stop_reason == "pause_turn" or any(isinstance(part, ToolCallPart) for part in event.parts)
            purpose: Purpose = "answer" if goes_on or (completed and event is replies[-1]) else "summary"
            yield replace(item, event=ModelRequestEvent(attempt=event.attempt, digest="", model=model, purpose=purpose))
        yield item
