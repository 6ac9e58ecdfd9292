"""A model that says what a test tells it to."""

import inspect
import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from turnlog.adapters.models.offline import OfflineModel
from turnlog.adapters.models.typed.schema import plain_schema
from turnlog.commands.ports.model import ModelItem, ModelReply, ModelRequest, Prepared
from turnlog.commands.runtime.callbacks import check_callback
from turnlog.domain.content import Part, TextPart, ThinkingPart, ToolCallPart, unshared
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import TextDeltaEvent, ThinkingDeltaEvent, ToolCallStartEvent, UsageEvent
from turnlog.domain.turn.usage import TokenCounts


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call, for a `ScriptedModel`'s script to yield.

    Args:
        name: The tool's name.
        arguments: Its arguments, which must be plain JSON.
        id: The call's id. By default a new one is made each time that it is yielded.
    """

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = field(default=None, kw_only=True)


Script = Callable[[ModelRequest], AsyncIterable[str | ToolCall | Event]]


class ScriptedModel(OfflineModel):
    """A model for tests, which answers with whatever its script yields.

    Args:
        script: An async generator function, called with the `ModelRequest` of each model call. It yields text chunks,
            `ToolCall`s and typed events.
        id: The model's id in the log.
        context_window: In tokens.

    Raises:
        ConfigurationError: `script` is not callable, or is a sync generator function or a coroutine function.
    """

    def __init__(self, script: Script, *, id: str = "scripted", context_window: int = 1_000_000) -> None:
        if not callable(script) or inspect.isgeneratorfunction(script) or inspect.iscoroutinefunction(script):
            raise ConfigurationError("A script is an async generator function: async def script(request): yield ...")
        check_callback("A script", script, "request", may_yield=True)
        super().__init__(id, context_window)
        self._script = script

    async def stream(self, prepared: Prepared) -> AsyncGenerator[ModelItem, None]:
        reply = _Reply()
        add_text = reply.text.append
        request = replace(prepared.request, messages=unshared(list(prepared.request.messages)))
        if request.output_schema is not None and (copy := plain_schema(request.output_schema)) is not None:
            request = replace(request, output_schema=copy)
        items = self._script(request)
        try:
            async for item in items:
                if isinstance(item, str):
                    add_text(item)
                    yield item
                elif (passed_on := reply.take(item)) is not None:
                    yield passed_on
        finally:
            if isinstance(items, AsyncGenerator):
                await items.aclose()
        yield reply.finish()


class _Reply:
    """Collects what a script yields into parts, in order."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self._thinking: list[str] = []
        self._parts: list[Part] = []

    def take(self, item: object) -> ModelItem | None:
        match item:
            case TextDeltaEvent():
                self.text.append(item.text)
                return item.text
            case ThinkingDeltaEvent():
                if self.text:
                    self._close_parts()
                self._thinking.append(item.text)
                return item
            case ToolCall():
                self._add_call(item.id, item.name, item.arguments)
            case ToolCallStartEvent():
                self._add_call(item.tool_call_id, item.tool_name, item.arguments)
            case UsageEvent():
                cost = None if item.cost_usd is None else Decimal(item.cost_usd)
                return TokenCounts(
                    item.input_tokens, item.output_tokens, item.cache_read_tokens, item.cache_write_tokens, cost
                )
            case Event():
                return item
            case _:
                raise ConfigurationError(f"A script yields text, a ToolCall or an event, not {type(item).__name__}.")
        return None

    def finish(self) -> ModelReply:
        self._close_parts()
        calls = any(isinstance(part, ToolCallPart) for part in self._parts)
        return ModelReply(self._parts, "tool_use" if calls else "end_turn")

    def _add_call(self, call_id: str | None, name: str, arguments: Mapping[str, Any]) -> None:
        self._close_parts()
        try:
            # A real model's arguments arrive as JSON, and a script's must survive the log in the same way.
            as_json = json.loads(json.dumps({**arguments}, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"The scripted arguments of {name} are not a JSON object: {error}") from error
        self._parts.append(ToolCallPart(id=call_id or f"call_{uuid.uuid4().hex[:16]}", name=name, arguments=as_json))

    def _close_parts(self) -> None:
        if self._thinking:
            self._parts.append(ThinkingPart(text="".join(self._thinking)))
            self._thinking.clear()
        if self.text:
            self._parts.append(TextPart(text="".join(self.text)))
            self.text.clear()
