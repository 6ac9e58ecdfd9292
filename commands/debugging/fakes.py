"""A model and tools that answer from a recording, and so cost nothing and change nothing."""

import asyncio
import copy
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from turnlog.commands.agent.context import ToolContext
from turnlog.commands.agent.tools import Tool, read_arguments
from turnlog.commands.debugging.recording import Recording
from turnlog.commands.ports.model import Model, ModelItem, ModelReply, ModelRequest, Prepared
from turnlog.domain.content import TextPart
from turnlog.domain.errors import ModelError
from turnlog.domain.events.turn import ToolResultEvent
from turnlog.domain.turn.tool_calls import ToolOutput
from turnlog.domain.turn.usage import TokenCounts

NOT_RECORDED = "This is a rerun, so the tool was not run, and the recorded turn has no result for these arguments."
WOULD_RUN = "(The call would now run. When it was recorded, its argument checks or approval rule stopped it.)"
NO_REPLY = "The recorded turn has no reply to this request."


class RecordedModel:
    """Prepares requests as today's model does, and never sends them."""

    def __init__(self, recording: Recording) -> None:
        self._unused = {
            purpose: deque(call for call in recording.calls if call.request.purpose == purpose)
            for purpose in ("answer", "summary")
        }
        self._model: Model

    def standing_for(self, model: Model) -> Model:
        """One for each of a turn's models. They share the recorded replies."""
        stand_in = copy.copy(self)
        stand_in._model = model
        return stand_in

    @property
    def id(self) -> str:
        return self._model.id

    @property
    def context_window(self) -> int:
        return self._model.context_window

    def sibling(self, name: str) -> Model:
        return self

    async def load(self) -> None:
        """Only the price table is read. Nothing is sent, so the SDK needs neither importing nor a client."""
        await asyncio.to_thread(lambda: self._model.context_window)

    def prepare(self, request: ModelRequest) -> Prepared:
        """The recorded adjustments stand for what that process had learned of the server."""
        unused = self._unused[request.purpose]
        return self._model.prepare(replace(request, adjustments=unused[0].request.adjustments) if unused else request)

    async def stream(self, prepared: Prepared) -> AsyncGenerator[ModelItem, None]:
        unused = self._unused[prepared.request.purpose]
        call = unused.popleft() if unused else None
        if call and call.refusal:
            raise call.refusal
        if call is None or call.reply is None:
            raise ModelError(NO_REPLY)
        for part in call.reply.parts:
            if isinstance(part, TextPart):
                yield part.text
        yield TokenCounts()
        yield ModelReply(call.reply.parts, call.reply.stop_reason)

    def price(self, counts: TokenCounts) -> Decimal | None:
        return Decimal(0)

    async def aclose(self) -> None:
        """Nothing to do: whoever made the real model closes it."""


class RecordedTools:
    """A recorded reply's calls are found by id. A live model's are found by name and arguments."""

    def __init__(self, recording: Recording, *, live: bool, todays_rules: bool) -> None:
        self._turn = recording.turn
        self._never_ran = {key for key in self._turn.calls if todays_rules and recording.was_turned_down(key)}
        self._live = live
        self._used: set[str] = set()

    def standing_for(self, tool: Tool) -> Tool:
        async def run(context: ToolContext, arguments: dict[str, Any]) -> ToolOutput:
            found = self._like(tool, arguments) if self._live else self._turn.results.get(context.tool_call_id)
            if found and found.tool_call_id in self._never_ran:
                return ToolOutput(NOT_RECORDED, "error") if self._live else ToolOutput(WOULD_RUN, "unknown")
            return ToolOutput(found.result, found.outcome) if found else ToolOutput(NOT_RECORDED, "error")

        needs_approval = False if self._live else tool.needs_approval
        return replace(tool, run=run, function=None, needs_approval=needs_approval, runs_on="server")

    def _like(self, tool: Tool, arguments: dict[str, Any]) -> ToolResultEvent | None:
        """Equal calls get their results in the recorded order, and after that the last one again."""
        calls = self._turn.calls.items()
        equal = [
            key for key, call in calls if call.tool_name == tool.name and _parses_to(tool, call.arguments, arguments)
        ]
        if not equal:
            return None
        call_id = next((key for key in equal if key not in self._used), equal[-1])
        self._used.add(call_id)
        return self._turn.results.get(call_id)


def _parses_to(tool: Tool, recorded: dict[str, Any], parsed: dict[str, Any]) -> bool:
    """Comparing after parsing makes a default that was spelled out equal to one that was left out."""
    try:
        return read_arguments(tool, recorded) == parsed
    except Exception:
        return False
