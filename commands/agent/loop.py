"""The agent loop: the model and the tools take turns until `Turn.next_step` says to wait or end."""

from turnlog.commands.agent.model_call import ModelCaller
from turnlog.commands.agent.tool_runner import ToolRunner
from turnlog.commands.runtime.claim import Claim
from turnlog.domain.turn.steps import CallModel, End, RunTools, Wait


async def agent_loop(claim: Claim, model: ModelCaller, tools: ToolRunner, max_calls: int) -> Wait | End:
    """A turn that was approved, handed over or recovered enters here too."""
    await tools.take_decisions()
    while True:
        match step := claim.buffer.turn.next_step(max_calls):
            case CallModel():
                await model.call()
            case RunTools(calls):
                claim.stop_if_asked()
                await tools.run(calls)
                claim.stop_if_asked()
            case Wait() | End():
                return step
