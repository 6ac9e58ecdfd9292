"""Puts a recorded turn's message and context into a scratch store, ready for a worker."""

from turnlog.commands.debugging.recording import Recording
from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.repository import stamped
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.base import Event, Recorded, parse_reference
from turnlog.domain.events.conversation import ContextCompactedEvent, MessageRememberedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Owner
from turnlog.domain.turn.aggregate import TRANSCRIPT_TYPES, Turn


def stage(recording: Recording, scratch: Store, app_name: str) -> None:
    """Every id stays the same, since callbacks may put them in a prompt. This blocks."""
    source, opening, then = recording.store, recording.turn.opening, recording.conversation_at_start()
    entries = then.entries_before(recording.turn.id)
    earlier = source.read_many([entry for entry in entries if "@" not in entry], TRANSCRIPT_TYPES)
    copies = [recorded for events in earlier.values() for recorded in events]
    with scratch.writing(durable=False) as sql:
        rows = [source.encode(recorded) for recorded in (*_attachments(source, opening, copies), *copies)]
        scratch.append_rows(sql, rows, leases=False)

    owner = Owner(opening.tenant_id, opening.user_id)
    conversation = Conversation.open(then.id, owner, opening.stream_id, site_id=then.site_id)
    if then.summary and isinstance(summary := _event_at(source, then.summary), ContextCompactedEvent):
        conversation.compact(summary.summary, None)
    for entry in entries:
        if entry in earlier:
            conversation.enqueue(entry)
            conversation.finish(entry)
        elif "@" in entry and isinstance(message := _event_at(source, entry), MessageRememberedEvent):
            conversation.remember(message.role, message.content)
    # What a conversation knows of its model comes from a finished turn, which need not be in its history.
    conversation.enqueue("earlier", detached=True)
    conversation.finish("earlier", model=then.model, context_limit=then.context_limit)
    conversation.enqueue(recording.turn.id)
    turn = Turn.begin(recording.turn.id, opening.model_copy(update={"app": app_name}), now())
    scratch.append(stamped([conversation, turn]))


def _attachments(source: Store, opening: UserMessageEvent, earlier: list[Recorded]) -> list[Recorded]:
    messages = [opening, *(item.event for item in earlier if isinstance(item.event, UserMessageEvent))]
    ids = {part.attachment_id for message in messages for part in message.attachments}
    return [recorded for attachment_id in sorted(ids) for recorded in source.read(attachment_id, until=1)]


def _event_at(source: Store, reference: str) -> Event:
    aggregate_id, version = parse_reference(reference)
    for recorded in source.read(aggregate_id, after=version - 1, until=version):
        return recorded.event
    raise NotFoundError(f"The turn's context needs the event {reference}, which is missing.")
