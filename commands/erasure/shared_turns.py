"""Erasing some of a user's conversations, while keeping the turns, messages and files that their others need."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import cast

from turnlog.commands.agent.request_log import attachments_in, follow_chain
from turnlog.commands.erasure.wipe import Wiper
from turnlog.commands.ports.admin import AggregateRow, Rows
from turnlog.commands.runtime.records import subjects_of
from turnlog.domain import request_patch
from turnlog.domain.conversation.batch import Batch
from turnlog.domain.events.base import holder_of, parse_reference
from turnlog.domain.events.conversation import ConversationOpenedEvent, ForkPoint
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Owner
from turnlog.domain.record import Record

_NAME_FILES = (UserMessageEvent.type, ModelRequestEvent.type)


def erase_conversations(rows: Rows, owner: Owner, conversation_ids: Collection[str], wiper: Wiper) -> None:
    """Turns that earlier erasures kept for a fork go too, once no fork shows them. A turn's records go when it does."""
    doomed = rows.live([*rows.belonging_to(conversation_ids), *rows.orphans(*owner), *rows.orphans(*owner, Batch.kind)])
    turns = {key: row for key, row in doomed.items() if row.identity.kind == "turn"}
    batches = {key: row for key, row in doomed.items() if row.identity.kind == Batch.kind}
    forks = _forks(rows, owner, conversation_ids, turns | batches, wiper)
    kept = _with_children(rows, _shown(rows, forks, turns), turns)
    if lost := turns.keys() - kept:
        _detach_requests(rows, kept, lost)
    attachments, unknown = attachments_of(rows, owner, lost, [UserMessageEvent.type])
    attachments |= attachments_of(rows, owner, lost, [ModelRequestEvent.type])[0]
    if unknown:  # A damaged message may have held any of the owner's files.
        attachments = set(rows.select(*owner, "attachment"))
    records = subjects_of(rows, [*rows.belonging_to(conversation_ids, Record.kind), *rows.orphans(*owner, Record.kind)])
    kept_records = {key for key, turn_id in records.items() if turn_id in kept}
    wiper.wipe(rows, {*doomed, *records} - kept - kept_records - _shown(rows, forks, batches))
    erase_unused(rows, owner, attachments, wiper)
    wiper.kept.update(key for key in kept if turns[key].identity.conversation_id in conversation_ids)


def erase_unused(rows: Rows, owner: Owner, attachment_ids: set[str], wiper: Wiper) -> None:
    """A file is stored once for its owner, so another of their turns may hold it too."""
    if not attachment_ids:
        return
    used, unknown = attachments_of(rows, owner, rows.select(*owner, "turn"), [UserMessageEvent.type])
    # A turn that a fork kept can have sent the model a file whose own message is erased. And if a turn's message is
    # damaged, its requests tell its files.
    sent, unknown = attachments_of(rows, owner, {*rows.orphans(*owner), *unknown})
    if not (unused := rows.live(attachment_ids - used - sent)):
        return
    if unknown:
        wiper.pending.append(
            f"Attached files were kept, since the damaged turn {min(unknown)} may share them. "
            "Erase that turn's conversation too."
        )
    else:
        wiper.wipe(rows, unused)


def attachments_of(
    rows: Rows, owner: Owner, turn_ids: Collection[str], types: Collection[str] = _NAME_FILES
) -> tuple[set[str], set[str]]:
    """The owner's files that came with these turns' messages, or that their logged requests refer to.

    Then the turns that have no readable event of these types, and whose files are therefore unknown.
    """
    named: set[str] = set()
    unknown = set(turn_ids)
    for recorded in rows.readable(turn_ids, types):
        unknown.discard(recorded.originator_id)
        if isinstance(event := recorded.event, UserMessageEvent):
            named.update(part.attachment_id for part in event.attachments)
        elif isinstance(event, ModelRequestEvent):
            named.update(attachments_in(event.patch))
    # A request also holds what users and models wrote, which can name any aggregate.
    return {key for key, row in rows.live(named).items() if row.identity[:3] == ("attachment", *owner)}, unknown


def _forks(
    rows: Rows, owner: Owner, conversation_ids: Collection[str], turns: dict[str, AggregateRow], wiper: Wiper
) -> list[ForkPoint]:
    """Those among the owner's other conversations. One whose opening can't be read keeps no turn."""
    others = set(rows.select(*owner, "conversation")).difference(conversation_ids)
    openings = {item.originator_id: item.event for item in rows.readable(others, [ConversationOpenedEvent.type])}
    for key, row in rows.live(others - openings.keys()).items():
        if any(turn.began < row.began for turn in turns.values()):
            wiper.damage.append(f"The first event of {key} can't be read. If it was a fork, it lost its shared turns.")
    return [event.fork for event in openings.values() if isinstance(event, ConversationOpenedEvent) and event.fork]


def _shown(rows: Rows, forks: Iterable[ForkPoint], turns: dict[str, AggregateRow]) -> set[str]:
    """Those of the turns, or of the batches, that these forks show."""
    ranges: defaultdict[str | None, set[tuple[int, int]]] = defaultdict(set)
    for span in (span for point in forks for span in point.shared):
        if (start := turns.get(holder_of(span.first))) and (end := turns.get(holder_of(span.last))):
            ranges[span.conversation_id].add((start.began, end.began))
    within = [
        key
        for key, turn in turns.items()
        if any(first <= turn.began <= last for first, last in ranges[turn.identity.conversation_id])
    ]
    openings = rows.readable(within, [UserMessageEvent.type])
    return set(within) - {item.originator_id for item in openings if cast(UserMessageEvent, item.event).detached}


def _with_children(rows: Rows, shown: set[str], turns: Collection[str]) -> set[str]:
    openings = rows.readable({*turns} - shown if shown else (), [UserMessageEvent.type])
    return shown | {item.originator_id for item in openings if cast(UserMessageEvent, item.event).root_id in shown}


def _detach_requests(rows: Rows, kept: Collection[str], lost: Collection[str]) -> None:
    """A request that was logged as a patch on one of a lost turn, such as an edited one, is now logged whole."""
    for recorded in rows.readable(kept, [ModelRequestEvent.type]):
        event = cast(ModelRequestEvent, recorded.event)
        # A chain that is already broken must not stand in the way of an erasure.
        is_on_lost = event.base and parse_reference(event.base)[0] in lost
        if is_on_lost and (whole := follow_chain(rows, recorded.reference, request_patch.as_sent)):
            event = event.model_copy(update={"base": None, "patch": request_patch.diff({}, whole.body)[0]})
            rows.overwrite([replace(recorded, event=event)])
