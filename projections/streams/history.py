"""Which entries a conversation shows: the spans that it shares with its ancestors, then its own, less those hidden."""

import json
from itertools import groupby
from typing import NamedTuple

from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.conversation import Span
from turnlog.projections.ports import Sql
from turnlog.projections.streams.search import limit_clause

_END = 2**63 - 1


class Entry(NamedTuple):
    id: str
    position: int
    remembered: bool


class _Range(NamedTuple):
    conversation_id: str
    first: int
    last: int


def shown_entries(sql: Sql, conversation_id: str, *, limit: int | None = None, before: int | None = None) -> list[str]:
    """The ids of its last `limit` entries before a position, oldest first."""
    cleared, forgotten = _hidden(sql, conversation_id, _END)
    found: list[str] = []
    for span in reversed(_ranges(sql, conversation_id)):
        span = span._replace(
            first=max(span.first, cleared), last=min(span.last, _END if before is None else before - 1)
        )
        room = None if limit is None else min(limit - len(found) + len(forgotten), _END)
        found += [entry.id for entry in _newest(sql, span, room) if entry.id not in forgotten]
        if limit is not None and len(found) >= limit:
            break
    return found[:limit][::-1]


def shared_history(sql: Sql, conversation_id: str, operation_id: str, *, inclusive: bool = True) -> tuple[Span, ...]:
    """What a fork at this turn inherits: all that the conversation showed when the turn was asked."""
    ranges = _ranges(sql, conversation_id)
    place = sql.rows("SELECT conversation_id, position FROM {entries} WHERE id = ? AND detached = 0", [operation_id])
    if not place or not any(r.conversation_id == place[0][0] and r.first <= place[0][1] <= r.last for r in ranges):
        raise NotFoundError(f"Turn {operation_id} is not among this conversation's messages.")
    cut = place[0][1]
    cleared, forgotten = _hidden(sql, conversation_id, cut)
    spans = []
    for span in ranges:
        span = span._replace(first=max(span.first, cleared), last=min(span.last, cut if inclusive else cut - 1))
        # Remembered messages go when their conversation is erased, so none may be the end of a span of turns.
        runs = groupby(reversed(_newest(sql, span, None)), lambda entry: (entry.id in forgotten, entry.remembered))
        for (hidden, _), run in runs:
            ids = [entry.id for entry in run]
            if not hidden:
                spans.append(Span(conversation_id=span.conversation_id, first=ids[0], last=ids[-1]))
    return tuple(spans)


def inherited_entries(sql: Sql, conversation_id: str) -> list[str]:
    """The operation ids, and references of remembered messages, that a fork shares with its ancestors."""
    return [entry.id for span in _ranges(sql, conversation_id)[:-1] for entry in reversed(_newest(sql, span, None))]


def _ranges(sql: Sql, conversation_id: str) -> list[_Range]:
    stored = sql.rows("SELECT shared FROM {conversations} WHERE id = ? AND shared IS NOT NULL", [conversation_id])
    spans = json.loads(stored[0][0]) if stored else []
    ends = {end for span in spans for end in span[1:]}
    positions: dict[str, int] = dict(sql.rows_in("SELECT id, position FROM {entries} WHERE id IN (...)", ends))
    inherited = [
        _Range(ancestor, positions[first], positions[last])
        for ancestor, first, last in spans
        if first in positions and last in positions
    ]
    return [*inherited, _Range(conversation_id, 0, _END)]


def _hidden(sql: Sql, conversation_id: str, until: int) -> tuple[int, set[str]]:
    """Where the history was last cleared, and what was forgotten since."""
    statement = "SELECT position, entry FROM {hidden_entries} WHERE conversation_id = ? AND position <= ?"
    rows = sql.rows(statement, [conversation_id, until])
    cleared = max((position for position, entry in rows if entry is None), default=0)
    return cleared, {entry for position, entry in rows if position > cleared}


def _newest(sql: Sql, span: _Range, limit: int | None) -> list[Entry]:
    rows = sql.rows(
        "SELECT id, position, role FROM {entries} WHERE conversation_id = ? AND position BETWEEN ? AND ?"
        f" AND detached = 0 ORDER BY position DESC{limit_clause(limit)}",
        span,
    )
    return [Entry(entry_id, position, role is not None) for entry_id, position, role in rows]
