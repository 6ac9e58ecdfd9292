"""Derives the protocol's events from tools' results, and applies a `graphSnapshot` that a user's tool returns."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from turnlog.commands.agent.context import ToolContext
from turnlog.commands.runtime.callbacks import call, check_callback, refuse_generator
from turnlog.commands.runtime.logger import describe, diagnostic, get_logger
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ExtensionEvent, NoticeEvent
from turnlog.domain.jsonable import jsonable
from turnlog.domain.strategy import extractors as registry
from turnlog.domain.strategy.extractors import AnyExtractor, ProtocolEvent, Result
from turnlog.domain.strategy.plans import read_snapshot
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.strategy.views import present, snapshot_view
from turnlog.domain.text import nests_deeper_than
from turnlog.domain.turn.tool_calls import ToolOutput

DEEPEST_PAYLOAD = 60
_LARGE_RESULT = 64 * 2**10
_SENT_SEPARATELY = ("graphSnapshot", "plan")


class ExtractedOutput(ToolOutput):
    """The output of a built-in graph tool, whose events have already been extracted."""


class Extraction:
    def __init__(self, repository: StrategyRepository, extractors: Sequence[AnyExtractor]) -> None:
        for extractor in extractors:
            _check(extractor)
        self._repository, self._extractors = repository, extractors

    async def on_result(self, context: ToolContext, output: ToolOutput) -> ToolOutput:
        if isinstance(output, ExtractedOutput) or not registry.opens_an_object(output.result):
            return output
        if len(output.result) > _LARGE_RESULT:
            result = await asyncio.to_thread(registry.parse_result, output.result)
        else:
            result = registry.parse_result(output.result)
        if result is None or not (self._extractors or registry.has_built_in_events(result)):
            return output
        if output.outcome != "ok":
            result = {**result, "ok": False}
        state = None
        if not registry.has_failed(result) and result.get("graphSnapshot"):
            output, result, state = await self._edit(context, output, result)
        elif self._extractors or "stepId" in result or result.get("cleared") is True:
            state = (await self._repository.editor(context)).state
        return replace(output, events=[*output.events, *await self.extract(context, result, state)])

    async def extract(
        self, context: ToolContext, result: Result, state: StrategyState | None, *, built_in: bool = False
    ) -> list[Event]:
        def get_graph(graph_id: str | None) -> dict[str, Any] | None:
            return snapshot_view(state) if state and graph_id in (None, state.stream_id) else None

        found = registry.tool_result_to_events(result, get_graph=get_graph)
        for event in found:
            if built_in and event["type"] == "strategy_update":
                # The snapshot and the plan follow in events of their own, and the client refuses nulls.
                event["data"]["step"] = present(**{key: result[key] for key in result if key not in _SENT_SEPARATELY})
        logged = map(_logged, _emptied_before_cleared(found, state))
        # A user's tool may give megabytes of small values, and each is looked at.
        events: list[Event] = await asyncio.to_thread(list, logged) if found and not built_in else list(logged)
        for extractor in self._extractors:
            try:
                if extra := registry.checked_event(await call(registry.bound(extractor, result, get_graph))):
                    events.append(_logged({"type": extra["type"], "data": jsonable(extra.get("data", {}))}))
            except (Exception, SystemExit) as error:  # The tool has run, and its result must not be lost to this.
                get_logger().warning("extractor_failed", tool=context.tool_name, error=describe(error))
                notice = NoticeEvent(code="extractor_failed", message="An event of a tool's result was left out.")
                events += [diagnostic("extractor", error, context.tool_call_id), notice]
        return events

    async def _edit(
        self, context: ToolContext, output: ToolOutput, result: Result
    ) -> tuple[ToolOutput, Result, StrategyState]:
        editor = await self._repository.editor(context)
        try:
            editor.replace(read_snapshot(result["graphSnapshot"], editor.most_steps))
        except InvalidInputError as error:
            message = f"The graphSnapshot of {context.tool_name} was not applied: {error}"
            told = json.dumps({**result, "graphSnapshotError": message}, ensure_ascii=False)
            notice = NoticeEvent(code="invalid_graph_snapshot", message=message)
            return replace(output, result=told, events=[*output.events, notice]), {**result, "ok": False}, editor.state
        await editor.recount()
        # Send the client the graph as stored. Drop `autoBuild`, which would suppress the snapshot's event.
        shown = {**result, "graphSnapshot": snapshot_view(editor.state)}
        shown.pop("autoBuild", None)
        if "graphId" in result or "stepId" in result:
            shown["graphId"] = editor.state.stream_id
        return replace(output, aggregates=[*output.aggregates, editor.strategy]), shown, editor.state


def _check(extractor: Callable[..., Any]) -> None:
    if registry.takes_graph(extractor):
        refuse_generator("An extractor", extractor)
    else:
        check_callback("An extractor", extractor, "result")


def _emptied_before_cleared(found: list[ProtocolEvent], state: StrategyState | None) -> list[ProtocolEvent]:
    """PathFinder's client lets a late GET bring the steps back, unless a snapshot came in the meantime."""
    events: list[ProtocolEvent] = []
    emptied = False
    for event in found:
        if event["type"] == "graph_snapshot":
            emptied = not event["data"]["graphSnapshot"].get("steps")
        elif event["type"] == "graph_cleared" and not emptied:
            graph = event["data"] | {"rootStepId": None, "steps": [], "edges": []}
            if state and state.stream_id == graph["graphId"]:
                graph = snapshot_view(state.model_copy(update={"steps": {}}))
            events.append({"type": "graph_snapshot", "data": {**event["data"], "graphSnapshot": graph}})
        events.append(event)
    return events


def _logged(event: ProtocolEvent) -> Event:
    if nests_deeper_than(event["data"], DEEPEST_PAYLOAD):
        message = f"A {event['type']} event was left out, as it nests more than {DEEPEST_PAYLOAD} deep."
        return NoticeEvent(code="event_too_deep", message=message)
    return ExtensionEvent(name=event["type"], payload=event["data"])
