"""A call may wait for days, and a deploy may change its tool meanwhile. This checks it when it is approved."""

from dataclasses import dataclass
from functools import partial

from turnlog.commands.agent.context import with_fields
from turnlog.commands.agent.history import History
from turnlog.commands.agent.prepare import Preparation, turn_context
from turnlog.commands.agent.tools import find_tool, read_arguments
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConflictError, ForbiddenError, ToolError
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import split_key


@dataclass(frozen=True)
class WaitingCalls:
    """This only tells the approver early. The worker that runs the call checks it again."""

    store: EventStore
    history: History
    prepare: Preparation
    app_name: str
    has_all_tools: bool
    """False for a process that runs no turns, and so may have been given none of the tools."""

    async def check(self, conversation: Conversation, key: str, operator: bool) -> None:
        """Raise `ForbiddenError` if the tool now needs an operator, and `ConflictError` if the call can't run."""
        child_id, call_id = split_key(key)
        turn = await self.store.load(Turn, child_id or conversation.queue[0])
        if turn is None or turn.opening.app != self.app_name or call_id not in turn.approvals:
            return
        asked = turn.approvals[call_id]
        history = partial(self.history.messages, conversation.summary, conversation.entries)
        try:
            context = with_fields(turn_context(turn, conversation, history), model_id=turn.model or "")
            tools = await self.prepare.tools(context)
        except Exception as error:
            get_logger().warning("approval_not_checked", error=describe(error))
            return
        if asked.tool_name not in tools and not self.has_all_tools:
            return
        try:
            tool = find_tool(tools, asked.tool_name)
            if tool.approver == "operator" and not operator:
                why = "" if asked.approver == "operator" else ": its tool has changed"
                raise ForbiddenError(f"Only an operator can approve the call {call_id}{why}.")
            read_arguments(tool, asked.arguments)
        except ToolError as error:
            raise ConflictError(f"The call {call_id} can't run, since its tool has changed. Deny it. {error}") from None
