"""Erasing some of a user's conversations, while sparing the turns and attachments that their others need."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from turnlog.adapters.store.admin import REQUEST, AggregateRow, Rows, batches
from turnlog.commands.erasure.wipe import Tally, wipe
from turnlog.domain import request_patch
from turnlog.domain.events.base import parse_reference
from turnlog.domain.events.conversation import ForkPoint
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Owner

_ATTACHMENT = re.compile(rb'"(?:attachment_id|\$turnlog_attachment)":"(at_[0-9a-f]+)"')
_TURNS_A_READ = 100


def erase_conversations(rows: Rows, owner: Owner, conversation_ids: Collection[str], tally: Tally) -> None:
    """Turns that earlier erasures left for a fork go too, once no fork shows them."""
    forks = [point for key, point in rows.forks_of(owner).items() if key not in conversation_ids]
    doomed = rows.live([*rows.belonging_to(conversation_ids), *_left_for_forks(rows, owner)])
    turns = {key: standing for key, standing in doomed.items() if standing.identity.kind == "turn"}
    spared = _shown(rows, forks, turns)
    lost = turns.keys() - spared
    if lost:
        _detach_requests(rows, spared, lost)
    attachments = attachments_of(rows, lost)
    wipe(rows, doomed.keys() - spared, tally)
    erase_unused(rows, owner, attachments, tally)
    tally.kept.update(key for key in spared if turns[key].identity.conversation_id in conversation_ids)


def erase_unused(rows: Rows, owner: Owner, attachment_ids: set[str], tally: Tally) -> None:
    """A file is stored once for its owner, so another of their turns may hold it too."""
    unused = {key for key, standing in rows.live(attachment_ids).items() if standing.identity.owner == owner}
    if unused:
        statement = "SELECT aggregate_id FROM {aggregates} WHERE tenant_id = ? AND user_id = ? AND kind = 'turn'"
        wipe(rows, unused - attachments_of(rows, [row[0] for row in rows.sql.rows(statement, owner)]), tally)


def _left_for_forks(rows: Rows, owner: Owner) -> list[str]:
    found = rows.sql.rows(
        """SELECT t.aggregate_id FROM {aggregates} t LEFT JOIN {aggregates} c ON c.aggregate_id = t.conversation_id
        WHERE t.tenant_id = ? AND t.user_id = ? AND t.kind = 'turn' AND coalesce(c.user_id, '') = ''""",
        owner,
    )
    return [row[0] for row in found]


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
    return {
        opening.originator_id
        for batch in batches(within, _TURNS_A_READ)
        for opening in rows.of_topic(UserMessageEvent.type, batch)
        if isinstance(opening.event, UserMessageEvent) and not opening.event.detached
    }


def _detach_requests(rows: Rows, spared: Collection[str], lost: Collection[str]) -> None:
    """A request that was logged as a patch on one of a lost turn, such as an edited one, is now logged whole."""
    for batch in batches(spared, _TURNS_A_READ):
        for recorded in rows.of_topic(REQUEST, batch):
            event = recorded.event
            if not (isinstance(event, ModelRequestEvent) and event.base and parse_reference(event.base)[0] in lost):
                continue
            if (body := _body(rows, event)) is not None:
                whole = event.model_copy(update={"base": None, "patch": request_patch.diff({}, body)[0]})
                rows.overwrite([rows.store.encode(replace(recorded, event=whole))])


def _body(rows: Rows, request: ModelRequestEvent) -> request_patch.Body | None:
    """None if its chain is damaged, which must not stand in the way of an erasure."""
    chain, seen = [request], set()
    while base := chain[-1].base:
        event = rows.event_at(base)
        if not isinstance(event, ModelRequestEvent) or base in seen:
            return None
        chain.append(event)
        seen.add(base)
    body: request_patch.Body = {}
    try:
        for event in reversed(chain):
            body = request_patch.apply(body, event.patch)
    except (KeyError, TypeError):
        return None
    return body


def attachments_of(rows: Rows, turn_ids: Iterable[str]) -> set[str]:
    """Those that came with these turns' messages, or that their logged requests refer to."""
    statement = f"""SELECT e.state FROM {{events}} e
        WHERE e.topic IN (?, ?) AND {rows.state_holds} AND e.originator_id IN (...)"""
    return {
        found.decode()
        for batch in batches(turn_ids, _TURNS_A_READ)
        for (state,) in rows.sql.rows_in(statement, batch, [UserMessageEvent.type, REQUEST, b'"at_'])
        for found in _ATTACHMENT.findall(state)
    }
