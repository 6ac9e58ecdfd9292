"""The rows of `streams`. A class's fields are its table's columns. Text is packed, and times are in microseconds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Generic, TypeVar

from turnlog.projections.columns import Totals, upsert
from turnlog.projections.ports import Sql, Table


@dataclass(slots=True)
class ConversationRow:
    id: str
    tenant_id: str
    user_id: str
    stream_id: str
    created_at: int
    updated_at: int
    position: int
    """The log position of its last activity."""
    site_id: str | None = None
    title: str | None = None
    first_entry: str | None = None
    """The entry whose text serves as the title until one is set."""
    model: str | None = None
    turns: int = 0
    """Those that were asked in it. It shows others if it is a fork, or was edited."""
    forked_from: str | None = None
    edited: int = 0
    """Whether it hides some entry."""
    replacing: str | None = None
    """The turn that an edit has just taken out, until the next is queued."""
    title_words: str = ""


@dataclass
class _EntryHead:
    id: str
    conversation_id: str
    position: int
    tenant_id: str
    user_id: str
    stream_id: str
    created_at: int
    status: str
    detached: int = 0
    role: str | None = None
    model: str | None = None
    ended_at: int | None = None
    stop_reason: str | None = None
    error_code: str | None = None
    model_words: str = ""


@dataclass
class EntryRow(Totals, _EntryHead):
    """A turn, or a remembered message, which has a `role`. Its columns are `_EntryHead`'s, the totals, then these."""

    thoughts: str = ""
    """`version:offset` of each delta of `reasoning` that could still be superseded."""
    labels: str | None = None
    """The metadata, an item on each line, for searching."""
    words: str = ""
    """Those of `text` and `answer`, as `words_of` gives them. They come first, so that a search reads no further."""
    operators_words: str = ""
    """Those of `note` and `error`."""
    details: str | None = None
    """As JSON: a turn's site, metadata, mentions and attachments, or a message's author and tool calls."""
    error: str | None = None
    text: str = ""
    answer: str = ""
    reasoning: str = ""
    model_changed: int = 0
    """Whether a notice has said that another model answers."""
    cited: str = ""
    """The citations and planning artifacts, each on a line as the JSON `[field, item]`."""
    note: str | None = None
    """A trigger's. It is not in `text`, so that no user's search or title gives it away."""
    holder: str | None = None
    """The aggregate that has a remembered message."""
    parent_id: str | None = None
    """The turn that delegated to it."""
    output: str | None = None
    """A typed answer, as JSON."""
    notices: str = ""
    """Each on a line, as the JSON `[code, message]`."""


@dataclass(slots=True)
class CallRow:
    id: str
    """The operation's id, a space, and the call's."""
    operation_id: str
    position: int
    name: str
    approval: str | None = None
    approver: str | None = None
    requested_at: int | None = None
    expires_at: int | None = None
    outcome: str | None = None
    is_bulk: int = 0
    """Its result is large and ASCII, such as base64. A search then reads that itself, to spare `words` a copy."""
    words: str = ""
    arguments: str = "{}"
    result: str | None = None


AnyRow = TypeVar("AnyRow", ConversationRow, EntryRow, CallRow)

_SQL_TYPES: dict[object, str] = {str: "TEXT NOT NULL", str | None: "TEXT", int: "BIGINT NOT NULL", int | None: "BIGINT"}


def columns(row_class: type[AnyRow], alias: str = "") -> str:
    return ", ".join(f"{alias}.{field.name}" if alias else field.name for field in fields(row_class))


def _table(row_class: type[AnyRow], *indexes: str) -> Table:
    definitions = ", ".join(f"{field.name} {_SQL_TYPES[field.type]}" for field in fields(row_class))
    return Table(f"{definitions}, PRIMARY KEY (id)", indexes)


TABLES: Mapping[str, Table] = {
    "conversations": _table(
        ConversationRow,
        "(tenant_id, user_id, stream_id)",
        "(tenant_id, user_id, updated_at, position)",
        "(tenant_id, updated_at, position)",
    ),
    # The runs of entries that a fork inherits, from `first_entry` to `last_entry` of the conversation `source_id`.
    "spans": Table(
        "conversation_id TEXT NOT NULL, number BIGINT NOT NULL, source_id TEXT NOT NULL, first_entry TEXT NOT NULL,"
        " last_entry TEXT NOT NULL, PRIMARY KEY (conversation_id, number)"
    ),
    # An edit or a regenerate put the turn `id` in the place of another.
    "replacements": Table(
        "id TEXT PRIMARY KEY, conversation_id TEXT NOT NULL, replaced_id TEXT NOT NULL", ("(conversation_id)",)
    ),
    "entries": _table(
        EntryRow,
        "(conversation_id, position)",
        "(position)",
        "(created_at, position)",
        "(tenant_id, created_at, position)",
        "(tenant_id, user_id, created_at, position)",
        "(tenant_id, user_id) WHERE ended_at IS NULL",
        "(holder) WHERE holder IS NOT NULL",
    ),
    "tool_calls": _table(CallRow, "(operation_id)", "(position) WHERE approval = 'pending'"),
    # A row hides one entry from a conversation, or all earlier ones if `entry` is NULL. They may be inherited entries.
    "hidden_entries": Table(
        "conversation_id TEXT NOT NULL, position BIGINT NOT NULL, entry TEXT", ("(conversation_id, entry)",)
    ),
    # `aggregate_id` is the turn, or the record that is about it.
    "host_events": Table(
        "aggregate_id TEXT NOT NULL, operation_id TEXT NOT NULL, words TEXT NOT NULL, text TEXT NOT NULL",
        ("(aggregate_id)", "(operation_id)"),
    ),
    # Every rating is kept, since erasing a later one brings back the one before.
    "ratings": Table(
        "id TEXT PRIMARY KEY, operation_id TEXT NOT NULL, position BIGINT NOT NULL, rating TEXT, comment TEXT,"
        " words TEXT NOT NULL",
        ("(operation_id, position)",),
    ),
}


class RowBuffer(Generic[AnyRow]):
    """The rows of one table that a page changes: read in one go, changed in memory, and written in one go."""

    def __init__(self, sql: Sql, table: str, row_class: type[AnyRow], ids: Collection[str]) -> None:
        self._table = table
        self._names = [field.name for field in fields(row_class)]
        statement = f"SELECT {columns(row_class)} FROM {{{table}}} WHERE id IN (...)"
        self._stored: dict[str, tuple[Any, ...]] = {row[0]: row for row in sql.rows_in(statement, ids)}
        self.rows: dict[str, AnyRow] = {key: row_class(*row) for key, row in self._stored.items()}

    def write(self, sql: Sql) -> None:
        changed = [row for row in map(attrgetter(*self._names), self.rows.values()) if row != self._stored.get(row[0])]
        upsert(sql, self._table, self._names, changed)
