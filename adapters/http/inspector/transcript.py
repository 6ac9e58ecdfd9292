"""What the chat needs to know beyond a conversation's stored messages."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Recorded

_MOST_TURNS = 50
_ORDERING = (
    events.TextDeltaEvent.type,
    events.AttemptSupersededEvent.type,
    events.UsageEvent.type,
    events.ToolCallStartEvent.type,
    events.ApprovalRequestedEvent.type,
)


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/said-before-calls")
    async def said_before_calls(
        caller: CurrentCaller,
        turn: Annotated[list[str], Query(max_length=_MOST_TURNS)],
        user_id: Annotated[str | None, Query(alias="userId")] = None,
    ) -> dict[str, dict[str, list[str]]]:
        """By turn and call, the texts between the call before and this one. A stored answer has them all in one."""
        owner, ids = gateway.acting_for(caller, user_id).owner, [it for it in turn if it.isascii() and it.isprintable()]
        found = await gateway.use_cases.turns.events_of(owner, ids, _ORDERING)
        return {operation_id: _said_before_calls(log) for operation_id, log in found.items()}

    @router.get("/turns/{operation_id}/denied-by-a-message")
    async def denied_by_a_message(operation_id: str, caller: CurrentCaller) -> list[str]:
        """The ids of the turn's waiting calls that the user's next message would deny. Others make it queue."""
        turns = gateway.use_cases.turns
        opening = await turns.opening(await gateway.owner_for(caller, operation_id), operation_id)
        conversation = await turns.conversations.load(opening.conversation_id)
        approvals = [conversation.approvals[key] for key in conversation.undecided]
        calls = [conversation.pending[key] for key in conversation.unresolved]
        return [
            *(it.tool_call_id for it in approvals if it.operation_id == operation_id and not it.outlasts_messages),
            *(it.tool_call_id for it in calls if it.operation_id == operation_id and not it.outlasts_messages),
        ]


def _said_before_calls(log: Sequence[Recorded]) -> dict[str, list[str]]:
    replies: list[list[tuple[int, str]]] = [[]]
    before: dict[str, list[list[tuple[int, str]]]] = {}
    for recorded in log:
        match recorded.event:
            case events.TextDeltaEvent(text=text):
                replies[-1].append((recorded.originator_version, text))
            case events.AttemptSupersededEvent(after_version=kept):
                for reply in (*replies, *(reply for earlier in before.values() for reply in earlier)):
                    while reply and reply[-1][0] > kept:
                        reply.pop()
            case events.UsageEvent():
                replies.append([])
            case events.ToolCallStartEvent(tool_call_id=call_id) | events.ApprovalRequestedEvent(tool_call_id=call_id):
                if call_id not in before:
                    before[call_id], replies = replies, [[]]
    texts = {key: ["".join(text for _, text in reply) for reply in said] for key, said in before.items()}
    return {key: spoken for key, said in texts.items() if (spoken := [text for text in said if text.strip()])}
