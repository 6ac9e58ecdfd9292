"""A live turn on the terminal."""

import json

from turnlog.cli.terminal import StreamPrinter, one_line
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event

_LONGEST_REMARK = 160


class TurnPrinter(StreamPrinter):
    def __init__(self) -> None:
        super().__init__()
        self._answered = False
        self._attempt_shown = False

    def show(self, event: Event) -> None:
        match event:
            case events.TextDeltaEvent():
                self.text(event.text)
                self._answered = self._attempt_shown = True
            case events.ThinkingDeltaEvent():
                self.reasoning(event.text)
            case events.AttemptSupersededEvent() if self._attempt_shown:
                self.remark("(The answer broke off, and starts again.)")
                self._attempt_shown = False
            case events.ToolCallStartEvent():
                self.remark(one_line(f"[{_call(event)}]", _LONGEST_REMARK))
                self._attempt_shown = False
            case events.ToolResultEvent():
                self.remark(one_line(f"[{event.outcome}] {event.result[: 4 * _LONGEST_REMARK]}", _LONGEST_REMARK))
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


def approval_question(request: events.ApprovalRequestedEvent) -> str:
    """The prompt for an approval. The arguments are never shortened, since they are what the user approves."""
    return one_line(f"Run {_call(request)}? [y/N]") + " "


def is_yes(answer: str | None) -> bool:
    return (answer or "").strip().lower() in ("y", "yes")


def _call(event: events.ToolCallStartEvent | events.ApprovalRequestedEvent) -> str:
    return f"{event.tool_name} {json.dumps(event.arguments, ensure_ascii=False)}"
