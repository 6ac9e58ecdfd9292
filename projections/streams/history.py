"""Which entries a conversation shows: those inherited from its ancestors, then its own, except the hidden ones."""

import json
from typing import NamedTuple

from turnlog.projections.ports import Sql
from turnlog.projections.streams.search import limit_clause

_END = 2**63 - 1


class _Range(NamedTuple):
    conversation_id: str
    first: int
    last: int


def shown_entries(sql: Sql, conversation_id: str, *, limit: int | None = None, before: int | None = None) -> list[str]:
    """The ids of its last `limit` entries before a position, oldest first."""
    cleared, forgotten = _hidden(sql, conversation_id)
    found: list[str] = []
    for span in reversed(_ranges(sql, conversation_id)):
        span = span._replace(
            first=max(span.first, cleared), last=min(span.last, _END if before is None else before - 1)
        )
        room = None if limit is None else min(limit - len(found) + len(forgotten), _END)
        found += [entry for entry in _newest(sql, span, room) if entry not in forgotten]
        if limit is not None and len(found) >= limit:
            break
    return found[:limit][::-1]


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


def _hidden(sql: Sql, conversation_id: str) -> tuple[int, set[str]]:
    """Where the history was last cleared, and what was forgotten since."""
    statement = "SELECT position, entry FROM {hidden_entries} WHERE conversation_id = ?"
    rows = sql.rows(statement, [conversation_id])
    cleared = max((position for position, entry in rows if entry is None), default=0)
    return cleared, {entry for position, entry in rows if position > cleared}


def _newest(sql: Sql, span: _Range, limit: int | None) -> list[str]:
    rows = sql.rows(
        "SELECT id FROM {entries} WHERE conversation_id = ? AND position BETWEEN ? AND ?"
        f" AND detached = 0 ORDER BY position DESC{limit_clause(limit)}",
        span,
    )
    return [row[0] for row in rows]
