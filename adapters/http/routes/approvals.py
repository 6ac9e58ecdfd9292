"""Tool calls that wait for a person's decision, or for their result."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from pydantic import Field, StrictBool

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.wire import Wire
from turnlog.domain.events.turn import Approver
from turnlog.domain.owner import OPERATOR


class PendingApproval(Wire):
    operation_id: str
    tool_call_id: str
    tool_name: str
    arguments: dict[str, Any]
    approver: Approver
    requested_at: datetime
    expires_at: datetime | None = None
    stream_id: str
    tenant_id: str
    user_id: str


class Decision(Wire):
    approve: StrictBool
    reason: str | None = Field(None, description="The model is told this of a denial.")


class Decided(Wire):
    operation_id: str
    tool_call_id: str
    decided: bool = Field(description="False if it was too late, and nothing changed.")


class Resolution(Wire):
    result: Any = Field(description="A string, or any JSON.")
    error: StrictBool = Field(False, description="The call failed, and `result` says why.")


class Resolved(Wire):
    operation_id: str
    tool_call_id: str
    resolved: bool = Field(description="False if it was too late, and nothing changed.")


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/approvals", response_model_exclude_none=True)
    async def list_approvals(caller: CurrentCaller) -> list[PendingApproval]:
        """Your calls that wait, oldest first. An operator gets those of the whole tenant."""
        user_id = None if caller.admin else caller.user_id
        waiting = await gateway.app.approvals(tenant_id=caller.tenant_id, user_id=user_id)
        if views := gateway.filtered_views(caller):
            waiting = await views.approvals(waiting)
        return [PendingApproval.model_validate(approval) for approval in waiting]

    @router.post("/operations/{operation_id}/approvals/{tool_call_id}", status_code=202)
    async def decide(operation_id: str, tool_call_id: str, body: Decision, caller: CurrentCaller) -> Decided:
        """Approve or deny a call. The first decision stands."""
        await gateway.use_cases.turns.opening(await gateway.owner_for(caller, operation_id), operation_id)
        decider, owner = gateway.use_cases.decider, OPERATOR if caller.admin else caller.owner
        decided = await decider.decide(
            owner, operation_id, tool_call_id, body.approve, actor=caller.user_id, reason=body.reason
        )
        return Decided(operation_id=operation_id, tool_call_id=tool_call_id, decided=decided)

    @router.post("/operations/{operation_id}/results/{tool_call_id}", status_code=202)
    async def resolve(operation_id: str, tool_call_id: str, body: Resolution, caller: CurrentCaller) -> Resolved:
        """Give a call of a client's tool its result. Only an operator may do so for a deferred call."""
        resolved = await gateway.use_cases.resolver.resolve(
            await gateway.owner_for(caller, operation_id),
            operation_id,
            tool_call_id,
            body.result,
            error=body.error,
            actor=caller.user_id,
            from_client=not caller.admin,
        )
        return Resolved(operation_id=operation_id, tool_call_id=tool_call_id, resolved=resolved)
