"""Answering with an agent of the user's own."""

import inspect
from dataclasses import replace
from typing import Any

from turnlog.commands.agent.intake import take_event
from turnlog.commands.agent.prepare import (
    added_context,
    opening_events,
    set_prompt,
    wanted_model,
)
from turnlog.commands.runtime.claim import Running
from turnlog.commands.runtime.concurrency import call
from turnlog.commands.runtime.ending import Ending, failed, got_under_way
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.events.turn import (
    ErrorEvent,
    MessageEndEvent,
    ResponseCompleteEvent,
    TextDeltaEvent,
    UsageEvent,
)
from turnlog.domain.text import scrub


async def answer_with_own_agent(running: Running) -> Ending:
    setup, turn = running.services.setup, running.turn
    assert setup.create_agent is not None
    if turn.calls:
        message = "The worker stopped after the agent had called a tool, and running it again could repeat that."
        return failed("agent_interrupted", message)
    wanted = await wanted_model(running)
    default = wanted or running.conversation.model or await running.services.models.default(setup, running.context)
    running.context = running.context._with(model_id=default if isinstance(default, str) else default.id)
    added = [] if turn.started else await added_context(running)
    additions = [event for event in (*turn.additions, *added) if isinstance(event, ContextAddedEvent)]
    await set_prompt(running, additions)
    agent = await call(setup.create_agent, running.context)
    if not callable(getattr(agent, "run", None)):
        raise ConfigurationError(f"create_agent_fn must give an object with run(ctx), not {type(agent).__name__}.")
    if not turn.started:
        own_id = getattr(agent, "model_id", None)
        if isinstance(own_id, str) and own_id and not (setup.resolve_model_id and wanted):
            running.context = running.context._with(model_id=own_id)
        await running.buffer.commit([*opening_events(running.context.model_id), *added])
    await running.buffer.sync()  # The agent may act at once, so a stale owner must be fenced first.
    if setup.before_model_call:  # Its own model calls are out of sight, so a budget is held once for them all.
        await call(setup.before_model_call, running.context)
    running.stop_if_asked()
    events = agent.run(running.context)
    if not hasattr(events, "__aiter__"):
        if inspect.iscoroutine(events):
            events.close()
        raise ConfigurationError("An agent's run(ctx) must be an async generator of events.")
    try:
        return await _relay(running, events)
    finally:
        if hasattr(events, "aclose"):
            await events.aclose()


async def _relay(running: Running, events: Any) -> Ending:
    buffer, context = running.buffer, running.context
    makers = running.services.hooks.filters
    filters = [found for make in makers if (found := make(context))]
    ending = Ending("completed", stop_reason="end_turn")
    try:
        async for event in events:
            if isinstance(event, str) or type(event) is TextDeltaEvent:
                text = str(event) if isinstance(event, str) else event.text
                for text_filter in filters:
                    text = text_filter.feed(text)
                buffer.text(text)
            elif isinstance(event, ResponseCompleteEvent):
                text = event.text
                for text_filter in (found for make in makers if (found := make(context))):
                    text = text_filter.feed(text) + text_filter.flush()
                ending = replace(ending, text=scrub(text))
            elif isinstance(event, ErrorEvent):
                return failed(event.code, event.message, in_history=got_under_way(running))
            elif isinstance(event, MessageEndEvent):
                ending = replace(ending, status=event.status, stop_reason=event.stop_reason)
            elif isinstance(event, UsageEvent):
                defaults = {"model": context.model_id, "attempt": len(running.turn.usage) + 1}
                blank = {name: value for name, value in defaults.items() if not getattr(event, name)}
                take_event(buffer, event.model_copy(update=blank))
            else:
                take_event(buffer, event)
            running.stop_if_asked()
            if buffer.crowded or getattr(event, "type", None) == "tool_call_start":
                await buffer.sync()
    finally:
        rest = ""
        for text_filter in filters:
            rest = text_filter.feed(rest) + text_filter.flush()
        buffer.text(rest)
    for event in (event for text_filter in filters for event in text_filter.events()):
        buffer.add(event)
    return ending
