"""A turn as the chunks of the AI SDK's UI message stream. The assistant message's id is the turn's operation id."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from turnlog.adapters.http.host_events import SentHostEvent
from turnlog.adapters.http.routes.front_end_replies import Posted
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event
from turnlog.domain.jsonable import json_text, jsonable
from turnlog.domain.text import nests_deeper_than
from turnlog.domain.turn.tool_calls import split_key

Chunk = dict[str, Any]

_Call = events.ToolCallStartEvent | events.ApprovalRequestedEvent | events.CallPendingEvent
_FINISH_REASONS = {
    "max_tokens": "length",
    "length": "length",
    "refusal": "content-filter",
    "content_filter": "content-filter",
}
_SILENT = frozenset(
    {"user_message", "model_selected", "message_start", "assistant_message", "tool_call_end", "turn_waiting"}
)
# The client's JSON parser throws on these keys, and would end the stream.
_FORBIDDEN_KEYS = re.compile(r'"(?:__proto__|prototype)": ')
# The client posts its messages back, and a body that nests 64 deep is refused.
_DEEPEST = 48


class AiSdkEncoder:
    """Encodes one run as AI SDK chunks. `can_reset` allows `reset-step`, on which clients before 7.0.70 throw."""

    asks_beside_deferred: ClassVar[bool] = False

    def __init__(self, operation_id: str, *, can_reset: bool, posted: Posted | None = None) -> None:
        self._operation_id, self._can_reset, self._posted = operation_id, can_reset, posted or Posted()
        self._part: tuple[str, str] | None = None
        self._in_step = False
        self._step_is_final = False
        """Whether the step's model call is over, so that no retry can withdraw it."""
        self._partial_calls: dict[str, str] = {}
        """The names of the calls whose arguments are still coming."""
        self._called: set[str] = set()
        self._of_this_step: set[str] = set()
        self._approved: set[str] = set()
        self._output: dict[str, Any] = {}
        self._lasting: list[Chunk] = []
        """The host's events in this step. A retry withdraws the step, but not them."""
        self._spoke = False
        self._model: str | None = None
        self._model_changed = False
        self._tokens = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
        self._error = "The turn failed."

    def begin(self) -> Iterator[Chunk]:
        yield {"type": "start", "messageId": self._operation_id}
        for call_id, (value, error, _) in self._posted.results.items():
            # Marked as the server's from now on, or the client would send it again whenever a run ends.
            yield _tool("output-error", call_id, errorText=value) if error else _output(call_id, _safe(value))

    def skip(self, event: Event, version: int) -> None:
        list(self.feed(event, version))
        if isinstance(event, events.TurnWaitingEvent):
            list(self._finish_step())

    def feed(self, event: Event, version: int) -> Iterator[Chunk]:
        match event:
            case events.TextDeltaEvent():
                yield from self._say("text", event.text, version)
            case events.ThinkingDeltaEvent():
                yield from self._say("reasoning", event.text, version)
            case events.ResponseCompleteEvent():
                self._output = {} if event.output is None else {"output": _safe(event.output)}
                yield from self._say("text", "" if self._spoke else event.text, version)
            case events.ModelSelectedEvent():
                self._model = event.model
            case events.ToolCallDeltaEvent():
                yield from self._fragment(event)
            case events.ToolCallStartEvent() | events.ApprovalRequestedEvent():
                yield from self._call(event)
            case events.ApprovalDecidedEvent(approved=True):
                self._approved.add(event.tool_call_id)
                yield _data(event.type, event.model_dump(mode="json"))
            case events.CallPendingEvent():
                yield from self._pending(event)
            case events.ToolResultEvent() if event.tool_call_id in self._called and not self._is_as_posted(event):
                yield _result(event)
            case events.AttemptSupersededEvent():
                yield from self._take_back(event)
            case events.NoticeEvent(code=events.MODEL_CHANGED):
                self._model_changed = True
                yield _data(event.type, event.model_dump(mode="json"))
            case events.UsageEvent():
                if self._model_changed and event.model:
                    self._model = event.model
                self._tokens["inputTokens"] += event.input_tokens
                self._tokens["outputTokens"] += event.output_tokens
                self._tokens["totalTokens"] += event.input_tokens + event.output_tokens
            case events.ErrorEvent():
                self._error = event.message
            case events.MessageEndEvent():
                yield from self._end(event)
            case SentHostEvent():
                self._lasting.append(chunk := _data(event.name, event.payload))
                yield chunk
            case events.ExtensionEvent():
                yield _data(event.name, event.payload)
            case _ if event.type not in _SILENT:
                yield _data(event.type, event.model_dump(mode="json"))

    def settle(self) -> Iterator[Chunk]:
        self._step_is_final = self._in_step
        yield from self._close()

    def hand_over(self, call: events.CallPendingEvent) -> Iterator[Chunk]:
        yield {**_input(call), "providerExecuted": False}

    def pause(
        self, approvals: Mapping[str, events.ApprovalRequestedEvent], client_calls: Sequence[str]
    ) -> Iterator[Chunk]:
        for approval_id, approval in approvals.items():
            if approval.tool_call_id not in self._posted.asked:  # Asking again would undo a decision made meanwhile.
                yield {"type": "tool-approval-request", "approvalId": approval_id, "toolCallId": approval.tool_call_id}
        yield from self._finish_step()
        yield self._finish("tool-calls")

    def _say(self, kind: str, text: str, version: int) -> Iterator[Chunk]:
        if not text:
            return
        yield from self._model_step()
        if self._part is None or self._part[0] != kind:
            yield from self._close()
            self._part = kind, f"{kind}-{version}"
            yield {"type": f"{kind}-start", "id": self._part[1]}
        self._spoke |= kind == "text"
        yield {"type": f"{kind}-delta", "id": self._part[1], "delta": text}

    def _fragment(self, event: events.ToolCallDeltaEvent) -> Iterator[Chunk]:
        call_id = event.tool_call_id
        if event.tool_name and call_id not in self._partial_calls and call_id not in self._called:
            yield from self._model_step()
            yield from self._close()
            self._partial_calls[call_id] = event.tool_name
            yield _tool("input-start", call_id, toolName=event.tool_name)
        if call_id in self._partial_calls and event.args_delta:
            yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": event.args_delta}

    def _call(self, event: _Call) -> Iterator[Chunk]:
        if event.tool_call_id in self._called:
            return
        if self._needs_a_step(event):
            yield from self._model_step()
        yield from self._close()
        self._called.add(event.tool_call_id)
        self._of_this_step.add(event.tool_call_id)
        self._partial_calls.pop(event.tool_call_id, None)
        self._step_is_final = True
        yield _input(event)

    def _needs_a_step(self, event: _Call) -> bool:
        """The client sends its answers by the state of the last step, so a call joins that step where it can.

        A child's approval can't: no decision is sent while the step has an open call, as the one that delegated is.
        """
        if isinstance(event, events.ApprovalRequestedEvent) and split_key(event.tool_call_id)[0]:
            return not all(split_key(call_id)[0] for call_id in self._of_this_step) or not self._of_this_step
        return not (self._in_step or self._step_is_final)

    def _pending(self, event: events.CallPendingEvent) -> Iterator[Chunk]:
        if event.kind == "client":
            yield from self._call(event)
            return
        if event.tool_call_id in self._approved & self._of_this_step:  # Or its decision would look unsent.
            yield _input(event)
        yield _data(event.type, event.model_dump(mode="json"))

    def _is_as_posted(self, event: events.ToolResultEvent) -> bool:
        """The client then keeps its own value, which may be a number or the like. The log has only text."""
        if (posted := self._posted.results.get(event.tool_call_id)) is None:
            return False
        text = posted.value if isinstance(posted.value, str) else json_text(posted.value)
        return (event.result, event.outcome) == (text, "error" if posted.error else "ok")

    def _model_step(self) -> Iterator[Chunk]:
        """Each model call opens a step, so a retry takes back exactly the last step."""
        if self._step_is_final:
            yield from self._finish_step()
        if not self._in_step:
            self._in_step, self._step_is_final, self._lasting = True, False, []
            self._of_this_step = set()
            yield {"type": "start-step"}

    def _close(self) -> Iterator[Chunk]:
        if self._part:
            yield {"type": f"{self._part[0]}-end", "id": self._part[1]}
            self._part = None

    def _finish_step(self) -> Iterator[Chunk]:
        yield from self._close()
        for call_id, name in self._partial_calls.items():
            yield _tool("input-error", call_id, toolName=name, input={}, errorText="The call was never made.")
        self._partial_calls = {}
        if self._in_step:
            self._in_step = False
            yield {"type": "finish-step"}

    def _take_back(self, event: events.AttemptSupersededEvent) -> Iterator[Chunk]:
        if not self._in_step or self._step_is_final:
            return
        if self._can_reset:
            self._part, self._partial_calls = None, {}
            yield {"type": "reset-step"}
        else:
            yield from self._close()
            yield {"type": "data-attempt_superseded", "data": {"attempt": event.attempt}}
            yield from self._finish_step()
        yield from self._lasting

    def _end(self, event: events.MessageEndEvent) -> Iterator[Chunk]:
        yield from self._finish_step()
        if event.status == "failed":
            yield {"type": "error", "errorText": self._error}
            yield self._finish("error")
        elif event.status == "cancelled":
            yield {"type": "abort", "reason": "cancelled"}
        else:
            yield self._finish(_FINISH_REASONS.get(event.stop_reason or "", "stop"))

    def _finish(self, reason: str) -> Chunk:
        metadata = {"model": self._model, "usage": dict(self._tokens), **self._output}
        return {"type": "finish", "finishReason": reason, "messageMetadata": metadata}


def _tool(kind: str, call_id: str, **fields: Any) -> Chunk:
    # `providerExecuted` keeps the client from running the tool itself, or from asking again once it has a result.
    return {"type": f"tool-{kind}", "toolCallId": call_id, **fields, "providerExecuted": True}


def _input(call: _Call) -> Chunk:
    return _tool("input-available", call.tool_call_id, toolName=call.tool_name, input=_safe(call.arguments))


def _output(call_id: str, value: Any) -> Chunk:
    return _tool("output-available", call_id, output=value)


def _result(event: events.ToolResultEvent) -> Chunk:
    if event.outcome == "denied":
        return {"type": "tool-output-denied", "toolCallId": event.tool_call_id}
    if event.outcome != "ok":
        return _tool("output-error", event.tool_call_id, errorText=event.result)
    return _output(event.tool_call_id, _structured(event.result))


def _structured(result: str) -> Any:
    """Parse a result that is a JSON object or array, since the client's component for the tool reads its fields."""
    if not result.startswith(("{", "[")):
        return result
    try:
        value = json.loads(result)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return result
    return _safe(value)


def _data(name: str, payload: Any) -> Chunk:
    return {"type": f"data-{name}", "data": _safe(payload), "transient": True}


def _safe(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False, default=jsonable)
    return text if _FORBIDDEN_KEYS.search(text) or nests_deeper_than(value, _DEEPEST) else value
