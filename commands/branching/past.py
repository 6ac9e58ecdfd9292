"""Reading a conversation's past from the log, for fork and edit. No read model is involved. Every call blocks."""

from turnlog.commands.agent.hooks import BranchPoint
from turnlog.commands.ports.admin import Rows
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.batch import Batch
from turnlog.domain.conversation.branching import ShownEntries
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import reference
from turnlog.domain.owner import Owner

_ENTRY_TYPES = (events.TurnQueuedEvent.type, events.MessageRememberedEvent.type, events.MessagesAddedEvent.type)


def inherited(rows: Rows, conversation_id: str) -> ShownEntries:
    """What a conversation shows before any of its own events: nothing, unless it is a fork."""
    opening = rows.event_at(reference(conversation_id, 1))
    spans = opening.fork.shared if isinstance(opening, events.ConversationOpenedEvent) and opening.fork else ()
    ancestors = {key: _entries(rows, key) for key in {span.conversation_id for span in spans}}
    places = {entry: place for entries in ancestors.values() for place, entry in enumerate(entries)}
    runs = [
        (span.conversation_id, ancestors[span.conversation_id][places[span.first] : places[span.last] + 1])
        for span in spans
        if span.first in places and span.last in places
    ]
    return ShownEntries(conversation_id, runs)


def shown_by(rows: Rows, conversation: Conversation) -> ShownEntries:
    """As of the version that the conversation was loaded at, so that a commit on it proves this current too."""
    shown = inherited(rows, conversation.id)
    for recorded in rows.history(conversation.id, types=ShownEntries.TYPES):
        if recorded.originator_version <= conversation.version:
            shown.apply(recorded)
    return shown


def forks_of(rows: Rows, owner: Owner) -> dict[str, events.ForkPoint]:
    """Those that are not erased, by their conversation's id."""
    openings = rows.events_of(rows.select(*owner, Conversation.kind), [events.ConversationOpenedEvent.type])
    return {
        item.originator_id: item.event.fork
        for item in openings
        if isinstance(item.event, events.ConversationOpenedEvent) and item.event.fork
    }


def branch_point(rows: Rows, conversation_id: str, operation_id: str, *, after: bool) -> BranchPoint:
    """Where a turn ended, or else where it began to run, which for a queued one is later than where it was asked."""
    mark = next(rows.history(operation_id, types=("message_end",) if after else ("message_start", "message_end")), None)
    return BranchPoint(conversation_id, (mark and rows.position(operation_id, mark.originator_version)) or rows.head())


def _entries(rows: Rows, conversation_id: str) -> list[str]:
    """All that it ever had. An erased conversation has no events left, but the index has what forks kept."""
    if not rows.live([conversation_id]):
        turns = [key for key, identity in rows.turns_of(conversation_id).items() if not identity.is_erased]
        batches = sorted(
            rows.live(rows.belonging_to([conversation_id], Batch.kind)).items(), key=lambda it: it[1].began
        )
        # No span has both kinds, so only the order within each counts.
        return turns + [entry for key, row in batches for entry in events.batch_entries(key, row.version - 1)]
    shown = ShownEntries(conversation_id)
    for recorded in rows.history(conversation_id, types=_ENTRY_TYPES):
        shown.apply(recorded)
    return shown.ids
