"""Answering with an agent of the user's own."""

import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from turnlog.commands.agent.context import TurnContext, handed_out, with_fields
from turnlog.commands.agent.guarded_output import agent_output
from turnlog.commands.agent.hooks import Findings
from turnlog.commands.agent.model_choice import ModelChooser
from turnlog.commands.agent.models import Agent
from turnlog.commands.agent.prepare import Preparation
from turnlog.commands.agent.reply_limits import ReplySize, check_call_count
from turnlog.commands.agent.restart import AgentRun
from turnlog.commands.agent.steps import Steps
from turnlog.commands.agent.typed_answer import judge_guarded
from turnlog.commands.ports.model import ReplyLimitError
from turnlog.commands.runtime.callbacks import call
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.host import HOST_TYPES
from turnlog.domain.events.turn import ToolCallStartEvent
from turnlog.domain.turn.agent_output import AgentOutput
from turnlog.domain.turn.aggregate import unfit_answer
from turnlog.domain.turn.steps import End


async def run_own_agent(
    claim: Claim,
    context: TurnContext,
    prepare: Preparation,
    chooser: ModelChooser,
    repository: Repository,
    config: Config,
) -> End:
    setup = prepare.setup
    assert setup.create_agent is not None
    buffer, started = claim.buffer, claim.buffer.turn.started
    ruled = None if started else await chooser.ruled(context)
    model_id = buffer.turn.model or ruled or await chooser.id_for_own_agent(context, claim.conversation)
    context = with_fields(context, model_id=model_id)
    added = [] if started else await prepare.added_context(context)
    context = await prepare.with_prompt(context, [*buffer.turn.additions, *added], None)
    steps = Steps(buffer, context, None, setup.guards.on_tool_result, config.max_tool_result_bytes)
    agent = await call(setup.create_agent, handed_out(context))
    if not callable(getattr(agent, "run", None)):
        raise ConfigurationError(f"create_agent_fn must give an object with run(ctx), not {type(agent).__name__}.")
    if not started:
        own_id = getattr(agent, "model_id", None)
        if (
            isinstance(own_id, str)
            and own_id
            and not (ruled or (setup.resolve_model_id and context.options.names_model))
        ):
            context = with_fields(context, model_id=own_id)
        await buffer.commit(lambda turn: turn.start_message(context.model_id, new_id("msg"), added))
    await buffer.sync()  # The agent may act at once, so a stale owner must be fenced first.
    await prepare.before_model_call(context)  # Its own model calls are out of sight, so this is once for them all.
    types = None if buffer.turn.steps else [HOST_TYPES]
    run = AgentRun(buffer, await repository.events(buffer.turn.id, types) if started else [])
    claim.stop_if_asked()
    size = ReplySize(config.max_reply_chars, "The agent's output")
    try:
        async with (
            agent_items(agent, with_fields(handed_out(context), step=steps.step)) as raw,
            aclosing(agent_output(raw, setup.guards, context, size)) if setup.guards else nullcontext(raw) as items,
        ):
            end = await _log_items(claim, items, context, prepare, run, steps, config)
    finally:
        steps.close()
    steps.check()
    if context.output_schema is None or end.status != "completed" or end.stop_reason == "refusal":
        return end
    buffer.seal()
    # Its model is out of reach, so an answer that does not fit can't be sent back.
    text = end.text or run.last_text
    type_check = setup.type_checks.get(context.operation_id)
    output, errors = await judge_guarded(context, config, type_check, setup.guards.on_output, text)
    return unfit_answer(errors, in_history=bool(buffer.turn.calls)) if errors else replace(end, output=output)


@asynccontextmanager
async def agent_items(agent: Agent, context: TurnContext) -> AsyncIterator[AsyncIterator[object]]:
    """Start an agent, and close it afterwards."""
    items: Any = agent.run(context)
    if not hasattr(items, "__aiter__"):
        if inspect.iscoroutine(items):
            items.close()
        raise ConfigurationError("An agent's run(ctx) must be an async generator of events.")
    try:
        yield items
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()


async def _log_items(
    claim: Claim,
    items: AsyncIterator[object],
    context: TurnContext,
    prepare: Preparation,
    run: AgentRun,
    steps: Steps,
    config: Config,
) -> End:
    buffer, output = claim.buffer, AgentOutput("agent", partial(prepare.text_filters, context), prepare.setup.events)
    size = ReplySize(config.max_reply_chars, "The agent's output")
    try:
        async for item in items:
            steps.check()
            read = output.read(item)
            size.add(read or item)
            if type(read) is ToolCallStartEvent:
                check_call_count(len(buffer.turn.calls) - len(buffer.turn.results) + 1, config.max_tool_calls)
            run.add(read)
            if output.end.error:
                return replace(output.end, text=None, in_history=buffer.execute(lambda turn: turn.has_output))
            claim.stop_if_asked()
            if buffer.crowded or type(read) is ToolCallStartEvent:
                await buffer.sync()
    except ReplyLimitError as error:
        # In the history, so much text could fail every later turn too.
        return replace(End.failed(error.code, str(error), in_history=False), text="")
    finally:
        run.add(output.flush())
    run.finish()
    for event in await prepare.reviewed(context, Findings(output.found(), buffer.turn)):
        buffer.add(event)
    return output.end
