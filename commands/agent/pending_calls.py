"""Opening a call's wait on the turn and its conversation together, and finding the results that have come."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from turnlog.commands.agent.children import Children
from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.later_results import Deferred, Delegate
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.config import Config
from turnlog.domain.content import ToolCallPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import reference, to_datetime, to_microseconds
from turnlog.domain.events.conversation import CallResolvedEvent
from turnlog.domain.events.turn import PendingKind
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import CheckedCall, ToolOutput


@dataclass(slots=True)
class PendingCalls:
    claim: Claim
    config: Config
    store: EventStore
    children: Children

    async def take_decisions(self) -> None:
        """Bring the turn the decisions that its conversation has, and settle the calls that have expired."""
        claim = self.claim
        if not (claim.buffer.turn.approvals or claim.buffer.turn.waited):
            return

        def take(turn: Turn, conversation: Conversation) -> None:
            turn.take_decisions(conversation.answers_for(turn.id))

        def expire(turn: Turn, conversation: Conversation) -> None:
            conversation.expire(now())
            take(turn, conversation)

        if (deadline := claim.buffer.turn.deadline) and to_microseconds(deadline) <= now():
            await claim.commit_both(expire)
        await self.children.catch_up(claim)
        claim.buffer.execute(partial(take, conversation=claim.conversation))

    def is_resolved(self, call: ToolCallPart) -> bool:
        turn, conversation = self.claim.buffer.turn, self.claim.conversation
        return turn.is_open(call.id) and conversation.key_of(turn.id, call.id) in conversation.resolutions

    async def result_of(self, call: ToolCallPart) -> tuple[ToolOutput, bool]:
        """A resolved call's, and whether it is a child's answer, which no guard has seen as a result yet."""
        turn, conversation = self.claim.buffer.turn, self.claim.conversation
        if child_id := turn.children.get(call.id):
            return await self.children.answer_of(child_id), True
        if call.id not in turn.pending:  # The result came first, and the worker stopped before the tool returned.
            await self.claim.buffer.commit(lambda it: it.await_result(call, "deferred", None))
        where = reference(conversation.id, conversation.resolutions[conversation.key_of(turn.id, call.id)])
        if not isinstance(resolved := await self.store.event_at(where), CallResolvedEvent):
            raise StoreError(f"The result of the call {call.id}, event {where}, is missing.")
        return ToolOutput(resolved.result, resolved.outcome), False

    async def ask(self, calls: Sequence[CheckedCall]) -> None:
        expires_at = _after(self.config.approval_timeout_seconds)

        def ask(turn: Turn, conversation: Conversation) -> None:
            # A cancelled child's conversation takes nothing, and a command that leaves it unchanged is run again.
            for checked in [it for it in calls if turn.may_need_approval(it.call.id)]:
                assert checked.approver is not None
                conversation.open_approval(
                    checked.call.id,
                    checked.approver,
                    to_microseconds(expires_at),
                    operation_id=turn.id,
                    outlasts_messages=checked.outlasts_messages,
                )
                turn.request_approval(checked.call, checked.approver, expires_at)

        await self.claim.commit_both(ask)

    async def hand_over(self, checked: CheckedCall, timeout: float | None) -> None:
        """Its start is in the same commit, so a client that answers at once finds the call waiting."""
        await self._open(checked.call, "client", timeout, outlasts_messages=checked.outlasts_messages)

    async def defer(self, call: ToolCallPart, context: TurnContext, later: Deferred | Delegate) -> ToolOutput | None:
        """Gives the call's result if it can't wait after all."""
        if isinstance(later, Delegate):
            return await self.children.start(self.claim, call, context, later)
        await self._open(call, "deferred", later.timeout, outlasts_messages=True)
        return None

    async def _open(
        self, call: ToolCallPart, kind: PendingKind, timeout: float | None, *, outlasts_messages: bool
    ) -> None:
        expires_at = _after(timeout or self.config.result_timeout_seconds)

        def open_call(turn: Turn, conversation: Conversation) -> None:
            conversation.open_call(
                turn.id, call.id, kind, to_microseconds(expires_at), outlasts_messages=outlasts_messages
            )
            if call.id not in turn.pending:  # It may run twice, as in `ask`.
                turn.await_result(call, kind, expires_at)

        await self.claim.commit_both(open_call)


def _after(seconds: float) -> datetime:
    return to_datetime(now() + int(seconds * 1e6))
