"""LangGraph's `astream_events(version="v2")`, as turnlog's events."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.adapters.langgraph import reading
from turnlog.adapters.langgraph.calls import Calls
from turnlog.adapters.langgraph.floor import Floor
from turnlog.adapters.langgraph.reading import field
from turnlog.adapters.langgraph.values import extension, plain
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, TimestampedEvent

_STATE = ("input", "output", "chunk")
_TEXTS = (events.TextDeltaEvent, events.ThinkingDeltaEvent)


class EventTranspiler:
    """Converts LangGraph's `astream_events(version="v2")` to turnlog's events. It keeps no state between streams."""

    async def transpile(self, raw_events: AsyncIterable[Any] | Iterable[Any]) -> AsyncIterator[TimestampedEvent]:
        """Convert the events of one run of a graph.

        An exception from `raw_events` itself is the graph's failure, and passes through.

        Args:
            raw_events: LangGraph's events, as a sync or async iterable.

        Yields:
            turnlog's events, timed from the start of the stream. A raw event that is malformed, or has no counterpart,
                becomes an `ExtensionEvent`. The last is `message_end`, if any model call finished.
        """
        began, run = time.monotonic(), GraphRun()
        source = aiter(raw_events) if isinstance(raw_events, AsyncIterable) else _each(raw_events)
        try:
            async for raw in source:
                for event in run.feed(raw):
                    yield TimestampedEvent(event, (time.monotonic() - began) * 1000)
        except Exception:
            for event in run.floor.end_all():
                yield TimestampedEvent(event, (time.monotonic() - began) * 1000)
            raise
        finally:
            if close := getattr(source, "aclose", None):
                await close()
        for event in run.floor.end_all():
            yield TimestampedEvent(event, (time.monotonic() - began) * 1000)
        if run.answered:
            yield TimestampedEvent(
                events.MessageEndEvent(stop_reason=run.stop_reason), (time.monotonic() - began) * 1000
            )


async def _each(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


@dataclass
class _ModelRun:
    attempt: int
    model: str
    visible: bool
    text: str = ""
    thought: bool = False


class GraphRun:
    """Converts one run of a graph. A model call that `is_visible` rejects shows only its usage and its tool runs."""

    def __init__(self, is_visible: Callable[[Any], bool] = lambda raw: True, gap: str = "") -> None:
        """`gap` goes between the texts of two model calls."""
        self.floor = Floor(gap)
        self.answered = False
        self.stop_reason: str | None = None
        self._is_visible = is_visible
        self._calls = Calls()
        self._models: dict[str, _ModelRun] = {}
        self._attempts = 0
        self._failed: _ModelRun | None = None

    def feed(self, raw: Any) -> list[Event]:
        found: list[Event] = []
        try:
            for event in self._read(raw):
                found += self._tool_call(event) if isinstance(event, events.ToolCallStartEvent) else [event]
        except Exception:
            payload = plain(raw)
            kind = payload.get("event") if isinstance(payload, dict) else None
            found.append(
                events.ExtensionEvent(name=kind if kind and isinstance(kind, str) else "unknown", payload=payload)
            )
        return found

    def _tool_call(self, start: Event) -> Iterator[Event]:
        """A call ends a paragraph and can't wait to be logged, so another branch's unfinished text moves behind it."""
        if (speaker := self.floor.midway) in self._models:
            self.floor.take_back(speaker)
            reason = "Another branch of the graph called a tool."
            yield events.AttemptSupersededEvent(attempt=self._models[speaker].attempt, reason=reason)
            yield from self.floor.again()
        self._failed = None
        yield start
        yield from self.floor.after_tool_call()

    def _read(self, raw: Any) -> Iterator[Event]:
        kind, name, run = raw["event"], raw.get("name") or "", str(raw.get("run_id") or "")
        data = raw.get("data", {})
        match kind:
            case "on_chat_model_start":
                yield from self._model_started(run, raw)
            case "on_chat_model_stream":
                yield from self._chunk(run, self._model(run, raw), data["chunk"])
            case "on_chat_model_end":
                yield from self._model_ended(run, self._model(run, raw), data["output"])
            case "on_chat_model_error":
                yield from self._model_failed(run)
                yield events.ExtensionEvent(name=kind, payload={"error": reading.error_text(data["error"])})
            case "on_tool_start" if name:
                yield from self._calls.start(run, name, data.get("input"), data.get("tool_call_id"))
            case "on_tool_end":
                yield from self._result(run, name, reading.tool_message(data["output"]))
            case "on_tool_error":
                yield from self._tool_failed(run, name, data["error"], data.get("tool_call_id"))
            case "on_custom_event":
                yield from extension(name or kind, raw.get("data"))
            case "on_chain_start" | "on_chain_stream" | "on_chain_end" | "on_chain_error":
                rest = {key: value for key, value in data.items() if key not in _STATE}
                yield from self._from_state(raw, data)
                yield events.ExtensionEvent(name=kind, payload=plain({"name": name, **rest}))
            case _:
                yield events.ExtensionEvent(name=kind or "unknown", payload=plain(raw.get("data", raw)))

    def _model(self, run: str, raw: Any) -> _ModelRun:
        if run not in self._models:
            self._attempts += 1
            name = field(raw, "metadata", "ls_model_name") or raw.get("name") or ""
            self._models[run] = _ModelRun(self._attempts, str(name), self._is_visible(raw))
        return self._models[run]

    def _model_started(self, run: str, raw: Any) -> Iterator[Event]:
        model = self._model(run, raw)
        if model.attempt == 1:
            yield events.MessageStartEvent(message_id=run, model=model.model)
        if self._failed and model.visible:
            yield events.AttemptSupersededEvent(attempt=self._failed.attempt, reason="The graph called a model again.")
            self._failed = None
            yield from self.floor.again()

    def _chunk(self, run: str, model: _ModelRun, chunk: Any) -> Iterator[Event]:
        if not model.visible:
            return
        fragments = field(chunk, "tool_call_chunks") or ()
        if not fragments or field(chunk, "content") is not None:
            for event in reading.content_events(chunk):
                if isinstance(event, events.TextDeltaEvent):
                    model.text += event.text
                model.thought |= isinstance(event, events.ThinkingDeltaEvent)
                yield from self.floor.say(run, event)
        for fragment in fragments:
            yield from self._calls.fragment(run, fragment)

    def _model_ended(self, run: str, model: _ModelRun, message: Any) -> Iterator[Event]:
        del self._models[run]
        if message is None or isinstance(message, int | float | list):
            yield from self.floor.end(run)
            raise TypeError("A model's output is a message.")
        self.answered = True
        self._calls.requested(run, field(message, "tool_calls"))
        if model.visible and (isinstance(message, str) or field(message, "content") is not None):
            for event in reading.content_events(message):
                streamed = model.thought if isinstance(event, events.ThinkingDeltaEvent) else bool(model.text)
                if not streamed and (isinstance(event, _TEXTS) or not model.thought):
                    yield from self.floor.say(run, event)
        yield from self.floor.end(run)
        details = field(message, "response_metadata")
        if model.visible:
            reason = field(details, "finish_reason") or field(details, "stop_reason")
            self.stop_reason = str(reason) if reason else None
        if usage := reading.usage_of(message, model.model or field(details, "model_name") or "", model.attempt):
            yield usage

    def _model_failed(self, run: str) -> Iterator[Event]:
        self._calls.abandon(run)
        model = self._models.pop(run, None)
        if model and model.visible:
            self._failed = model
        return self.floor.drop(run)

    def _result(self, run: str, name: str, output: Any) -> Iterator[Event]:
        return self._calls.end(run, name, field(output, "tool_call_id"), *reading.result_of(output))

    def _tool_failed(self, run: str, name: str, error: Any, given_id: str | None) -> Iterator[Event]:
        # LangGraph uses these exceptions for control flow. A ParentCommand's text would be the parent graph's state.
        if type(error).__name__ == "ParentCommand":
            return self._calls.end(run, name, given_id, "", "ok")
        if type(error).__name__ == "GraphInterrupt":
            return self._calls.end(run, name, given_id, "The graph paused here to ask the user.", "unknown")
        return self._calls.end(run, name, given_id, reading.error_text(error), "error")

    def _from_state(self, raw: Any, data: Mapping[str, Any]) -> Iterator[Event]:
        """Two things show only in the state: a pause, and the answer to a call that ran no tool."""
        if not raw.get("parent_ids") and (pauses := field(data, "chunk", "__interrupt__")):
            for pause in pauses:
                payload = {"id": field(pause, "id"), "value": field(pause, "value")}
                yield from extension("interrupt", payload)
        messages = field(data, "output", "messages")
        if isinstance(messages, list):
            first = len(messages)
            while first and field(messages[first - 1], "tool_call_id"):
                first -= 1
            for message in messages[first:]:
                if self._calls.never_ran(field(message, "tool_call_id")):
                    yield from self._result("", "", message)
