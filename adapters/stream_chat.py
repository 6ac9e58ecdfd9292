"""An agent's answer in the chat protocol, with no store behind it."""

import inspect
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from turnlog.adapters.http.protocol import ProtocolEncoder
from turnlog.adapters.langgraph.reading import plain
from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.models import Agent
from turnlog.commands.agent.tool_runner import INTERRUPTED
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.content import Message, text_message
from turnlog.domain.errors import ConfigurationError, InvalidInputError, RuleError, TurnlogError
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, TimestampedEvent
from turnlog.domain.strategy.extractors import tool_result_to_events
from turnlog.domain.turn.aggregate import Turn

_OPENING = (events.UserMessageEvent, events.ModelSelectedEvent, events.MessageStartEvent)


async def stream_chat(agent: Agent, message: str, *, model_id: str = "") -> AsyncGenerator[dict[str, Any], None]:
    """Run `agent.run(ctx)` and yield `{"type", "data"}` events, without `message_start`. `message_end` is last.

    Nothing is stored, so nothing can be resumed. Closing this generator stops the agent.
    """
    if not callable(getattr(agent, "run", None)):
        raise ConfigurationError(f"stream_chat takes an object with run(ctx), not {type(agent).__name__}.")
    if not isinstance(message, str) or not message.strip():
        raise InvalidInputError("The message must be a string that is not blank.")

    async def history() -> list[Message]:
        return [text_message("user", message)]

    own_id = getattr(agent, "model_id", "")
    model_id = model_id or (own_id if isinstance(own_id, str) else "")
    context = TurnContext(operation_id=new_id("op", 12), message=message, model_id=model_id, history=history)
    encoder = ProtocolEncoder(message_id=new_id("msg"), model=model_id)
    async with aclosing(_answer(agent, context)) as answer:
        async for event in answer:
            for name, data in encoder.encode(event):
                yield {"type": name, "data": data}


async def _answer(agent: Agent, context: TurnContext) -> AsyncGenerator[Event, None]:
    answer, source = _Answer(context), None
    try:
        source = agent.run(context)
        if inspect.iscoroutine(source):
            source.close()
        if not hasattr(source, "__aiter__"):
            raise ConfigurationError("An agent's run(ctx) must be an async generator of events.")
        async for item in source:
            for event in answer.take(item):
                yield event
            if answer.error:
                break
    except TurnlogError as error:
        answer.error = events.ErrorEvent(code=error.code, message=str(error) or error.code)
    except Exception as error:  # Its text may hold a secret, and these events are meant for a client.
        get_logger().error("agent_failed", error=describe(error))
        answer.error = events.ErrorEvent(code="internal_error", message="The agent failed with an internal error.")
    finally:
        if close := getattr(source, "aclose", None):
            await close()
    for event in answer.finish():
        yield event


class _Answer:
    """Keeps an agent's events to the rules of a turn, and holds back those that close one."""

    def __init__(self, context: TurnContext) -> None:
        self.error: events.ErrorEvent | None = None
        self._text: str | None = None
        self._end = events.MessageEndEvent(stop_reason="end_turn")
        self._turn = Turn.begin(context.operation_id, events.UserMessageEvent(text=context.message))
        self._turn.record(events.MessageStartEvent())

    def take(self, item: object) -> Iterator[Event]:
        match event := item.event if isinstance(item, TimestampedEvent) else item:
            case str():
                yield from self._checked(events.TextDeltaEvent(text=event)) if event else ()
            case events.ResponseCompleteEvent():
                self._text = event.text
            case events.ErrorEvent():
                self.error = event
            case events.MessageEndEvent():
                self._end = event
            case events.ExtensionEvent():
                yield events.ExtensionEvent(name=event.name, payload=plain(event.payload))
            case Event():
                if not isinstance(event, _OPENING):
                    yield from self._checked(event)
            case _:
                yield events.ExtensionEvent(name=type(event).__name__, payload=plain(event))

    def finish(self) -> Iterator[Event]:
        for call_id in self._turn.open_calls:
            yield events.ToolResultEvent(tool_call_id=call_id, result=INTERRUPTED, outcome="unknown")
        yield events.ResponseCompleteEvent(text=self._turn.text if self._text is None else self._text)
        if self.error:
            yield self.error
        yield events.MessageEndEvent(status="failed", stop_reason="failed") if self.error else self._end

    def _checked(self, event: Event) -> Iterator[Event]:
        try:
            self._turn.record(event)
        except RuleError:
            yield events.ExtensionEvent(name=event.type, payload=plain(event))
            return
        yield event
        if isinstance(event, events.ToolResultEvent) and event.outcome == "ok":
            for found in tool_result_to_events(event.result):
                yield events.ExtensionEvent(name=found["type"], payload=plain(found["data"]))
