"""Queries for conversations and their messages."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from turnlog.domain.batches import batches
from turnlog.domain.events.base import to_datetime
from turnlog.domain.owner import Owner
from turnlog.domain.search import Search
from turnlog.projections.columns import parameter, unpack
from turnlog.projections.ports import Sql
from turnlog.projections.streams.history import OWN, SHOWN, replacements, shown_entries
from turnlog.projections.streams.operations import operation_views
from turnlog.projections.streams.search import keep_conversations, matches
from turnlog.projections.streams.tables import ConversationRow, EntryRow, columns
from turnlog.projections.streams.views import ConversationView, MessageView, NoticeView, OperationView, ToolCallView
from turnlog.projections.streams.where import Where, check_page, keep_older, limit_clause, use_indexes

_LONGEST_TITLE = 80
_ENTRIES_A_READ = 16
_TURNS_SHOWN = (
    "CASE WHEN c.edited = 0 AND c.forked_from IS NULL THEN c.turns"
    f" ELSE {' + '.join(f'(SELECT count(*) FROM {shown} AND e.role IS NULL)' for shown in SHOWN)} END"
)
_BRANCH = (
    "CASE WHEN c.forked_from IS NOT NULL"
    f" THEN (SELECT e.id FROM {OWN} AND e.note IS NULL ORDER BY e.position LIMIT 1) END"
)


def conversations(
    sql: Sql,
    own_words: Callable[[str], str],
    *,
    tenant_id: str | None = None,
    user_id: str | None = None,
    stream_id: str | None = None,
    stream_ids: Collection[str] | None = None,
    site_id: str | None = None,
    search: str | None = None,
    limit: int | None = None,
    before: int | None = None,
) -> list[ConversationView]:
    """Most recently active first. An untitled one is named by passing its first message through `own_words`."""
    check_page(limit, before)
    where = Where(sql)
    where.equal("c", tenant_id=tenant_id, user_id=user_id, stream_id=stream_id, site_id=site_id)
    keep_older(sql, where, before, "c.updated_at", "{conversations} c", among=where)
    if stream_ids is not None:
        where.require(f"c.stream_id IN ({', '.join('?' * len(stream_ids)) or 'NULL'})", *map(parameter, stream_ids))
    if tenant_id is not None and stream_id is None:
        use_indexes(sql)
    keep_conversations(where, wanted := Search(search))
    by_id = stream_id is not None or stream_ids is not None
    rows = sql.rows(
        f"SELECT {_TURNS_SHOWN}, {_BRANCH}, {columns(ConversationRow, 'c')} FROM {{conversations}} c WHERE {where}"
        # No ORDER BY when looking up ids: SQLite would choose the index on time, to avoid sorting.
        + (f" ORDER BY c.updated_at DESC, c.position DESC{limit_clause(limit)}" if not by_id else ""),
        where.parameters,
    )
    found = [(replace(ConversationRow(*stored), turns=turns), branch) for turns, branch, *stored in rows]
    starts = _starts(sql, {entry for row, branch in found for entry in (row.first_entry, branch) if entry})
    hits = matches(sql, wanted, [row.id for row, _ in found], own_words) if wanted else {}
    views = []
    for row, branch in found:
        text = starts.get(row.first_entry or "", "")
        if text is None:  # Only in a fork, whose opening does not say which of the shared turns a user began.
            row.first_entry, text = _first_said(sql, row.id)
        more = {"branch_source": branch, "branch": branch and title_of(own_words(unpack(starts[branch] or "")))}
        views.append(_conversation_view(row, own_words(unpack(text)), match=hits.get(row.id), **more))
    return views


def _starts(sql: Sql, entries: Collection[str]) -> dict[str, str | None]:
    """The start of each one's message, or None if the application began it."""
    statement = "SELECT id, CASE WHEN note IS NULL THEN substr(text, 1, 4000) END FROM {entries} WHERE id IN (...)"
    return dict(sql.rows_in(statement, entries))


def _first_said(sql: Sql, conversation_id: str) -> tuple[str | None, str]:
    statement = "SELECT position, id, substr(text, 1, 4000) FROM {entries} WHERE note IS NULL AND id IN (...)"
    for batch in batches(shown_entries(sql, conversation_id), _ENTRIES_A_READ):
        for _, entry, text in sorted(sql.rows_in(statement, batch)):
            return entry, text
    return None, ""


def _conversation_view(row: ConversationRow, opening: str, **more: Any) -> ConversationView:
    return ConversationView(
        stream_id=unpack(row.stream_id),
        title=unpack(row.title) if row.title else title_of(opening),
        title_source=None if row.title else row.first_entry,
        site_id=row.site_id and unpack(row.site_id),
        model=row.model and unpack(row.model),
        created_at=to_datetime(row.created_at),
        updated_at=to_datetime(row.updated_at),
        turns=row.turns,
        forked_from=row.forked_from,
        tenant_id=unpack(row.tenant_id),
        user_id=unpack(row.user_id),
        conversation_id=row.id,
        cursor=row.position,
        **more,
    )


def title_of(message: str) -> str:
    line = " ".join(message.split())
    return line if len(line) <= _LONGEST_TITLE else line[: _LONGEST_TITLE - 1].rstrip() + "…"


def messages(
    sql: Sql, owner: Owner, stream_id: str, *, limit: int | None = None, before: int | None = None
) -> list[MessageView]:
    """Oldest first. `limit` counts turns from the end, so that no page separates a question from its answer."""
    check_page(limit, before)
    where = Where(sql)
    where.equal("c", tenant_id=owner.tenant_id, user_id=owner.user_id, stream_id=stream_id or "")
    found = sql.rows(f"SELECT id FROM {{conversations}} c WHERE {where}", where.parameters)
    ids = shown_entries(sql, found[0][0], limit=limit, before=before) if found else []
    stored = sql.rows_in(f"SELECT {columns(EntryRow)} FROM {{entries}} WHERE id IN (...)", ids)
    rows = sorted((EntryRow(*row) for row in stored), key=lambda row: row.position)
    turns = iter(operation_views(sql, [row for row in rows if not row.role]))
    replaced = replacements(sql, found[0][0]) if rows else {}
    return [
        message for row in rows for message in ([_added(row)] if row.role else _messages(row, next(turns), replaced))
    ]


def _earlier(operation_id: str, replaced: Mapping[str, str]) -> list[str]:
    found: dict[str, None] = {}
    while (operation_id := replaced.get(operation_id, "")) and operation_id not in found:
        found[operation_id] = None
    return [*reversed(found)]


def _added(row: EntryRow) -> MessageView:
    details = json.loads(row.details or "{}")
    calls = [{"outcome": "ok", "approval": None, "approver": None, **call} for call in details.get("tool_calls", ())]
    return MessageView(
        role="assistant" if row.role == "assistant" else "user",
        text=unpack(row.text),
        status="completed",
        operation_id=None,
        created_at=to_datetime(row.created_at),
        cursor=row.position,
        message_id=row.id,
        author=details.get("author"),
        tool_calls=[ToolCallView(**call) for call in calls],
    )


def _messages(row: EntryRow, turn: OperationView, replaced: Mapping[str, str]) -> Iterator[MessageView]:
    """An unfinished turn has one message, by which a client finds it. For a triggered one that is its empty answer."""
    if not (triggered := turn.trigger is not None):
        yield MessageView(
            role="user",
            text=turn.text,
            status=turn.status,
            operation_id=turn.operation_id,
            created_at=turn.created_at,
            cursor=turn.cursor,
            mentions=turn.mentions,
            attachments=turn.attachments,
            earlier_ids=_earlier(row.id, replaced),
        )
    if turn.ended_at or triggered:
        cited, notices = ([json.loads(line) for line in kept.split("\n") if line] for kept in (row.cited, row.notices))
        yield MessageView(
            role="assistant",
            text=turn.answer,
            status=turn.status,
            operation_id=turn.operation_id,
            created_at=turn.ended_at or turn.created_at,
            cursor=turn.cursor,
            model=turn.model,
            reasoning=turn.reasoning,
            tool_calls=turn.tool_calls,
            citations=[item for field, item in cited if field == "citations"],
            planning_artifacts=[item for field, item in cited if field == "planning_artifacts"],
            usage=turn.usage,
            stop_reason=turn.stop_reason,
            error_code=turn.error_code,
            error=turn.error,
            rating=turn.rating,
            rating_comment=turn.rating_comment,
            triggered=triggered,
            output=turn.output,
            notices=[NoticeView(code=code, message=message) for code, message in notices],
            earlier_ids=_earlier(row.id, replaced) if triggered else [],
        )
