"""A turn's events in the chat protocol that PathFinder's web client speaks. This needs no FastAPI."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from turnlog.domain.events import child
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, events_in
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.jsonable import jsonable
from turnlog.domain.turn.usage import total_cost

Named = tuple[str, dict[str, Any]]

REMEMBERED = frozenset(
    {
        *("model_selected", "message_start", "thinking_delta", "usage", "notice"),
        *("attempt_superseded", "tool_call_start", "approval_requested", "assistant_message", "child_event"),
    }
)
"""The types that later frames depend on. An encoder that starts in mid-turn must first be given the earlier ones."""

_NAME = re.compile(r"[\w.:/-]{1,100}", re.ASCII)
_BUILT_IN_TYPES = frozenset(event.type for event in events_in(events, child))
# The client lets these two be null, and reads that as a value.
_NULLABLE = {("strategy_meta", "recordType"), ("strategy_link", "isSaved")}
_ENDS_REASONING = (
    events.ToolCallStartEvent | events.ApprovalRequestedEvent | events.ResponseCompleteEvent | events.MessageEndEvent
)


class ProtocolEncoder:
    """Encodes one turn. `strategy` is the summary of the conversation's strategy that `message_start` carries."""

    __slots__ = (
        "_children",
        "_message_id",
        "_model",
        "_model_changed",
        "_reasoning",
        "_tool_calls",
        "_usage",
        "strategy",
    )

    def __init__(self, strategy: Mapping[str, Any] | None = None, *, message_id: str = "", model: str = "") -> None:
        self.strategy = strategy or {}
        self._message_id = message_id
        self._model = model
        self._model_changed = False
        self._reasoning: list[str] = []
        self._usage: list[events.UsageEvent] = []
        self._tool_calls = 0
        self._children: dict[str, ProtocolEncoder] = {}

    def encode(self, event: Event) -> list[Named]:
        """The names and payloads that stand for an event: none for an internal one, and seldom more than one."""
        if type(event) is events.TextDeltaEvent:  # Nearly every event, and nothing depends on one.
            return [(event.type, self._payload(event))]
        if event.internal:
            return []
        return [
            (name, {key: value for key, value in data.items() if value is not None or (name, key) in _NULLABLE})
            for name, data in self._encode(event)
        ]

    def _encode(self, event: Event) -> Iterator[Named]:
        if self._reasoning and isinstance(event, _ENDS_REASONING):
            yield "reasoning", {"reasoning": "".join(self._reasoning)}
            self._reasoning = []
        if isinstance(event, events.ExtensionEvent):
            yield _extension(event)
            return
        if isinstance(event, ChildEvent):
            about = {"toolCallId": event.tool_call_id, "childId": event.operation_id, "childVersion": event.version}
            *_, (name, data) = self._children.setdefault(event.operation_id, ProtocolEncoder()).encode(event.event)
            yield event.type, {**about, "event": name, "data": data}
            return
        if isinstance(event, events.UserMessageEvent) and event.triggered:  # A client would draw an empty message.
            yield "turn_triggered", {}
            return
        self._remember(event)
        if isinstance(event, events.UsageEvent):
            totals = self._totals()
            yield "token_usage_partial", {name: totals[name] for name in ("promptTokens", "registeredToolCount")}
        yield event.type, self._payload(event)

    def _remember(self, event: Event) -> None:
        match event:
            case events.ModelSelectedEvent():
                self._model = event.model
            case events.MessageStartEvent():
                self._message_id = event.message_id
            case events.ThinkingDeltaEvent():
                self._reasoning.append(event.text)
            case events.AttemptSupersededEvent():
                self._reasoning = []
            case events.UsageEvent():
                self._usage.append(event)
                if self._model_changed and event.model:
                    self._model = event.model
            case events.NoticeEvent(code=events.MODEL_CHANGED):
                self._model_changed = True
            case events.ToolCallStartEvent():
                self._tool_calls += 1

    def _payload(self, event: Event) -> dict[str, Any]:
        match event:
            case events.TextDeltaEvent() | events.ThinkingDeltaEvent():
                return {"messageId": self._message_id, "delta": event.text}
            case events.UserMessageEvent():
                return {"messageId": event.message_id, "content": event.text, **_extras(event)}
            case events.ModelSelectedEvent():
                return {"modelId": event.model}
            case events.MessageStartEvent():
                about = {"strategyId": self.strategy.get("id"), "strategy": dict(self.strategy) or None}
                return {"messageId": event.message_id, "modelId": event.model or None, **about}
            case events.ToolCallStartEvent():
                arguments = json.dumps(event.arguments, ensure_ascii=False, default=jsonable)
                return {"id": event.tool_call_id, "name": event.tool_name, "arguments": arguments}
            case events.ToolResultEvent():
                return {"id": event.tool_call_id, "result": event.result, "outcome": event.outcome}
            case events.ResponseCompleteEvent():
                return {"messageId": self._message_id, "content": event.text, "output": event.output}
            case events.ErrorEvent():
                return {"error": event.message, "code": event.code}
            case events.MessageEndEvent():
                return {"status": event.status, "stopReason": event.stop_reason, **self._totals()}
        return _camel(event.model_dump(mode="json"))

    def _totals(self) -> dict[str, Any]:
        usage = self._usage
        prompt, completion = sum(used.input_tokens for used in usage), sum(used.output_tokens for used in usage)
        delegated = [used for encoder in self._children.values() for used in encoder._usage]
        cost = total_cost([*usage, *delegated])
        return {
            "modelId": self._model or None,
            "promptTokens": prompt,
            "completionTokens": completion,
            "totalTokens": prompt + completion,
            "cachedTokens": sum(used.cache_read_tokens for used in usage),
            "toolCallCount": self._tool_calls,
            "registeredToolCount": max((used.tools_offered for used in usage), default=0),
            "llmCallCount": len(usage),
            "subKaniPromptTokens": sum(used.input_tokens for used in delegated),
            "subKaniCompletionTokens": sum(used.output_tokens for used in delegated),
            "subKaniCallCount": len(delegated),
            "estimatedCostUsd": None if cost is None else float(cost),
        }


def _extras(event: events.UserMessageEvent) -> dict[str, Any]:
    mentions = [_camel(mention.model_dump()) for mention in event.mentions]
    files = [_camel(file.model_dump(exclude={"type"}, exclude_none=True)) for file in event.attachments]
    return {"mentions": mentions or None, "attachments": files or None}


def _extension(event: events.ExtensionEvent) -> Named:
    """Send an extension under its own name, unless that could break a frame or pass for a built-in event."""
    dumped = event.model_dump(mode="json")
    if isinstance(dumped["payload"], dict) and _NAME.fullmatch(event.name) and event.name not in _BUILT_IN_TYPES:
        return event.name, dumped["payload"]
    return event.type, dumped


def _camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel(name): value for name, value in fields.items()}
