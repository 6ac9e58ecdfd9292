"""OpenTelemetry spans for a turn, its model calls and its tools, by the GenAI conventions."""

import json
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnlog.adapters.telemetry.runs import ClaimedTurn
from turnlog.domain.content import Part, TextPart, ThinkingPart, ToolCallPart
from turnlog.domain.errors import OutputError
from turnlog.domain.events import internal
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import DELTAS
from turnlog.domain.jsonable import jsonable
from turnlog.domain.turn.tool_calls import split_key

_NANOSECONDS = 1000
_PROVIDERS = {"google": "gcp.gemini"}


class RunSpans:
    """Spans take the times of the events, so they don't depend on when a commit ended."""

    def __init__(self, run: ClaimedTurn, tracer: Tracer, *, content: bool) -> None:
        self._tracer, self._content, self._opening = tracer, content, run.opening
        self._tools: dict[str, Span] = {}
        self._chat: Span | None = None
        self._chat_began = run.claimed_at
        self._first_chunk_at: int | None = None
        self._answered = False
        self._tokens = [0, 0]
        self._error = "error"
        opening = run.opening
        carrier = {
            key: value for key in ("traceparent", "tracestate") if isinstance(value := opening.metadata.get(key), str)
        }
        self._turn = tracer.start_span(
            f"invoke_agent {opening.app}".strip(),
            TraceContextTextMapPropagator().extract(carrier, Context()),
            start_time=(run.claimed_at if run.resumed else run.submitted_at) * _NANOSECONDS,
            attributes={
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": opening.app,
                "gen_ai.conversation.id": opening.stream_id,
                "turnlog.operation_id": run.operation_id,
                "turnlog.tenant_id": opening.tenant_id,
                "turnlog.resumed": run.resumed,
                **({"turnlog.parent_id": opening.parent_id} if opening.parent_id else {}),
                **_model(run.model),
            },
        )
        self._parent = trace.set_span_in_context(self._turn, Context())
        self._set_content(self._turn, "gen_ai.input.messages", [_message("user", TextPart(text=opening.text))])

    def see(self, recorded: Recorded) -> None:
        event, at = recorded.event, recorded.at
        if type(event) in DELTAS:
            self._first_chunk_at = self._first_chunk_at or at
            return
        match event:
            case public.ModelSelectedEvent() | internal.FellBackEvent():
                self._turn.set_attributes(_model(event.model))
            case internal.ModelRequestEvent():
                self._chat_began, self._first_chunk_at, self._answered = at, None, False
                self._chat = self._start_chat(event.model, event.attempt)
                self._chat.set_attribute("turnlog.purpose", event.purpose)
            case internal.ModelResponseEvent() if self._chat:
                self._answered = True
                reason = event.stop_reason or "stop"
                self._chat.set_attribute("gen_ai.response.finish_reasons", [reason])
                answer = {**_message("assistant", *event.parts), "finish_reason": reason}
                self._set_content(self._chat, "gen_ai.output.messages", [answer])
            case internal.AnswerRejectedEvent() if self._chat:
                self._answered = True
                _fail(self._chat, OutputError.code)
            case public.UsageEvent():
                self._end_chat(event, at)
            case public.ToolCallStartEvent() | public.ToolResultEvent() if split_key(event.tool_call_id)[0]:
                pass  # A child's call, which has its span in the child's run.
            case public.CallPendingEvent() if span := self._tools.get(event.tool_call_id):
                span.set_attribute("turnlog.pending", event.kind)
                if event.child_id:
                    span.set_attribute("turnlog.child_id", event.child_id)
            case public.ToolCallStartEvent():
                self._tools[event.tool_call_id] = self._start_tool(event, at)
            case public.ToolResultEvent():
                self._end_tool(event, at)
            case public.ResponseCompleteEvent():
                answer = {**_message("assistant", TextPart(text=event.text)), "finish_reason": "stop"}
                self._set_content(self._turn, "gen_ai.output.messages", [answer])
            case public.ErrorEvent():
                self._error = event.code
            case public.TurnWaitingEvent():
                self._turn.set_attribute("turnlog.status", "waiting")
            case internal.TurnSuspendedEvent():
                self._turn.set_attribute("turnlog.status", "suspended")
            case public.MessageEndEvent():
                self._turn.set_attribute("turnlog.status", event.status)
                if event.stop_reason:
                    self._turn.set_attribute("gen_ai.response.finish_reasons", [event.stop_reason])
                if event.status == "failed":
                    _fail(self._turn, self._error)

    def close(self, at: int) -> None:
        self._turn.set_attributes(
            {"gen_ai.usage.input_tokens": self._tokens[0], "gen_ai.usage.output_tokens": self._tokens[1]}
        )
        for span in (*self._tools.values(), self._chat, self._turn):
            if span is not None:
                span.end(at * _NANOSECONDS)

    def trace_headers(self, call_id: str) -> Mapping[str, str]:
        """A call that began on an earlier worker has no span here, so the run's stands in."""
        headers: dict[str, str] = {}
        span = self._tools.get(call_id, self._turn)
        TraceContextTextMapPropagator().inject(headers, trace.set_span_in_context(span, Context()))
        return headers

    def _start_chat(self, model_id: str, attempt: int) -> Span:
        model, options = _model(model_id), self._opening.options
        asked = {"temperature": options.temperature, "seed": options.seed, "max_tokens": options.response_tokens}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": self._opening.stream_id,
            "turnlog.attempt": attempt,
            **model,
            **{f"gen_ai.request.{name}": value for name, value in asked.items() if value is not None},
        }
        name = f"chat {model.get('gen_ai.request.model', '')}".strip()
        return self._tracer.start_span(
            name, self._parent, SpanKind.CLIENT, attributes, start_time=self._chat_began * _NANOSECONDS
        )

    def _end_chat(self, usage: public.UsageEvent, at: int) -> None:
        self._tokens = [self._tokens[0] + usage.input_tokens, self._tokens[1] + usage.output_tokens]
        # A user's own agent logs no request, so its call is taken to begin where its last step ended.
        chat = self._chat or self._start_chat(usage.model, usage.attempt)
        if self._chat and not self._answered:
            _fail(chat, "incomplete")
        chat.set_attributes(
            {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
                # The conventions' earlier name for the same count, which many backends still read.
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "turnlog.usage.estimated": usage.estimated,
            }
        )
        if usage.cost_usd is not None:
            chat.set_attribute("turnlog.usage.cost_usd", float(usage.cost_usd))
        if self._first_chunk_at:
            chat.set_attribute("gen_ai.response.time_to_first_chunk", (self._first_chunk_at - self._chat_began) / 1e6)
        chat.end(at * _NANOSECONDS)
        self._chat, self._chat_began, self._first_chunk_at = None, at, None

    def _start_tool(self, call: public.ToolCallStartEvent, at: int) -> Span:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool_name,
            "gen_ai.tool.call.id": call.tool_call_id,
            "gen_ai.tool.type": "function",
        }
        span = self._tracer.start_span(
            f"execute_tool {call.tool_name}", self._parent, attributes=attributes, start_time=at * _NANOSECONDS
        )
        self._set_content(span, "gen_ai.tool.call.arguments", call.arguments)
        return span

    def _end_tool(self, result: public.ToolResultEvent, at: int) -> None:
        if self._chat is None and self._first_chunk_at is None:
            self._chat_began = at
        span = self._tools.pop(result.tool_call_id, None)
        if span is None:  # It began on a worker that is gone.
            return
        span.set_attribute("turnlog.outcome", result.outcome)
        self._set_content(span, "gen_ai.tool.call.result", result.result)
        if result.outcome in ("error", "unknown"):
            _fail(span, "tool_error" if result.outcome == "error" else "outcome_unknown")
        span.end(at * _NANOSECONDS)

    def _set_content(self, span: Span, name: str, value: Any) -> None:
        if self._content:
            span.set_attribute(
                name, value if isinstance(value, str) else json.dumps(jsonable(value), ensure_ascii=False)
            )


def _model(model_id: str) -> Mapping[str, str]:
    if not model_id:
        return {}
    provider, _, name = model_id.partition("/")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name or provider}


def _fail(span: Span, kind: str) -> None:
    """Mark a span as failed. It gets no description, as an error's message may quote the conversation."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _message(role: str, *parts: Part) -> dict[str, Any]:
    shown: list[dict[str, Any]] = []
    for part in parts:
        if isinstance(part, TextPart | ThinkingPart):
            shown.append({"type": "text" if part.type == "text" else "reasoning", "content": part.text})
        elif isinstance(part, ToolCallPart):
            shown.append({"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments})
    return {"role": role, "parts": shown}
