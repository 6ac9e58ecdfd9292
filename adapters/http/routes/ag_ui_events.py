"""A turn as the events of one AG-UI run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from ag_ui import core as ui

from turnlog.adapters.http.routes.front_end_replies import Posted
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event

_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_Call = events.ToolCallStartEvent | events.ApprovalRequestedEvent | events.CallPendingEvent


class AgUiEncoder:
    """Encodes one run as AG-UI events.

    `earlier` holds the client's messages that it should keep. They go back to it in snapshots, and never reach a model.
    `strategy` is the conversation's graph at the start of the run, if it has one.
    """

    asks_beside_deferred: ClassVar[bool] = True

    def __init__(
        self,
        operation_id: str,
        given: ui.RunAgentInput,
        earlier: Sequence[ui.Message],
        strategy: Any = None,
        posted: Posted | None = None,
    ) -> None:
        self._operation_id, self._thread_id, self._run_id = operation_id, given.thread_id, given.run_id
        self._state = given.state if isinstance(given.state, dict) else {}
        self._strategy, self._posted = strategy, posted or Posted()
        self._resets = len(earlier) < len(given.messages)
        self._kept: list[ui.Message] = list(earlier)
        self._attempt: list[tuple[bool, str, list[str]]] = []
        """The messages that a retry would withdraw, each as (is reasoning, message id, pieces of text)."""
        self._open: bool | None = None
        """Whether the open message is reasoning, or None if no message is open."""
        self._parent: ui.AssistantMessage | None = None
        self._called: set[str] = set()
        self._spoke = False
        self._output: Any = None
        self._usage: list[ui.TokenUsage] = []
        self._error = events.ErrorEvent(message="The turn failed.")

    def begin(self) -> Iterator[ui.BaseEvent]:
        yield ui.RunStartedEvent(
            thread_id=self._thread_id,
            run_id=self._run_id,
            protocol_version="1.0",
            metadata={"operationId": self._operation_id},
        )
        if self._resets:
            yield self._snapshot()
        if self._strategy is not None and self._strategy != self._state.get("strategy"):
            yield ui.StateSnapshotEvent(snapshot={**self._state, "strategy": self._strategy})

    def skip(self, event: Event, version: int) -> None:
        if isinstance(event, _Call):
            self._called.add(event.tool_call_id)
        self._spoke |= isinstance(event, events.TextDeltaEvent)

    def feed(self, event: Event, version: int) -> Iterator[ui.BaseEvent]:
        new_id = f"{self._operation_id}-{version}"
        match event:
            case events.TextDeltaEvent() | events.ThinkingDeltaEvent():
                yield from self._say(isinstance(event, events.ThinkingDeltaEvent), event.text, new_id)
            case events.ResponseCompleteEvent():
                self._output = event.output
                yield from self._say(False, "" if self._spoke else event.text, new_id)
            case events.ToolCallStartEvent() | events.ApprovalRequestedEvent() | events.CallPendingEvent(kind="client"):
                yield from self._call(event, new_id)
            case events.ToolResultEvent() if event.tool_call_id in self._called:
                yield from self._result(event, new_id)
            case events.AttemptSupersededEvent():
                yield from self._take_back()
            case events.UsageEvent():
                self._usage.append(_usage(event))
            case events.ErrorEvent():
                self._error = event
            case events.MessageEndEvent():
                yield from self._end(event)
            case events.ExtensionEvent():
                yield from self._extension(event)
            case _ if event.type not in _SILENT:
                yield _custom(event)

    def settle(self) -> Iterator[ui.BaseEvent]:
        yield from self._close()
        for reasoning, message_id, pieces in self._attempt:
            self._parent = None if reasoning else ui.AssistantMessage(id=message_id, content="".join(pieces))
            self._kept.append(self._parent or ui.ReasoningMessage(id=message_id, content="".join(pieces)))
        self._attempt = []

    def hand_over(self, call: events.CallPendingEvent) -> Iterator[ui.BaseEvent]:
        """Nothing, as a client runs its tools once the run has finished."""
        return iter(())

    def pause(
        self, approvals: Mapping[str, events.ApprovalRequestedEvent], client_calls: Sequence[str]
    ) -> Iterator[ui.BaseEvent]:
        yield from self._close()
        interrupts = [
            ui.Interrupt(
                id=approval_id,
                reason="tool_call",
                message=f"Run {approval.tool_name}?",
                tool_call_id=approval.tool_call_id,
                response_schema=_DECISION,
                expires_at=approval.expires_at.isoformat() if approval.expires_at else None,
            )
            for approval_id, approval in approvals.items()
        ]
        if not interrupts:
            yield self._finished(ui.RunFinishedSuccessOutcome(pending_tool_call_ids=list(client_calls)))
            return
        # This outcome has no place for them.
        metadata = {"pendingToolCallIds": list(client_calls)} if client_calls else None
        yield self._finished(ui.RunFinishedInterruptOutcome(interrupts=interrupts), metadata)

    def _say(self, reasoning: bool, text: str, new_id: str) -> Iterator[ui.BaseEvent]:
        if not text:
            return
        if self._open is not reasoning:
            yield from self._close()
            self._open = reasoning
            self._attempt.append((reasoning, new_id, []))
            if reasoning:
                yield ui.ReasoningStartEvent(message_id=new_id)
                yield ui.ReasoningMessageStartEvent(message_id=new_id, role="reasoning")
            else:
                yield ui.TextMessageStartEvent(message_id=new_id, role="assistant")
        _, message_id, pieces = self._attempt[-1]
        pieces.append(text)
        self._spoke |= not reasoning
        content = ui.ReasoningMessageContentEvent if reasoning else ui.TextMessageContentEvent
        yield content(message_id=message_id, delta=text)

    def _close(self) -> Iterator[ui.BaseEvent]:
        if self._open is True:
            yield ui.ReasoningMessageEndEvent(message_id=self._attempt[-1][1])
            yield ui.ReasoningEndEvent(message_id=self._attempt[-1][1])
        elif self._open is False:
            yield ui.TextMessageEndEvent(message_id=self._attempt[-1][1])
        self._open = None

    def _call(self, event: _Call, new_id: str) -> Iterator[ui.BaseEvent]:
        """The arguments go whole, as AG-UI has no way to withdraw a call that a retry or a token limit cut off."""
        call_id = event.tool_call_id
        if call_id in self._called:
            return
        self._called.add(call_id)
        yield from self.settle()
        if self._parent is None:
            self._parent = ui.AssistantMessage(id=new_id)
            self._kept.append(self._parent)
        arguments = json.dumps(event.arguments, ensure_ascii=False)
        call = ui.ToolCall(id=call_id, function=ui.FunctionCall(name=event.tool_name, arguments=arguments))
        self._parent.tool_calls = [*(self._parent.tool_calls or ()), call]
        yield ui.ToolCallStartEvent(
            tool_call_id=call_id, tool_call_name=event.tool_name, parent_message_id=self._parent.id
        )
        yield ui.ToolCallArgsEvent(tool_call_id=call_id, delta=arguments)
        yield ui.ToolCallEndEvent(tool_call_id=call_id)

    def _result(self, event: events.ToolResultEvent, new_id: str) -> Iterator[ui.BaseEvent]:
        self._parent = None
        posted, outcome = self._posted.results.get(event.tool_call_id), {"outcome": event.outcome}
        if posted and (event.result, event.outcome) == (posted.value, "error" if posted.error else "ok"):
            return
        # Under the client's own id, it replaces a result that came too late or that a guard changed.
        new_id = posted.message_id if posted else new_id
        result = ui.ToolMessage(id=new_id, tool_call_id=event.tool_call_id, content=event.result, metadata=outcome)
        if posted:
            self._kept = [result if kept.id == new_id else kept for kept in self._kept]
        else:
            self._kept.append(result)
        yield ui.ToolCallResultEvent(
            message_id=new_id, tool_call_id=event.tool_call_id, content=event.result, role="tool", metadata=outcome
        )

    def _take_back(self) -> Iterator[ui.BaseEvent]:
        yield from self._close()
        void, self._attempt = self._attempt, []
        if not void:
            return
        if not any(message.role == "reasoning" for message in self._kept):
            # The client keeps its own reasoning messages when a snapshot has none, so these are emptied instead.
            self._kept += [
                ui.ReasoningMessage(id=message_id, content="") for reasoning, message_id, _ in void if reasoning
            ]
        yield self._snapshot()

    def _snapshot(self) -> ui.BaseEvent:
        # Copies, as a later call joins its parent message, perhaps before this event has been written out.
        return ui.MessagesSnapshotEvent(messages=[message.model_copy() for message in self._kept])

    def _extension(self, event: events.ExtensionEvent) -> Iterator[ui.BaseEvent]:
        if event.name in ("graph_snapshot", "graph_cleared"):
            strategy = event.payload.get("graphSnapshot") if isinstance(event.payload, dict) else None
            yield ui.StateSnapshotEvent(snapshot={**self._state, "strategy": strategy})
        else:
            yield ui.CustomEvent(name=event.name if "." in event.name else f"turnlog.{event.name}", value=event.payload)

    def _end(self, event: events.MessageEndEvent) -> Iterator[ui.BaseEvent]:
        yield from self._close()
        if event.status == "failed":
            yield ui.RunErrorEvent(message=self._error.message, code=self._error.code, usage=self._usage or None)
            return
        cancelled = event.status == "cancelled"
        yield self._finished(ui.RunFinishedCancelledOutcome() if cancelled else ui.RunFinishedSuccessOutcome())

    def _finished(self, outcome: ui.RunFinishedOutcome, metadata: dict[str, Any] | None = None) -> ui.BaseEvent:
        return ui.RunFinishedEvent(
            thread_id=self._thread_id,
            run_id=self._run_id,
            outcome=outcome,
            usage=self._usage or None,
            result=self._output,
            metadata=metadata,
        )


_SILENT = frozenset(
    {"user_message", "model_selected", "message_start", "assistant_message"}
    | {"tool_call_delta", "tool_call_end", "turn_waiting"}
)


def _custom(event: Event) -> ui.BaseEvent:
    return ui.CustomEvent(name=f"turnlog.{event.type}", value=event.model_dump(mode="json"))


def _usage(event: events.UsageEvent) -> ui.TokenUsage:
    provider, _, model = event.model.partition("/")
    return ui.TokenUsage(
        provider=provider if model else None,
        model=model or provider or None,
        input_tokens=event.input_tokens,
        output_tokens=event.output_tokens,
        total_tokens=event.input_tokens + event.output_tokens,
        cached_input_tokens=event.cache_read_tokens,
        cache_write_input_tokens=event.cache_write_tokens,
    )
