"""What an unfinished turn is doing right now, by its lease and its last events."""

import math
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Literal

from fastapi import APIRouter

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.commands.debugging.answers import answers_to
from turnlog.commands.debugging.outline import Awaited, outlines
from turnlog.commands.ports.admin import Lease, Rows
from turnlog.commands.runtime.clock import now
from turnlog.domain.content import Value
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import to_datetime
from turnlog.domain.events.internal import AttemptFailedEvent

_BUSY = (429, 503, 529)


class Progress(Value):
    state: Literal["queued", "no worker", "running", "retrying", "abandoned", "waiting", "ended"]
    text: str | None = None
    """One sentence for a person."""
    since: datetime | None = None
    until: datetime | None = None
    """When the model is called again, or the first waiting call expires."""


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/turns/{operation_id}/progress", response_model_exclude_none=True)
    async def turn_progress(operation_id: str, caller: CurrentCaller) -> Progress:
        await gateway.use_cases.turns.opening(await gateway.owner_for(caller, operation_id), operation_id)
        found = await progress_of(gateway, [operation_id], operator=caller.admin)
        return found.get(operation_id, Progress(state="ended"))


async def progress_of(
    gateway: Gateway, operation_ids: Collection[str], *, operator: bool = False
) -> dict[str, Progress]:
    """Of those turns that are unfinished. It does not check whose they are. An `operator` gets the provider's words."""

    def read(rows: Rows) -> dict[str, Progress]:
        leases = rows.unfinished(operation_ids)
        turns = rows.live([lease.operation_id for lease in leases])
        known = (lease for lease in leases if lease.operation_id in turns)
        return {it.operation_id: _progress(rows, it, turns[it.operation_id].version, operator) for it in known}

    return await gateway.use_cases.turns.store.admin.read(read) if operation_ids else {}


def _progress(rows: Rows, lease: Lease, version: int, operator: bool) -> Progress:
    if lease.is_held:
        running = Progress(state="running", text="It is being stopped." if lease.cancelled else "A worker runs it.")
        return running if lease.cancelled else _retrying(rows, lease.operation_id, version, operator) or running
    last = rows.time_of(lease.operation_id, version) or 0
    since = to_datetime(last) if last else None
    if lease.state == "running":
        text = "Its worker has stopped answering, and no other has taken over yet."
        return Progress(state="abandoned", text=text, since=since)
    if lease.due:
        return Progress(state="no worker", text=_no_worker(lease), since=_came_due(rows, lease, last))
    if lease.state == "queued":
        return Progress(state="queued", text="It is queued behind an earlier turn.", since=since)
    outline = outlines(rows, [lease.operation_id]).get(lease.operation_id)
    calls, answered = ([*outline.awaited.values()], outline.answered) if outline else ([], [])
    # A child's decision reaches this turn's events only through a worker, but it makes the child due at once.
    children = rows.unfinished({call.child_id for call in calls + answered if call.child_id})
    if child := next((it for it in children if it.due and not it.is_held), None):
        text = "Its child is ready to go on, but no worker has taken it yet."
        return Progress(state="no worker", text=text, since=_came_due(rows, child, last))
    return _waiting(calls, since)


def _came_due(rows: Rows, lease: Lease, not_before: int) -> datetime | None:
    at = max([not_before, *answers_to(rows, lease.operation_id).due[-1:]])
    return to_datetime(at) if at else None


def _waiting(calls: list[Awaited], since: datetime | None) -> Progress:
    """A child whose own call is among them is not counted again."""
    outside = [call for call in calls if call.kind != "child"]
    stalled = {call.child_id for call in outside}
    counted = outside + [call for call in calls if call.kind == "child" and call.child_id not in stalled]
    first = counted[0] if counted else "answer to a call"
    more = f", and {len(counted) - 1} more" if len(counted) > 1 else ""
    until = min((call.expires_at for call in calls if call.expires_at), default=None)
    return Progress(state="waiting", text=f"It waits for the {first}{more}.", since=since, until=until)


def _no_worker(lease: Lease) -> str:
    if lease.cancelled:
        return "It is to stop, but no worker has taken it yet."
    if lease.worker:
        return "No worker that has its domain and its model has taken it yet."
    return "It is ready to go on, but no worker has taken it yet."


def _retrying(rows: Rows, operation_id: str, version: int, operator: bool) -> Progress | None:
    """During the wait, the turn's last two events are the failure and `attempt_superseded`."""
    with suppress(StoreError):
        for recorded in rows.history(operation_id, after=max(version - 2, 0), types=[AttemptFailedEvent.type]):
            if isinstance(failure := recorded.event, AttemptFailedEvent) and failure.wait:
                until = recorded.at + int(failure.wait * 1e6)
                seconds = math.ceil((until - now()) / 1e6)
                cause = "The provider is busy." if failure.status in _BUSY else "The model call failed."
                text = f"{cause} Trying again{f' in {seconds} s' if seconds > 0 else ''}."
                text += f" ({failure.message})" if operator else ""
                return Progress(state="retrying", text=text, since=recorded.timestamp, until=to_datetime(until))
    return None
