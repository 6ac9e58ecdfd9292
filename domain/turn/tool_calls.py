"""What a turn is told about tool calls, and what it answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Outcome, ToolCallPart
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import Approver

_CHILD_KEY = re.compile(r"(op_[0-9a-f]+):(.+)", re.DOTALL)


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
    on_client: bool = False
    outlasts_messages: bool = False
    """The user's next message does not end its wait."""


class ToolPlan(NamedTuple):
    run: list[ToolCallPart]
    ask: list[CheckedCall]
    hand_over: list[CheckedCall]
    """To the client. They are not started yet."""


def child_key(child_id: str, call_id: str) -> str:
    """How the turns above a child name one of its calls, whose own id is unique only within the child."""
    return f"{child_id}:{call_id}"


def split_key(key: str) -> tuple[str | None, str]:
    """The child, if it is a child's call, and the call's own id. No turn lets its model make an id of that shape."""
    found = _CHILD_KEY.fullmatch(key)
    return (found[1], found[2]) if found else (None, key)
