"""Which entries a conversation shows: those inherited from its ancestors, then its own, except the hidden ones."""

from typing import NamedTuple

from turnlog.projections.ports import Sql
from turnlog.projections.streams.where import any_row, limit_clause

_END = 2**63 - 1
_HIDES = "{hidden_entries} h WHERE h.conversation_id = c.id AND"
_NOT_HIDDEN = (
    f"e.detached = 0 AND (c.edited = 0 OR NOT ({any_row(f'{_HIDES} h.entry = e.id')}"
    f" OR {any_row(f'{_HIDES} h.entry IS NULL AND h.position > e.position')}))"
)
_ENDS = (
    "(SELECT position FROM {entries} WHERE id = s.first_entry)",
    "(SELECT position FROM {entries} WHERE id = s.last_entry)",
)
OWN = f"{{entries}} e WHERE e.conversation_id = c.id AND {_NOT_HIDDEN}"
_INHERITED = (
    "{spans} s CROSS JOIN {entries} e WHERE c.forked_from IS NOT NULL AND s.conversation_id = c.id"
    f" AND e.conversation_id = s.source_id AND e.position BETWEEN {' AND '.join(_ENDS)} AND {_NOT_HIDDEN}"
)
SHOWN = OWN, _INHERITED
"""What follows FROM, for the entries `e` that a conversation `c` shows. `shown_entries` gives the same, by the page."""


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
    statement = f"SELECT source_id, {', '.join(_ENDS)} FROM {{spans}} s WHERE conversation_id = ? ORDER BY number"
    inherited = [_Range(*row) for row in sql.rows(statement, [conversation_id]) if None not in row]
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


def replacements(sql: Sql, conversation_id: str) -> dict[str, str]:
    """By each turn that an edit asked, here or in an ancestor, the turn that it replaced."""
    statement = "SELECT id, replaced_id FROM {replacements} WHERE conversation_id IN (...)"
    return dict(sql.rows_in(statement, {span.conversation_id for span in _ranges(sql, conversation_id)}))
