"""How far behind the projectors and consumers are, and the event at which one has stopped.

They serve every tenant, and an operator is of one. So an event's id, its time and the error, which may quote it, are
given only to an operator of the event's own tenant.
"""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter

from turnlog.adapters.http.auth import Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.wire import camel
from turnlog.commands.ports.admin import Rows
from turnlog.domain.errors import StoreError, UnavailableError
from turnlog.domain.events.base import to_datetime
from turnlog.projections.engine import ConsumerStatus, ProjectorStatus

_LONGEST_ERROR = 1_000
_FIELDS = {"name", "version", "state", "position", "lag_events", "lag_seconds", "attempts", "is_spare", "warning"}


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/projectors")
    async def readers(caller: Operator) -> list[dict[str, Any]]:
        status = await gateway.app.status()
        if not status.stores["database"]:
            raise UnavailableError("The database can't be reached. Try again shortly.")
        found: list[ProjectorStatus | ConsumerStatus] = [*status.projectors, *status.consumers]
        return await gateway.use_cases.turns.store.admin.read(
            lambda rows: [_shown(rows, reader, caller.tenant_id) for reader in found]
        )


def _shown(rows: Rows, reader: ProjectorStatus | ConsumerStatus, tenant_id: str) -> dict[str, Any]:
    kind = "projector" if isinstance(reader, ProjectorStatus) else "consumer"
    stuck = None if reader.failed_at is None else _event(rows, reader.failed_at, reader.error or "", tenant_id)
    return dict(camel({**reader.model_dump(include=_FIELDS), "kind": kind, "stuck_on": stuck}))


def _event(rows: Rows, position: int, error: str, tenant_id: str) -> dict[str, Any]:
    if (row := rows.row_at(position)) is None:
        return {"position": position}
    event: dict[str, Any] = {"position": position, "type": row.topic.rpartition(":")[2]}
    aggregate = rows.live([row.aggregate_id]).get(row.aggregate_id)
    if aggregate is None or aggregate.identity.tenant_id != tenant_id:
        return event
    turn_id = row.aggregate_id if aggregate.identity.kind == "turn" else None
    with suppress(StoreError):  # It may have stopped just because the event can't be read.
        recorded = rows.decode(row)
        event["at"] = to_datetime(recorded.at)
        named = getattr(recorded.event, "operation_id", None) if aggregate.identity.kind == "conversation" else None
        turn_id = turn_id or recorded.about or named
    return {
        **event,
        "error": error[:_LONGEST_ERROR],
        "turn": turn_id,
        "conversation": aggregate.identity.conversation_id,
    }
