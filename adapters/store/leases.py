"""A row for each unfinished turn, kept in the same transaction as the events that change it."""

from collections.abc import Collection, Sequence

from turnlog.adapters.store.sql import Backend, Statement, Transaction, in_batches, inserts
from turnlog.commands.ports.admin import Lease
from turnlog.commands.ports.store import PendingWork
from turnlog.domain.events.base import Recorded, to_microseconds
from turnlog.domain.events.internal import TurnClaimedEvent
from turnlog.domain.events.turn import MessageEndEvent, TurnWaitingEvent, UserMessageEvent
from turnlog.domain.wake_ups import WakeUp

_WAKE = "UPDATE {leases} SET state = 'ready', worker = NULL, due_at = {now} WHERE operation_id = ? AND state = ?"
_CANCEL = """UPDATE {leases} SET cancelled = 1, due_at = CASE WHEN state = 'running' THEN due_at ELSE {now} END
    WHERE operation_id = ?"""
_MOVE = "UPDATE {leases} SET state = ?, worker = ?, due_at = {now} + ? WHERE operation_id = ?"
# Ending a cancelled turn needs no model or tool, so any application may, and a dead one blocks no conversation.
_DUE = "due_at <= {now} AND (app = ? OR cancelled = 1)"


def lease_statements(events: Sequence[Recorded], due: Sequence[WakeUp]) -> list[Statement]:
    """What a commit and its wake-ups do to the leases. A turn that is claimed as it starts costs one insert."""
    new: dict[str, tuple[str, str]] = {}
    moves: dict[str, tuple[str, str | None, int | None]] = {}
    ended: list[str] = []
    for recorded in events:
        turn, event = recorded.originator_id, recorded.event
        if type(event) is UserMessageEvent:
            new[turn] = event.app, event.tenant_id
        elif type(event) is TurnClaimedEvent:
            moves[turn] = "running", event.worker, event.lease_ms
        elif type(event) is TurnWaitingEvent:
            wait = (to_microseconds(event.until) - recorded.at) // 1000 + 1 if event.until else None
            moves[turn] = "waiting", None, wait
        elif type(event) is MessageEndEvent:
            ended.append(turn)
    signals: list[Statement] = []
    for turn, cause, _ in due:
        if cause == "cancelled":
            signals.append(Statement(_CANCEL, (turn,)))
        elif cause == "released" or (cause == "first_in_queue" and turn in new and turn not in moves):
            moves[turn] = "ready", None, 0
        else:
            signals.append(Statement(_WAKE, (turn, "waiting" if cause == "answered" else "queued")))
    rows = [(turn, *names, *moves.pop(turn, ("queued", None, None))) for turn, names in new.items()]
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

    def pending_work(self, app: str, worker: str) -> PendingWork:
        with self._backend.single() as sql:
            statement = f"""
                SELECT NULL, count(*), max(cancelled) FROM {{leases}} WHERE {_DUE}
                UNION ALL SELECT operation_id, 0, 0 FROM {{leases}} WHERE cancelled = 1 AND worker = ?"""
            rows = sql.rows(statement, [app, worker])
        return PendingWork(any(row[1] for row in rows), any(row[2] for row in rows), [row[0] for row in rows if row[0]])

    def unfinished(self, only: Collection[str] | None = None) -> list[Lease]:
        with self._backend.single() as sql:
            return select_leases(sql, only)


def select_leases(sql: Transaction, only: Collection[str] | None) -> list[Lease]:
    statement = "SELECT operation_id, app, tenant_id, state, worker, due_at <= {now}, cancelled FROM {leases}"
    rows = sql.rows(statement) if only is None else sql.rows_in(f"{statement} WHERE operation_id IN (...)", only)
    return [Lease._make((*row[:5], bool(row[5]), bool(row[6]))) for row in rows]


def _skip_locked(dialect: str) -> str:
    """A row that a commit is changing needs nothing from us, and waiting for it could deadlock."""
    return "FOR UPDATE SKIP LOCKED" if dialect == "postgresql" else ""
