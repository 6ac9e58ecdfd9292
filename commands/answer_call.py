"""Deciding a tool call that waits for approval. The decision goes to the conversation, which wakes the turn."""

from dataclasses import dataclass

from turnlog.commands.agent.waiting_call import WaitingCalls
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.conversations import ConversationGoneError, Conversations
from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.owner import OPERATOR, Principal

_LONGEST_REASON = 2_000


@dataclass(frozen=True)
class CallDecider:
    turns: TurnReader
    conversations: Conversations
    waiting: WaitingCalls

    async def decide(
        self,
        principal: Principal,
        operation_id: str,
        call_id: str,
        approve: bool,
        *,
        actor: str,
        reason: str | None = None,
    ) -> bool:
        """False if it is too late. `actor` is the name that the log keeps."""
        if not isinstance(approve, bool):
            raise InvalidInputError(f"approve is True or False, not {approve!r}.")
        if reason is not None and len(reason) > _LONGEST_REASON:
            raise LimitError(f"A reason has at most {_LONGEST_REASON:,} characters.")
        opening, operator = await self.turns.opening(principal, operation_id), principal is OPERATOR
        try:
            if approve:
                conversation = await self.conversations.load(opening.conversation_id)
                key = conversation.key_of(operation_id, call_id)
                if conversation.is_current(operation_id) and key in conversation.undecided:
                    await self.waiting.check(conversation, key, operator)
            return await self.conversations.update(
                opening.conversation_id,
                lambda it: it.decide(
                    operation_id, call_id, approve, actor=actor, operator=operator, reason=reason, now=now()
                ),
            )
        except ConversationGoneError:
            return False
