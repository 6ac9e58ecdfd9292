"""Erasing some of a user's conversations, while keeping the turns and attachments that their others need."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import cast

from turnlog.commands.agent.request_log import attachments_in, follow_chain
from turnlog.commands.branching.past import forks_of
from turnlog.commands.erasure.wipe import Wiper
from turnlog.commands.ports.admin import AggregateRow, Rows
from turnlog.domain import request_patch
from turnlog.domain.events.base import parse_reference
from turnlog.domain.events.conversation import ForkPoint
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Owner


def erase_conversations(rows: Rows, owner: Owner, conversation_ids: Collection[str], wiper: Wiper) -> None:
    """Turns that earlier erasures kept for a fork go too, once no fork shows them."""
    forks = [point for key, point in forks_of(rows, owner).items() if key not in conversation_ids]
    doomed = rows.live([*rows.belonging_to(conversation_ids), *rows.orphans(*owner)])
    turns = {key: row for key, row in doomed.items() if row.identity.kind == "turn"}
    kept = _shown(rows, forks, turns)
    lost = turns.keys() - kept
    if lost:
        _detach_requests(rows, kept, lost)
    attachments = attachments_of(rows, lost)
    wiper.wipe(rows, doomed.keys() - kept)
    erase_unused(rows, owner, attachments, wiper)
    wiper.kept.update(key for key in kept if turns[key].identity.conversation_id in conversation_ids)


def erase_unused(rows: Rows, owner: Owner, attachment_ids: set[str], wiper: Wiper) -> None:
    """A file is stored once for its owner, so another of their turns may hold it too."""
    if unused := {key for key, row in rows.live(attachment_ids).items() if row.identity.owner == owner}:
        wiper.wipe(rows, unused - attachments_of(rows, rows.select(*owner, "turn")))


def attachments_of(rows: Rows, turn_ids: Iterable[str]) -> set[str]:
    """Those that came with these turns' messages, or that their logged requests refer to."""
    found: set[str] = set()
    for recorded in rows.intact_events(turn_ids, [UserMessageEvent.type, ModelRequestEvent.type]):
        if isinstance(event := recorded.event, UserMessageEvent):
            found.update(part.attachment_id for part in event.attachments)
        elif isinstance(event, ModelRequestEvent):
            found.update(attachments_in(event.patch))
    return found


def _shown(rows: Rows, forks: Iterable[ForkPoint], turns: dict[str, AggregateRow]) -> set[str]:
    ranges: defaultdict[str | None, set[tuple[int, int]]] = defaultdict(set)
    for span in (span for point in forks for span in point.shared):
        if span.first in turns and span.last in turns:
            ranges[span.conversation_id].add((turns[span.first].began, turns[span.last].began))
    within = [
        key
        for key, turn in turns.items()
        if any(first <= turn.began <= last for first, last in ranges[turn.identity.conversation_id])
    ]
    openings = rows.intact_events(within, [UserMessageEvent.type])
    return set(within) - {item.originator_id for item in openings if cast(UserMessageEvent, item.event).detached}


def _detach_requests(rows: Rows, kept: Collection[str], lost: Collection[str]) -> None:
    """A request that was logged as a patch on one of a lost turn, such as an edited one, is now logged whole."""
    for recorded in rows.intact_events(kept, [ModelRequestEvent.type]):
        event = cast(ModelRequestEvent, recorded.event)
        # A chain that is already broken must not stand in the way of an erasure.
        if event.base and parse_reference(event.base)[0] in lost and (whole := follow_chain(rows, recorded.reference)):
            event = event.model_copy(update={"base": None, "patch": request_patch.diff({}, whole.body)[0]})
            rows.overwrite([replace(recorded, event=event)])
