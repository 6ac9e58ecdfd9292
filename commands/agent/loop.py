"""The agent loop: the model and the tools take turns until `Turn.next_step` says to wait or end."""

from turnlog.commands.agent.model_call import ModelCaller
from turnlog.commands.agent.tool_runner import ToolRunner
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.config import Config
from turnlog.domain.turn.steps import CallModel, End, RunTools, Wait


async def agent_loop(claim: Claim, model: ModelCaller, tools: ToolRunner, config: Config) -> Wait | End:
    """A turn that was woken, handed over or recovered enters here too."""
    await tools.take_answers()
    while True:
        match step := claim.buffer.turn.next_step(config.max_model_calls, config.output_retries):
            case CallModel():
                await model.call()
            case RunTools(calls):
                claim.stop_if_asked()
                await tools.run(calls)
                claim.stop_if_asked()
            case Wait() | End():
                return step
