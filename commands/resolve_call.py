"""Giving a waiting call its result. That goes to the conversation, which wakes the turn."""

from dataclasses import dataclass

from turnlog.commands.agent.context import ToolContext
from turnlog.commands.agent.models import Setup
from turnlog.commands.agent.prepare import turn_context
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.conversations import ConversationGoneError, Conversations
from turnlog.commands.runtime.large_work import compute
from turnlog.domain.content import Outcome
from turnlog.domain.errors import ConflictError, ForbiddenError, InvalidInputError, LimitError, NotFoundError
from turnlog.domain.jsonable import json_text
from turnlog.domain.owner import Principal, check_name
from turnlog.domain.text import utf8_size
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import split_key


@dataclass(frozen=True)
class CallResolver:
    config: Config
    setup: Setup
    turns: TurnReader
    conversations: Conversations

    async def resolve(
        self,
        principal: Principal,
        operation_id: str,
        call_id: str,
        result: object,
        *,
        error: bool = False,
        actor: str,
        from_client: bool = False,
    ) -> bool:
        """False if it is too late. `from_client` reaches only the calls of tools that run on the client."""
        if not isinstance(error, bool):
            raise InvalidInputError(f"error is True or False, not {error!r:.40}. Give its text as the result.")
        text = result if isinstance(result, str) else await compute(lambda: json_text(result), on=result)
        self._check_size(text)
        turn, call_id = await self._holder(principal, operation_id, check_name("tool_call_id", call_id, 2_000))
        kind = turn.waited.get(call_id)
        if from_client and kind != "client":
            raise ForbiddenError(f"The call {call_id} is not of a tool that runs on the client.")
        if kind == "child":
            raise ConflictError(
                f"A child turn answers the call {call_id}. To stop it, cancel {turn.children[call_id]}."
            )
        if not turn.is_open(call_id):
            return False
        outcome: Outcome = "error" if error else "ok"
        try:
            text = await self._guarded(turn, call_id, text)
            return await self.conversations.update(
                turn.opening.conversation_id,
                lambda it: it.resolve(turn.id, call_id, text, outcome, actor=actor, now=now()),
            )
        except ConversationGoneError:
            return False

    async def _holder(self, principal: Principal, operation_id: str, call_id: str) -> tuple[Turn, str]:
        """The turn whose own call it is, which may be a child of the one that was named, and its id there."""
        named = await self.turns.opening(principal, operation_id)
        child_id, own_id = split_key(call_id)
        turn = await self.turns.store.load(Turn, child_id or operation_id)
        is_related = turn and (not child_id or turn.opening.root_id == (named.root_id or operation_id))
        if not (turn and is_related and own_id in turn.calls):
            raise NotFoundError(f"No call {call_id} of turn {operation_id} has started.")
        return turn, own_id

    async def _guarded(self, turn: Turn, call_id: str, text: str) -> str:
        if (guard := self.setup.guards.on_tool_result) is None:
            return text
        context = turn_context(turn, await self.conversations.load(turn.opening.conversation_id))
        of_call = ToolContext(**vars(context), tool_call_id=call_id, tool_name=turn.calls[call_id].tool_name)
        self._check_size(text := await guard.check(of_call, text))
        return text

    def _check_size(self, text: str) -> None:
        if (size := utf8_size(text)) > (limit := self.config.max_tool_result_bytes):
            raise LimitError(f"The result has {size:,} bytes, and the limit is {limit:,} (max_tool_result_bytes).")
