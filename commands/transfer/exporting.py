"""Which events an export holds, read in the log's order at one moment. Every call blocks."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import cast

from turnlog.commands.erasure.shared_turns import attachments_of
from turnlog.commands.ports.admin import Rows, StoredRow
from turnlog.commands.runtime.records import records_in
from turnlog.commands.transfer.export_checks import ExportCheck
from turnlog.domain.conversation.batch import Batch
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import holder_of, is_reference, parse_reference, reference
from turnlog.domain.events.conversation import ConversationOpenedEvent
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import MessageEndEvent, UserMessageEvent
from turnlog.domain.owner import check_name, check_whose

_END = 2**62


def exported_pages(
    rows: Rows,
    subject: str | None,
    tenant_id: str | None,
    user_id: str | None,
    background_kinds: Collection[str],
    check: ExportCheck,
) -> Iterator[list[StoredRow]]:
    """A wrong call is refused by this one, before any page is read or written. A damaged event raises at its page."""
    check_whose(tenant_id, user_id)
    if subject is not None:
        if check.salvage:
            raise InvalidInputError("Damage can hide what a conversation is made of. Salvage its user, with no id.")
        found = _find(rows, check_name("The id", subject), tenant_id, user_id)
        return check.events(rows.pages_of(_parts(rows, found, background_kinds, check)))
    hidden, foreign = check.index(tenant_id, user_id)
    pages = chain(rows.pages_owned_by(tenant_id, user_id), rows.pages_of([(hidden, None)]))
    return check.events([row for row in page if row.aggregate_id not in foreign] for page in pages)


def _find(rows: Rows, subject: str, tenant_id: str | None, user_id: str | None) -> str:
    """The turn or the conversation that an operation id or a stream id names."""
    row = rows.live([subject]).get(subject)
    if row and row.identity.kind in ("turn", "conversation") and row.identity.matches(tenant_id, user_id):
        return subject
    found = rows.select(tenant_id, user_id, "conversation", subject)
    if not found:
        raise NotFoundError(f"No turn or conversation {subject!r}.")
    if len(found) > 1:
        raise InvalidInputError(f"Several users have a conversation {subject!r}. Name the tenant and user.")
    return found[0]


def _parts(
    rows: Rows, subject: str, background_kinds: Collection[str], check: ExportCheck
) -> Iterator[tuple[Iterable[str], int | None]]:
    """A conversation, up to the end of a turn if one is named, and each ancestor as far as it is shared.

    Each is cut at a position of the log, so a fuller export can later be imported on top.
    """
    identity = rows.aggregates([subject])[subject].identity
    wanted = [(str(identity.conversation_id), _end_of(rows, subject) if identity.kind == "turn" else _END)]
    reached: dict[str, int] = {}
    while wanted:
        conversation_id, until = wanted.pop()
        if reached.get(conversation_id, 0) >= until:
            continue
        reached[conversation_id] = until
        check.conversation(conversation_id)
        parts = {key: row for key, row in rows.live(rows.belonging_to([conversation_id])).items() if row.began <= until}
        turns = [key for key, row in parts.items() if row.identity.kind == "turn"]
        yield parts, until
        # A job that a turn left ends after the turn. Without its end, the importing store would run it again.
        yield [key for key, row in parts.items() if row.identity.kind in background_kinds], None
        exported = {*turns}
        yield [key for key, turn_id in records_in(rows, [conversation_id]).items() if turn_id in exported], None
        yield attachments_of(rows, identity.owner, turns)[0], None
        wanted += _sources(rows, conversation_id, turns)


def _sources(rows: Rows, conversation_id: str, turns: list[str]) -> list[tuple[str, int]]:
    """The other conversations that these turns build on, and how far."""
    opening = rows.event_at(reference(conversation_id, 1))
    if isinstance(opening, ConversationOpenedEvent):
        return [(it.conversation_id, _end_of(rows, it.last)) for it in (opening.fork.shared if opening.fork else ())]
    # The conversation is erased, so only its turns' requests say what they need.
    requests = (cast(ModelRequestEvent, item.event) for item in rows.events_of(turns, [ModelRequestEvent.type]))
    others = rows.live({parse_reference(request.base)[0] for request in requests if request.base} - set(turns))
    return [(str(row.identity.conversation_id), _end_of(rows, key)) for key, row in others.items()]


def _end_of(rows: Rows, entry: str) -> int:
    """The position of a turn's `message_end`, or of a remembered message. An unfinished turn has no end yet."""
    if is_reference(entry):
        holder = rows.aggregates([holder_of(entry)]).get(holder_of(entry))
        if holder and holder.identity.kind == Batch.kind:  # Its conversation counts on all of it.
            entry = reference(holder_of(entry), holder.version)
        return rows.position(*parse_reference(entry)) or 0
    if isinstance(opening := rows.event_at(reference(entry, 1)), UserMessageEvent) and opening.root_id:
        entry = opening.root_id  # A parent that was cut off at its child's end would run on where it is imported.
    end = next(rows.history(entry, types=[MessageEndEvent.type]), None)
    return (end and rows.position(entry, end.originator_version)) or _END
