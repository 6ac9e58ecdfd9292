"""A live turn on the terminal."""

import json

from turnlog.cli.terminal import StreamPrinter, one_line
from turnlog.domain.errors import OutputError
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.turn.tool_calls import split_key

_LONGEST_REMARK = 160
_REJECTED = "(The answer does not fit its schema.)"


class TurnPrinter(StreamPrinter):
    def __init__(self) -> None:
        super().__init__()
        self._answered = False
        self._attempt_shown = False
        self._children: dict[str, str] = {}
        """By operation id, the domains that lead to each."""

    def show(self, event: Event) -> None:
        match event:
            case events.TextDeltaEvent():
                self.text(event.text)
                self._answered = self._attempt_shown = True
            case events.ThinkingDeltaEvent():
                self.reasoning(event.text)
            case ChildEvent():
                self._show_child(event.operation_id, event.event)
            case events.ToolCallStartEvent() | events.ToolResultEvent() if split_key(event.tool_call_id)[0]:
                pass  # It comes as the child's too.
            case events.AttemptSupersededEvent(reason=OutputError.code):
                self.remark(_REJECTED)
                self._attempt_shown = False
            case events.AttemptSupersededEvent() if self._attempt_shown:
                self.remark("(The answer broke off, and starts again.)")
                self._attempt_shown = False
            case events.ToolCallStartEvent():
                self.remark(_of_tool(event))
                self._attempt_shown = False
            case events.ToolResultEvent():
                self.remark(_of_tool(event))
            case events.NoticeEvent():
                self.remark(event.message, ours=True)
            case events.ResponseCompleteEvent() if not self._answered:
                self.text(event.text)
            case events.MessageEndEvent() if event.stop_reason == "max_tokens":
                self.remark("(The answer was cut at the token limit.)")
            case events.MessageEndEvent() if event.stop_reason == "refusal":
                self.remark("(The model refused.)")
            case events.MessageEndEvent() | events.TurnWaitingEvent():
                self.end_line()
        if isinstance(event, events.MessageEndEvent | events.UserMessageEvent):
            self._answered = self._attempt_shown = False

    def _show_child(self, child_id: str, event: Event) -> None:
        """Its text is left out, since siblings write at once. Its answer follows as the call's result."""
        match event:
            case events.UserMessageEvent():
                above = self._children.get(event.parent_id or "")
                self._children[child_id] = f"{above} > {event.domain}" if above else event.domain
                line = one_line(f"asked: {event.text[: 4 * _LONGEST_REMARK]}", _LONGEST_REMARK)
            case events.ToolCallStartEvent() | events.ToolResultEvent():
                line = _of_tool(event)
            case events.AttemptSupersededEvent(reason=OutputError.code):
                line = _REJECTED
            case events.NoticeEvent():
                line = event.message
            case events.MessageEndEvent():
                line = event.status
            case _:
                return
        self.remark(f"{self._children.get(child_id, child_id)}: {line}")


def approval_question(request: events.ApprovalRequestedEvent) -> str:
    """The prompt for an approval. The arguments are never shortened, since they are what the user approves."""
    return one_line(f"Run {_call(request)}? [y/N]") + " "


def result_question(call: events.CallPendingEvent) -> str:
    return one_line(f"Result of {_call(call)}:") + " "


def is_yes(answer: str | None) -> bool:
    return (answer or "").strip().lower() in ("y", "yes")


def _of_tool(event: events.ToolCallStartEvent | events.ToolResultEvent) -> str:
    if isinstance(event, events.ToolCallStartEvent):
        return one_line(f"[{_call(event)}]", _LONGEST_REMARK)
    return one_line(f"[{event.outcome}] {event.result[: 4 * _LONGEST_REMARK]}", _LONGEST_REMARK)


def _call(event: events.ToolCallStartEvent | events.ApprovalRequestedEvent | events.CallPendingEvent) -> str:
    return f"{event.tool_name} {json.dumps(event.arguments, ensure_ascii=False)}"
