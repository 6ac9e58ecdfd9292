"""Queries for turns and the approvals that they wait for."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, get_args

from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import to_datetime, to_microseconds
from turnlog.domain.events.record import Rating
from turnlog.domain.search import Search, fold
from turnlog.domain.turn.tool_calls import INTERRUPTED
from turnlog.projections.columns import Tokens, unpack
from turnlog.projections.ports import Sql
from turnlog.projections.streams.projector import labels
from turnlog.projections.streams.search import excerpts, keep_turns
from turnlog.projections.streams.tables import CallRow, EntryRow, columns
from turnlog.projections.streams.views import ApprovalView, OperationStatus, OperationView, ToolCallView
from turnlog.projections.streams.where import Where, any_row, check_page, keep_older, limit_clause, use_indexes

STATUSES: tuple[str, ...] = get_args(OperationStatus)

_TEXTS = ("stream_id", "tenant_id", "user_id", "model", "text", "answer", "reasoning")
_ENDING = ("stop_reason", "error_code", "error")
_FAILED = "(t.outcome = 'error' OR (t.outcome = 'unknown' AND (e.status <> 'cancelled' OR t.result <> ?)))"
_LATEST_RATING = "r.position = (SELECT max(position) FROM {ratings} WHERE operation_id = r.operation_id)"


def operations(
    sql: Sql,
    own_words: Callable[[str], str] = str,
    *,
    operation_id: str | None = None,
    tenant_id: str | None = None,
    user_id: str | None = None,
    stream_id: str | None = None,
    unfinished: bool = False,
    since: datetime | None = None,
    until: datetime | None = None,
    status: str | None = None,
    model: str | None = None,
    tool: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    text: str | None = None,
    rating: str | None = None,
    tool_failed: bool = False,
    limit: int | None = None,
    before: int | None = None,
) -> list[OperationView]:
    """The turns that pass every filter, the last begun first. An imported turn is as old as it says."""
    check_page(limit, before)
    if status is not None and status not in STATUSES:
        raise InvalidInputError(f"No turn has the status {status!r}. Choose among: {', '.join(STATUSES)}.")
    if rating not in (None, *get_args(Rating)):
        raise InvalidInputError(f"A rating is up or down, not {rating!r}.")
    if not isinstance(tool_failed, bool):
        raise InvalidInputError(f"tool_failed is True or False, not {tool_failed!r}. Name a tool with tool=.")
    unfinished = unfinished or status in ("active", "waiting")
    where = Where(sql, "e.role IS NULL", *["e.ended_at IS NULL"] * unfinished)
    where.equal("e", id=operation_id, tenant_id=tenant_id, user_id=user_id, stream_id=stream_id, status=status)
    keep_older(sql, where, before, "e.created_at", "{entries} e", Where(sql, "e.role IS NULL"))
    where.add("e.created_at >= ?", to_microseconds(since) if since else None)
    where.add("e.created_at < ?", to_microseconds(until) if until else None)
    if model:
        where.holds("e.model_words", fold(model))
    if tool is not None or tool_failed:
        calls = Where(sql, "t.operation_id = e.id")
        calls.add("t.name = ?", tool)
        calls.add(_FAILED, INTERRUPTED.result if tool_failed else None)
        where.require(any_row(f"{{tool_calls}} t WHERE {calls}"), *calls.parameters)
    for label in labels(metadata or {}):
        where.holds("e.labels", f"\n{label}\n")
    where.add("(SELECT rating FROM {ratings} WHERE operation_id = e.id ORDER BY position DESC LIMIT 1) = ?", rating)
    if tenant_id is not None and operation_id is None:
        use_indexes(sql)
    keep_turns(where, search := Search(text))
    # `+ 0` stops SQLite from ordering by the index, which would scan a user's whole history for a few unfinished turns.
    order = f"e.created_at{' + 0' * unfinished} DESC, e.position DESC"
    statement = f"SELECT {columns(EntryRow)} FROM {{entries}} e WHERE {where} ORDER BY {order}{limit_clause(limit)}"
    views = operation_views(sql, [EntryRow(*row) for row in sql.rows(statement, where.parameters)])
    return list(excerpts(sql, search, views, own_words)) if search else views


def failed_calls(turn: OperationView) -> list[ToolCallView]:
    """Those that raised, timed out or were lost in a crash. `_FAILED` says the same in SQL."""
    return [
        call
        for call in turn.tool_calls
        if call.outcome == "error"
        or (call.outcome == "unknown" and (turn.status, call.result) != ("cancelled", INTERRUPTED.result))
    ]


def operation_views(sql: Sql, rows: Sequence[EntryRow]) -> list[OperationView]:
    calls: dict[str, list[ToolCallView]] = defaultdict(list)
    statement = f"SELECT {columns(CallRow)} FROM {{tool_calls}} WHERE operation_id IN (...)"
    stored = sql.rows_in(statement, [row.id for row in rows])
    for call in sorted((CallRow(*row) for row in stored), key=lambda call: call.position):
        calls[call.operation_id].append(_call_view(call))
    statement = (
        f"SELECT operation_id, rating, comment FROM {{ratings}} r WHERE {_LATEST_RATING} AND operation_id IN (...)"
    )
    ratings = {
        operation_id: {"rating": rating, "rating_comment": comment and unpack(comment)}
        for operation_id, rating, comment in sql.rows_in(statement, [row.id for row in rows])
    }
    return [
        OperationView.model_validate(
            {
                **json.loads(row.details or "{}"),
                **{name: (text := getattr(row, name)) and unpack(text) for name in (*_TEXTS, *_ENDING)},
                **ratings.get(row.id, {}),
                "operation_id": row.id,
                "conversation_id": row.conversation_id,
                "status": row.status,
                "created_at": to_datetime(row.created_at),
                "ended_at": _moment(row.ended_at),
                "tool_calls": calls[row.id],
                "usage": Tokens.model_validate(row, from_attributes=True),
                "detached": row.detached,
                "cursor": row.position,
                "parent_id": row.parent_id,
                "output": row.output and json.loads(row.output),
                "trigger": row.note and unpack(row.note),
            }
        )
        for row in rows
    ]


def approvals(
    sql: Sql, now: datetime, *, tenant_id: str | None = None, user_id: str | None = None
) -> list[ApprovalView]:
    """The calls that can still be decided, oldest first. A child's are listed under its topmost turn."""
    where = Where(sql, "t.approval = 'pending'", "e.id = t.operation_id", "e.ended_at IS NULL", "e.parent_id IS NULL")
    where.equal("e", tenant_id=tenant_id, user_id=user_id)
    where.add("(t.expires_at IS NULL OR t.expires_at > ?)", to_microseconds(now))
    rows = sql.rows(
        f"SELECT e.stream_id, e.tenant_id, e.user_id, substr(e.text, 1, 4000), {columns(CallRow, 't')}"
        f" FROM {{tool_calls}} t CROSS JOIN {{entries}} e WHERE {where} ORDER BY t.position",
        where.parameters,
    )
    return [_approval_view(*map(unpack, row[:4]), call=CallRow(*row[4:])) for row in rows]


def _approval_view(stream_id: str, tenant_id: str, user_id: str, message: str, *, call: CallRow) -> ApprovalView:
    view = _call_view(call)
    return ApprovalView(
        operation_id=call.operation_id,
        tool_call_id=view.id,
        tool_name=view.name,
        arguments=view.arguments,
        approver=view.approver or "user",
        requested_at=to_datetime(call.requested_at or 0),
        expires_at=_moment(call.expires_at),
        stream_id=stream_id,
        tenant_id=tenant_id,
        user_id=user_id,
        message=message,
    )


def _call_view(call: CallRow) -> ToolCallView:
    return ToolCallView.model_validate(
        {
            "id": unpack(call.id[len(call.operation_id) + 1 :]),
            "name": unpack(call.name),
            "arguments": json.loads(call.arguments),
            "result": call.result and unpack(call.result),
            "outcome": call.outcome,
            "approval": call.approval,
            "approver": call.approver,
        }
    )


def _moment(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else to_datetime(microseconds)
