"""The part of a graph's run that its user is to see."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from turnlog.adapters.langgraph.reading import field, text_of
from turnlog.adapters.langgraph.transpiler import GraphRun
from turnlog.adapters.langgraph.values import extension, plain
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event

_STOP_REASONS = {"length": "max_tokens", "max_tokens": "max_tokens", "content_filter": "refusal", "refusal": "refusal"}


class Answer:
    def __init__(self, nodes: set[str] | None) -> None:
        self.questions: list[Any] = []
        """The interrupts that the run raised."""
        self.has_output = False
        self._nodes = nodes
        self._run = GraphRun(self._is_visible, gap="\n\n")
        self._tool_runs: set[str] = set()
        self._text: list[str] = []
        self._final: Any = None

    def feed(self, raw: Any) -> Iterator[Event]:
        kind, is_root = raw["event"], not raw.get("parent_ids")
        if kind == "on_tool_start":
            self._tool_runs.add(raw["run_id"])
        elif kind == "on_chain_end" and is_root:
            self._final = field(raw, "data", "output")
        elif kind == "on_chain_stream" and is_root and (raised := field(raw, "data", "chunk", "__interrupt__")):
            self.questions += raised
            return
        for event in self._run.feed(raw):
            if isinstance(event, events.ExtensionEvent) and event.name == kind:
                continue  # A step of the graph, which may hold prompts, documents and state.
            if isinstance(event, events.TextDeltaEvent):
                self._text.append(event.text)
            self.has_output |= isinstance(event, events.TextDeltaEvent | events.ToolCallStartEvent)
            yield event

    def held_back(self) -> Iterator[Event]:
        """The text of speakers that still waited when the run ended."""
        for event in self._run.floor.end_all():
            if isinstance(event, events.TextDeltaEvent):
                self._text.append(event.text)
                self.has_output = True
            yield event

    def closing_words(self, questions: Sequence[Any], earlier: Sequence[Any]) -> Iterator[Event]:
        """The questions, or else text that a node wrote without a model. `earlier` is the messages of past turns."""
        for number, question in enumerate(questions):
            value = field(question, "value")
            yield from extension("interrupt", {"id": field(question, "id"), "value": value})
            shown = plain(value)
            text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
            yield from self._say(f"question:{number}", text)
        if not questions and (text := _last_answer(self._final, earlier)).strip() not in "".join(self._text):
            yield from self._say("state", text)

    def end(self, *, paused: bool) -> Event:
        reason = "interrupt" if paused else _STOP_REASONS.get(self._run.stop_reason or "", "end_turn")
        return events.MessageEndEvent(stop_reason=reason)

    def _say(self, speaker: str, text: str) -> Iterator[Event]:
        yield from self._run.floor.say(speaker, events.TextDeltaEvent(text=text))
        yield from self._run.floor.end(speaker)

    def _is_visible(self, raw: Any) -> bool:
        if "nostream" in (raw.get("tags") or ()) or self._tool_runs.intersection(raw.get("parent_ids") or ()):
            return False
        # A node inside a subgraph counts under its own name, and under those of the nodes around it.
        path = (field(raw, "metadata", "langgraph_checkpoint_ns") or "").split("|")
        return self._nodes is None or any(step.partition(":")[0] in self._nodes for step in path)


def _last_answer(state: Any, earlier: Sequence[Any]) -> str:
    messages = field(state, "messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    if field(last, "id") and (field(last, "id"), field(last, "content")) in (
        (field(old, "id"), field(old, "content")) for old in earlier
    ):
        return ""
    if isinstance(last, tuple) and len(last) == 2:
        last = {"role": last[0], "content": last[1]}
    return text_of(last) if (field(last, "role") or field(last, "type")) in ("ai", "assistant") else ""
