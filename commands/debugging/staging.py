"""Puts a recorded turn's message and context into a scratch store, ready for a worker."""

from turnlog.commands.debugging.recording import Recording
from turnlog.commands.ports.admin import Rows, StoredRow
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.base import Event, Recorded, is_reference
from turnlog.domain.events.conversation import ContextCompactedEvent, MessageRememberedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.state import TRANSCRIPT_TYPES


async def stage(recording: Recording, scratch: EventStore, repository: Repository, app_name: str) -> None:
    """Every id stays the same, since callbacks may put them in a prompt."""
    copies, conversation = await recording.store.admin.read(lambda rows: _context(rows, recording.turn))
    await scratch.admin.write(lambda rows: rows.append(copies, leases=False))
    opening = recording.turn.opening.model_copy(update={"app": app_name})
    await repository.save(conversation, Turn.begin(recording.turn.id, opening, recording.turn.server_context))


def _context(source: Rows, turn: Turn) -> tuple[list[StoredRow], Conversation]:
    """The earlier turns and attachments, and a conversation in which this turn comes next."""
    opening, then = turn.opening, _conversation_at_start(source, turn)
    entries = then.entries_before(turn.id)
    earlier = source.read_many([entry for entry in entries if not is_reference(entry)], TRANSCRIPT_TYPES)
    copies = [recorded for events in earlier.values() for recorded in events]
    conversation = Conversation.open(then.id, opening.owner, opening.stream_id, site_id=then.site_id)
    if (
        then.summary
        and not opening.parent_id
        and isinstance(summary := _event_at(source, then.summary), ContextCompactedEvent)
    ):
        conversation.compact(summary.summary, None)
    for entry in entries:
        if entry in earlier:
            conversation.enqueue(entry)
            conversation.finish(entry)
        elif is_reference(entry) and isinstance(message := _event_at(source, entry), MessageRememberedEvent):
            conversation.emit(message)
    # What a conversation knows of its model comes from a finished turn, which need not be in its history.
    conversation.enqueue("earlier", detached=True)
    conversation.finish("earlier", model=then.model, model_origin=then.model_origin, context_limit=then.context_limit)
    conversation.enqueue(turn.id, detached=opening.detached)
    return [*_attachments(source, opening, copies), *map(source.encode, copies)], conversation


def _conversation_at_start(source: Rows, turn: Turn) -> Conversation:
    """As it stood when the turn came to the head of its queue."""
    conversation = Conversation(turn.opening.conversation_id)
    for recorded in source.history(conversation.id):
        conversation.apply(recorded)
        if conversation.is_current(turn.id):
            return conversation
    raise NotFoundError(f"The conversation of turn {turn.id} is erased or missing, and with it the context.")


def _attachments(source: Rows, opening: UserMessageEvent, earlier: list[Recorded]) -> list[StoredRow]:
    messages = [opening, *(item.event for item in earlier if isinstance(item.event, UserMessageEvent))]
    ids = {part.attachment_id for message in messages for part in message.attachments}
    return [row for attachment_id in sorted(ids) for row in source.stored(attachment_id, 1, 1)]


def _event_at(source: Rows, reference: str) -> Event:
    if event := source.event_at(reference):
        return event
    raise NotFoundError(f"The turn's context needs the event {reference}, which is missing.")
