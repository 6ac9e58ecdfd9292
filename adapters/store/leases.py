"""A row for each unfinished turn, kept in the same transaction as the events that change it.

`worker` names the worker of a running turn, and for a turn that was passed on, what its worker must have.
"""

from collections.abc import Collection, Sequence
from itertools import chain

from turnlog.adapters.store.schema import LEASE_ACTIVE_FROM
from turnlog.adapters.store.sql import Backend, Statement, Transaction, in_batches, inserts
from turnlog.commands.ports.admin import Lease
from turnlog.commands.ports.leases import PendingWork, Renewal, Taker
from turnlog.domain.events.base import Recorded, to_microseconds
from turnlog.domain.events.internal import TurnClaimedEvent, TurnReleasedEvent, TurnSuspendedEvent
from turnlog.domain.events.turn import MessageEndEvent, TurnWaitingEvent, UserMessageEvent
from turnlog.domain.wake_ups import WakeUp

_WAKE = "UPDATE {leases} SET state = 'ready', worker = NULL, due_at = {now} WHERE operation_id = ? AND state = ?"
_CANCEL = """UPDATE {leases} SET cancelled = 1, due_at = CASE WHEN state = 'running' THEN due_at ELSE {now} END
    WHERE operation_id = ?"""
_MOVE = "UPDATE {leases} SET state = ?, worker = ?, due_at = {now} + ? WHERE operation_id = ?"
_EXPIRED = 0
"""The `due_at` of a running turn that may be taken over. Any other says only when it was last renewed."""
# A clock may step, so only a waiting call's deadline goes by it.
_DUE = f"""CASE state WHEN 'ready' THEN TRUE WHEN 'running' THEN due_at = {_EXPIRED}
    ELSE cancelled = 1 OR due_at <= {{now}} END"""
# Two bounds and a subquery, so that both planners use the index, even with no statistics and a moving clock.
_ACTIVE = f"{LEASE_ACTIVE_FROM} BETWEEN 0 AND (SELECT {{now}})"
_DUE_SINCE = "CASE WHEN due_at > {now} THEN 0 ELSE due_at END"
"""A turn that came due before the clock stepped back is older than those that came due since."""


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
        elif type(event) is TurnWaitingEvent or type(event) is TurnSuspendedEvent:
            wait = (to_microseconds(event.until) - recorded.at) // 1000 + 1 if event.until else None
            moves[turn] = "waiting", None, wait
        elif type(event) is MessageEndEvent:
            ended.append(turn)
    signals: list[Statement] = []
    for turn, cause, recorded in due:
        if cause == "cancelled":
            signals.append(Statement(_CANCEL, (turn,)))
        elif type(recorded.event) is TurnReleasedEvent:
            moves[turn] = "ready", recorded.event.needs, 0
        elif cause == "first_in_queue" and turn in new and turn not in moves:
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

    def reserve(self, taker: Taker, seconds: float, *, limit: int, only: Collection[str] | None = None) -> list[str]:
        if only is not None and not only:
            return []
        among = "" if only is None else f"WHERE operation_id IN ({','.join('?' * len(only))})"
        takeable, parameters = _takeable(taker)
        # Ranking a long backlog takes a while, so it is done before any lock is taken.
        with self._backend.single() as sql:
            # A tenant's nth waiting turn ranks behind those that it already has running.
            statement = f"""{takeable},
                ranked AS (
                    SELECT *, row_number() OVER (PARTITION BY tenant_id ORDER BY cancelled DESC, due_since) AS place
                    FROM takeable {among})
                SELECT operation_id, due_at FROM ranked WHERE cancelled = 1 OR here + place <= ?
                ORDER BY cancelled DESC, running + place, due_since LIMIT ?"""
            chosen = sql.rows(statement, [*parameters, *(only or ()), taker.tenant_share, limit])
        if not chosen:
            return []
        unchanged = " OR ".join(["(operation_id = ? AND due_at = ?)"] * len(chosen))
        with self._backend.single(writes=True) as sql:
            statement = f"""
                UPDATE {{leases}} SET state = 'running', worker = ?, due_at = {{now}} + ? WHERE operation_id IN (
                    SELECT operation_id FROM {{leases}} WHERE {unchanged} {_skip_locked(sql.dialect)})
                RETURNING operation_id"""
            return [row[0] for row in sql.rows(statement, [taker.worker, int(seconds * 1000), *chain(*chosen)])]

    def renew(self, worker: str, operation_ids: Collection[str], seconds: float) -> set[str]:
        with self._backend.single(writes=True) as sql:
            statement = f"""
                UPDATE {{leases}} SET due_at = {{now}} + ? WHERE operation_id IN (
                    SELECT operation_id FROM {{leases}} WHERE worker = ? AND operation_id IN (...)
                    {_skip_locked(sql.dialect)})
                RETURNING operation_id"""
            return {row[0] for row in sql.rows_in(statement, operation_ids, [int(seconds * 1000), worker])}

    def renewals(self) -> dict[Renewal, str]:
        with self._backend.single() as sql:
            statement = f"""SELECT worker, due_at, min(operation_id) FROM {{leases}}
                WHERE {_ACTIVE} AND state = 'running' AND due_at <> {_EXPIRED} GROUP BY worker, due_at"""
            return {Renewal(*row[:2]): row[2] for row in sql.rows(statement)}

    def expire(self, renewal: Renewal) -> None:
        with self._backend.single(writes=True) as sql:
            statement = f"""
                UPDATE {{leases}} SET due_at = {_EXPIRED} WHERE operation_id IN (
                    SELECT operation_id FROM {{leases}} WHERE state = 'running' AND worker = ? AND due_at = ?
                    {_skip_locked(sql.dialect)})"""
            sql.execute(statement, renewal)

    def pending_work(self, taker: Taker) -> PendingWork:
        takeable, parameters = _takeable(taker)
        with self._backend.single() as sql:
            statement = f"""{takeable}
                SELECT NULL, count(*), max(cancelled) FROM takeable
                UNION ALL SELECT operation_id, 0, 0 FROM {{leases}} WHERE {_ACTIVE} AND cancelled = 1 AND worker = ?"""
            rows = sql.rows(statement, [*parameters, taker.worker])
        return PendingWork(any(row[1] for row in rows), any(row[2] for row in rows), [row[0] for row in rows if row[0]])

    def unfinished(self, only: Collection[str] | None = None) -> list[Lease]:
        with self._backend.single() as sql:
            return select_leases(sql, only)


def select_leases(sql: Transaction, only: Collection[str] | None) -> list[Lease]:
    due = f"{_DUE} OR due_at <= {{now}}"  # A lapsed lease shows as such, even where no worker is up to expire it.
    statement = f"SELECT operation_id, app, tenant_id, state, worker, {due}, cancelled FROM {{leases}}"
    rows = sql.rows(statement) if only is None else sql.rows_in(f"{statement} WHERE operation_id IN (...)", only)
    return [Lease._make((*row[:5], bool(row[5]), bool(row[6]))) for row in rows]


def _takeable(taker: Taker) -> Statement:
    """A WITH clause for the turns that this worker may take, each with its tenant's running turns: all, and `here`."""
    marks = "".join(", ?" for _ in taker.needs_met)
    text = f"""
        WITH busy AS (
            SELECT tenant_id, count(*) AS running, count(*) FILTER (WHERE worker = ?) AS here FROM {{leases}}
            WHERE {_ACTIVE} AND state = 'running' AND due_at <> {_EXPIRED} GROUP BY tenant_id),
        takeable AS (
            SELECT operation_id, tenant_id, cancelled, due_at, {_DUE_SINCE} AS due_since,
                coalesce(running, 0) AS running, coalesce(here, 0) AS here
            FROM {{leases}} LEFT JOIN busy USING (tenant_id)
            WHERE {_ACTIVE} AND {_DUE} AND (cancelled = 1 OR (
                app = ? AND coalesce(here, 0) < ?
                AND (state <> 'ready' OR coalesce(worker, '') IN (''{marks}) OR due_at <= {{now}} - ?))))"""
    patience = int(taker.pass_on_seconds * 1000)
    return Statement(text, [taker.worker, taker.app, taker.tenant_share, *taker.needs_met, patience])


def _skip_locked(dialect: str) -> str:
    """A row that a commit is changing needs nothing from us, and waiting for it could deadlock."""
    return "FOR UPDATE SKIP LOCKED" if dialect == "postgresql" else ""
