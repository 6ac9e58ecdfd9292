"""A row for each unfinished turn, kept in the same transaction as the events that change it."""

from collections.abc import Collection, Sequence
from typing import Any

from turnlog.adapters.store.sql import Backend, Statement, in_batches, inserts
from turnlog.commands.ports.store import Lease, PendingWork
from turnlog.domain.events.base import Recorded, to_microseconds

_WAKE = "UPDATE {leases} SET state = 'ready', worker = NULL, due_at = {now} WHERE operation_id = ? AND state = ?"
_CANCEL = """UPDATE {leases} SET cancelled = 1, due_at = CASE WHEN state = 'running' THEN due_at ELSE {now} END
    WHERE operation_id = ?"""
_MOVE = "UPDATE {leases} SET state = ?, worker = ?, due_at = {now} + ? WHERE operation_id = ?"
# Ending a cancelled turn needs no model or tool, so any application may, and a dead one blocks no conversation.
_DUE = "due_at <= {now} AND (app = ? OR cancelled = 1)"


def lease_statements(events: Sequence[Recorded]) -> list[Statement]:
    """What these events do to the leases. A turn that is claimed as it starts costs no statement of its own."""
    new: dict[str, tuple[str, str]] = {}
    moves: dict[str, tuple[str, str | None, int | None]] = {}
    ended: list[str] = []
    signals: list[Statement] = []
    first: set[str] = set()
    for recorded in events:
        event: Any = recorded.event
        turn = recorded.originator_id
        match event.type:
            case "assistant_delta":
                pass
            case "user_message":
                new[turn] = event.app, event.tenant_id
            case "turn_claimed":
                moves[turn] = "running", event.worker, event.lease_ms
            case "turn_released":
                moves[turn] = "ready", None, 0
            case "turn_waiting":
                wait = event.until and (to_microseconds(event.until) - recorded.at) // 1000 + 1
                moves[turn] = "waiting", None, wait
            case "message_end":
                ended.append(turn)
            case "turn_queued" if event.first:
                first.add(event.operation_id)
            case "turn_finished" if event.successor:
                signals.append(Statement(_WAKE, (event.successor, "queued")))
            case "approval_answered":
                signals.append(Statement(_WAKE, (event.operation_id, "waiting")))
            case "cancel_requested":
                signals.append(Statement(_CANCEL, (event.operation_id,)))
    signals += [Statement(_WAKE, (turn, "queued")) for turn in first - new.keys()]
    rows = [
        (turn, *names, *moves.pop(turn, ("ready", None, 0) if turn in first else ("queued", None, None)))
        for turn, names in new.items()
    ]
    columns = ("operation_id", "app", "tenant_id", "state", "worker", "due_at")
    return [
        *inserts("leases", columns, rows, values="(?,?,?,?,?,{now} + ?)"),
        *(Statement(_MOVE, (*move, turn)) for turn, move in moves.items()),
        *signals,
        *in_batches("DELETE FROM {leases} WHERE operation_id IN (...)", ended),
    ]


class SqlLeases:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def reserve(
        self, app: str, worker: str, seconds: float, *, limit: int, only: Collection[str] | None = None
    ) -> list[str]:
        if only is not None and not only:
            return []
        among = "" if only is None else f"AND operation_id IN ({','.join('?' * len(only))})"
        with self._backend.single(writes=True) as sql:
            # A tenant's nth waiting turn ranks behind those that it already has running.
            statement = f"""
                WITH busy AS (
                    SELECT tenant_id, count(*) AS running FROM {{leases}}
                    WHERE state = 'running' AND due_at > {{now}} GROUP BY tenant_id),
                chosen AS (
                    SELECT operation_id FROM {{leases}} LEFT JOIN busy USING (tenant_id) WHERE {_DUE} {among}
                    ORDER BY cancelled DESC,
                        coalesce(running, 0) + row_number() OVER (PARTITION BY tenant_id ORDER BY due_at), due_at
                    LIMIT ?)
                UPDATE {{leases}} SET state = 'running', worker = ?, due_at = {{now}} + ? WHERE operation_id IN (
                    SELECT operation_id FROM {{leases}}
                    WHERE operation_id IN (SELECT operation_id FROM chosen) AND due_at <= {{now}}
                    {_skip_locked(sql.dialect)})
                RETURNING operation_id"""
            return [row[0] for row in sql.rows(statement, [app, *(only or ()), limit, worker, int(seconds * 1000)])]

    def renew(self, worker: str, operation_ids: Collection[str], seconds: float) -> set[str]:
        with self._backend.single(writes=True) as sql:
            statement = f"""
                UPDATE {{leases}} SET due_at = {{now}} + ? WHERE operation_id IN (
                    SELECT operation_id FROM {{leases}} WHERE worker = ? AND operation_id IN (...)
                    {_skip_locked(sql.dialect)})
                RETURNING operation_id"""
            return {row[0] for row in sql.rows_in(statement, operation_ids, [int(seconds * 1000), worker])}

    def attention(self, app: str, worker: str) -> PendingWork:
        with self._backend.single() as sql:
            statement = f"""
                SELECT NULL, count(*), max(cancelled) FROM {{leases}} WHERE {_DUE}
                UNION ALL SELECT operation_id, 0, 0 FROM {{leases}} WHERE cancelled = 1 AND worker = ?"""
            rows = sql.rows(statement, [app, worker])
        return PendingWork(any(row[1] for row in rows), any(row[2] for row in rows), [row[0] for row in rows if row[0]])

    def unfinished(self) -> list[Lease]:
        with self._backend.single() as sql:
            rows = sql.rows(
                "SELECT operation_id, app, tenant_id, state, worker, due_at <= {now}, cancelled FROM {leases}"
            )
        return [Lease._make((*row[:5], bool(row[5]), bool(row[6]))) for row in rows]


def _skip_locked(dialect: str) -> str:
    """A row that a commit is changing needs nothing from us, and waiting for it could deadlock."""
    return "FOR UPDATE SKIP LOCKED" if dialect == "postgresql" else ""
