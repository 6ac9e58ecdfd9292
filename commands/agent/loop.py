"""The agent loop: the model and the tools take turns until there is an answer."""

from turnlog.commands.agent.model_call import Asker
from turnlog.commands.agent.own_agent import answer_with_own_agent
from turnlog.commands.agent.prepare import (
    choose_model,
    history_of,
    offered_tools,
    open_message,
)
from turnlog.commands.agent.tool_runner import ToolCalls
from turnlog.commands.runtime.claim import Running
from turnlog.commands.runtime.ending import Ending, failed


async def answer(running: Running) -> Ending | None:
    """None means that the turn waits for an approval."""
    if running.turn.opening.detached and running.given is None:
        return failed("context_lost", "The process that held this detached turn's context has gone.")
    running.context = running.context._with(history=lambda: history_of(running))
    if running.services.setup.create_agent and running.given is None:
        return await answer_with_own_agent(running)
    model, notice = await choose_model(running)
    await model.load()
    await open_message(running, model.id, notice)
    tools = await offered_tools(running)
    asker = Asker(running, model, [tool.spec for tool in tools.values()])
    limit = running.services.config.max_model_calls
    while True:
        turn = running.turn
        if turn.unanswered_calls:
            await ToolCalls(running, tools).run()
            running.stop_if_asked()
            if running.turn.unanswered_calls:
                return None
        elif turn.replies and not turn.replies[-1].tool_calls and turn.stop_reason != "pause_turn":
            # A refused request would only be refused again in every later turn.
            return Ending("completed", stop_reason=turn.stop_reason, in_history=turn.stop_reason != "refusal")
        if len(running.turn.replies) >= limit:
            return failed("model_call_limit", f"The turn reached its limit of {limit} model calls (max_model_calls).")
        await asker.reply()
        if running.turn.unanswered_calls:
            running.stop_if_asked()
