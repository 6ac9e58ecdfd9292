"""What a turn is told about tool calls, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Outcome, ToolCallPart
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import Approver


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A result with more to it. The events follow `tool_call_end`, and the aggregates' commit together with it."""

    result: str
    outcome: Outcome = "ok"
    events: Sequence[Event] = ()
    aggregates: Sequence[Aggregate] = ()


INTERRUPTED = ToolOutput(
    "The tool was interrupted, and may or may not have taken effect. Check before calling it again.", "unknown"
)


@dataclass(frozen=True, slots=True)
class CheckedCall:
    """A call that has been checked against the tool that it names."""

    call: ToolCallPart
    failure: ToolOutput | None = None
    """Why it can't run: there is no such tool, or its arguments are wrong."""
    idempotent: bool = False
    approver: Approver | None = None
    """Who must approve it, if anyone."""


class ToolPlan(NamedTuple):
    run: list[ToolCallPart]
    ask: list[CheckedCall]
