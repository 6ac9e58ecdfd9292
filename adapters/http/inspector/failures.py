"""Why a call or a turn failed, in one line for an operator. What was raised is logged apart from what the user sees."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from turnlog.commands.ports.admin import Rows
from turnlog.domain.events.internal import DiagnosticEvent
from turnlog.domain.turn.tool_calls import split_key
from turnlog.projections.streams.operations import failed_calls
from turnlog.projections.streams.views import OperationView, ToolCallView

_LONGEST_GIST = 200
_GROUP_MARGIN = re.compile(r"^ +\| ", re.MULTILINE)
_AFTER_FRAMES = re.compile(r'^  File ".*\n(?:  .*\n)*', re.MULTILINE)


@dataclass(frozen=True)
class Causes:
    raised: dict[tuple[str, str | None], str]
    """By turn and call. The turn's own has no call."""

    def of_call(self, turn: OperationView, call: ToolCallView) -> str:
        child_id, call_id = split_key(call.id)
        return self.raised.get((child_id or turn.operation_id, call_id)) or gist(call.result or "")

    def of_turn(self, turn: OperationView) -> str:
        return self.raised.get((turn.operation_id, None)) or gist(turn.error or "")


def causes_of(rows: Rows, turns: Sequence[OperationView]) -> Causes:
    """This blocks. It reads only the turns in which something failed."""
    ids = {turn.operation_id for turn in turns if turn.status == "failed"}
    ids |= {split_key(call.id)[0] or turn.operation_id for turn in turns for call in failed_calls(turn)}
    raised = {}
    for recorded in rows.readable(ids, [DiagnosticEvent.type]):
        if isinstance(event := recorded.event, DiagnosticEvent) and event.source in ("tool", "turn"):
            raised[recorded.originator_id, event.tool_call_id] = gist(_exception_in(event.detail))
    return Causes(raised)


def gist(text: str) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: 4 * _LONGEST_GIST].split())
    return line if len(line) <= _LONGEST_GIST else f"{line[: _LONGEST_GIST - 1]}…"


def _exception_in(traceback: str) -> str:
    """The class and message of the last exception, which follow the last frame."""
    return _AFTER_FRAMES.split(_GROUP_MARGIN.sub("", traceback))[-1].partition("\n    +--")[0]
