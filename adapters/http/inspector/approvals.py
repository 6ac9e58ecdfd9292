"""The calls that wait for a decision, and what became of one."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter

from turnlog.adapters.http.auth import CurrentCaller, Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.approvals import PendingApproval
from turnlog.adapters.http.wire import PageSize, Wire
from turnlog.domain.conversation.queue import SYSTEM
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.conversation import ApprovalAnsweredEvent
from turnlog.domain.events.turn import ApprovalDecidedEvent, ApprovalRequestedEvent
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.domain.turn.tool_calls import split_key

_LONGEST_MESSAGE = 1_000


class WaitingCall(PendingApproval):
    message: str = ""


class WaitingCalls(Wire):
    items: list[WaitingCall]
    total: int


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/approvals")
    async def waiting_calls(caller: Operator, limit: PageSize = 10) -> WaitingCalls:
        """The tenant's oldest. Those of a stopped turn are left out, though no worker may have ended it yet."""
        found = await gateway.app.approvals(tenant_id=caller.tenant_id, user_id=None)
        holders = [split_key(call.tool_call_id)[0] or call.operation_id for call in found]
        leases = await gateway.use_cases.turns.store.leases.unfinished({*holders}) if found else []
        stopped = {lease.operation_id for lease in leases if lease.cancelled}
        waiting = [call for call, holder in zip(found, holders, strict=True) if holder not in stopped]
        items = [WaitingCall.model_validate(call) for call in waiting[:limit]]
        for item in items:
            item.message = parse_selected_nodes(item.message)[1][:_LONGEST_MESSAGE]
        return WaitingCalls(items=items, total=len(waiting))

    @router.get("/turns/{operation_id}/approval")
    async def decision(operation_id: str, call: str, caller: CurrentCaller) -> dict[str, Any]:
        """How a call stands. A turn learns of a decision only when a worker resumes it, so its conversation is read."""
        turns, owner = gateway.use_cases.turns, await gateway.owner_for(caller, operation_id)
        # The conversation comes first, since it forgets a turn's decisions once the turn has them all and has ended.
        conversation = await turns.conversations.load((await turns.opening(owner, operation_id)).conversation_id)
        answer = conversation.answers_for(operation_id).get(call) if conversation.is_unfinished(operation_id) else None
        is_stopped = (split_key(call)[0] or operation_id) in conversation.cancels
        types = (ApprovalRequestedEvent.type, ApprovalDecidedEvent.type)
        expires_at, is_known = None, False
        for recorded in await turns.events(owner, operation_id, types=types):
            match recorded.event:
                case ApprovalRequestedEvent() as asked if asked.tool_call_id == call:
                    expires_at, is_known = asked.expires_at, True
                case ApprovalDecidedEvent() as decided if decided.tool_call_id == call:
                    return _decided(decided, caller.user_id)
        if not is_known:
            raise NotFoundError(f"No call {call!r} of turn {operation_id} has asked for approval.")
        if answer:
            return _decided(answer, caller.user_id)
        if is_stopped:
            return {"approval": "denied", "reason": "The turn was cancelled."}
        if expires_at and expires_at <= datetime.now(UTC):
            return {"approval": "denied", "reason": "Nobody decided in time."}
        return {"approval": "pending", "expiresAt": expires_at}


def _decided(event: ApprovalAnsweredEvent | ApprovalDecidedEvent, viewer: str) -> dict[str, Any]:
    """A denial that no person made has no actor."""
    is_automatic = event.actor == SYSTEM and not event.approved
    who = {} if is_automatic else {"actor": event.actor, "byYou": event.actor == viewer}
    return {"approval": "approved" if event.approved else "denied", "reason": event.reason, **who}
