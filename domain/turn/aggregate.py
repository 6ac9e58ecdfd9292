"""A turn: one user message, and all that answers it. Its rules are all in `broken_rule`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Message, Part, TextPart, ToolCallPart, ToolResultPart, text_message
from turnlog.domain.errors import RuleError
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, Recorded, reference
from turnlog.domain.options import TurnOptions

TRANSCRIPT_TYPES = frozenset(
    {"user_message", "model_selected", "context_added", "model_request", "model_response"}
    | {"tool_call_end", "assistant_message", "message_end"}
)
"""The events that `Turn.messages` needs of a finished turn."""


class Turn(Aggregate):
    kind = "turn"

    @classmethod
    def begin(cls, operation_id: str, opening: public.UserMessageEvent, at: int = 0) -> Self:
        turn = cls.blank(operation_id)
        turn.record(opening, at)
        return turn

    @classmethod
    def fold(cls, events: Sequence[Recorded]) -> Self:
        turn = cls.blank(events[0].originator_id)
        for recorded in events:
            turn.apply(recorded)
        return turn

    def reset(self) -> None:
        self.opening = _NO_MESSAGE
        self.model: str | None = None
        self.started = False
        self.additions: list[private.ContextAddedEvent] = []
        self.worker: str | None = None
        self.lost_workers = 0
        # The newest attempt at a model call
        self.request: private.ModelRequestEvent | None = None
        self.request_reference: str | None = None
        self.attempt_open = False
        self.attempt_billed = True
        self.streamed: list[str] = []
        self.has_deltas = False
        self.kept_version = 0
        """Deltas up to here stand, whatever becomes of the attempt."""
        # What earlier attempts said
        self.texts: list[str] = []
        self.replies: list[Message] = []
        self.stop_reason: str | None = None
        self.usage: list[public.UsageEvent] = []
        self.notices: set[str] = set()
        # Tool calls, by id
        self.calls: dict[str, public.ToolCallStartEvent] = {}
        self.results: dict[str, public.ToolResultEvent] = {}
        self.approvals: dict[str, public.ApprovalRequestedEvent] = {}
        self.decisions: dict[str, public.ApprovalDecidedEvent] = {}
        # The end
        self.answer: str | None = None
        self.error: public.ErrorEvent | None = None
        self.status: public.Status | None = None

    def record(self, event: Event, at: int = 0) -> None:
        """Emit an event, or raise `RuleError` and emit nothing."""
        broken = self.broken_rule(event)
        if broken:
            raise RuleError(f"Turn {self.id} can't take {event.type}: {broken}.")
        self.emit(event, at)

    def broken_rule(self, event: Event) -> str | None:
        if self.status is not None:
            return "it has ended"
        if (self.version == 0) != (type(event) is public.UserMessageEvent):
            return "a turn has one user message, which comes first"
        if type(event) in _DELTAS:
            return None if self.started and self.answer is None else "deltas come between message_start and the answer"
        return self._check(event)

    def _check(self, event: Event) -> str | None:
        match event:
            case public.ModelSelectedEvent() if self.model is not None:
                return "the model is already chosen"
            case public.MessageStartEvent() if self.started:
                return "the message has already started"
            case private.ModelRequestEvent():
                if self.attempt_open or not self.attempt_billed:
                    return f"attempt {self.attempt} is not over"
                if event.attempt != self.attempt + 1:
                    return f"expected attempt {self.attempt + 1}, got {event.attempt}"
                if self.unanswered_calls:
                    return "a tool call has no result yet"
            case private.ModelResponseEvent() if not self.attempt_open or event.attempt != self.attempt:
                return f"attempt {event.attempt} is not open"
            case public.UsageEvent() if self.request and (self.attempt_billed or event.attempt != self.attempt):
                return f"attempt {event.attempt} is not waiting for its usage"
            case public.ToolCallStartEvent():
                if event.tool_call_id in self.calls:
                    return f"the call {event.tool_call_id} has already started"
                if event.tool_call_id in self.undecided:
                    return f"the call {event.tool_call_id} waits for approval"
            case public.ToolResultEvent() if event.tool_call_id not in self.open_calls:
                return f"the call {event.tool_call_id} is not open"
            case public.ApprovalRequestedEvent() if event.tool_call_id in self.approvals.keys() | self.calls.keys():
                return f"the call {event.tool_call_id} is past asking"
            case public.ApprovalDecidedEvent() if event.tool_call_id not in self.undecided:
                return f"the call {event.tool_call_id} does not wait for approval"
            case public.ResponseCompleteEvent() if self.answer is not None:
                return "it already has its answer"
            case public.MessageEndEvent():
                if self.open_calls or self.undecided or self.unanswered_calls:
                    return "a tool call has no result yet"
                if not self.attempt_billed:
                    return f"attempt {self.attempt} has no usage yet"
        return None

    def evolve(self, event: Event) -> None:
        # By exact type, since `isinstance` is slow on pydantic models and this runs for every event.
        fold = _FOLDS.get(type(event))
        if fold is not None:
            fold(self, event)

    @property
    def attempt(self) -> int:
        return self.request.attempt if self.request else 0

    @property
    def open_calls(self) -> list[str]:
        return [call_id for call_id in self.calls if call_id not in self.results]

    @property
    def undecided(self) -> list[str]:
        return [call_id for call_id in self.approvals if call_id not in self.decisions]

    @property
    def unanswered_calls(self) -> list[ToolCallPart]:
        """What the model last asked for and has no result of."""
        return [call for call in self.replies[-1].tool_calls if call.id not in self.results] if self.replies else []

    @property
    def text(self) -> str:
        """What the user has been shown: each model call's text, with a blank line between."""
        if self.answer is not None:
            return self.answer
        return "\n\n".join(text for text in (*self.texts, "".join(self.streamed)) if text.strip())

    def messages(self) -> list[Message]:
        """The turn as a model is to see it."""
        added: list[Part] = [TextPart(text=addition.user) for addition in self.additions if addition.user]
        said = next((item.message for item in self.additions if item.message is not None), self.opening.text)
        text = [TextPart(text=said)] if said.strip() else []
        messages = [Message(role="user", parts=(*added, *self.opening.attachments, *text))]
        for reply in self.replies:
            messages.append(reply)
            ended = [self.results[call.id] for call in reply.tool_calls if call.id in self.results]
            if ended:
                parts = (ToolResultPart(tool_call_id=e.tool_call_id, result=e.result, outcome=e.outcome) for e in ended)
                messages.append(Message(role="tool", parts=tuple(parts)))
        if not self.replies and self.answer:  # An agent of the user's own made the model calls.
            messages.append(text_message("assistant", self.answer))
        return messages

    def _claimed(self, event: private.TurnClaimedEvent) -> None:
        self.lost_workers += self.worker is not None
        self.worker = event.worker

    def _requested(self, event: private.ModelRequestEvent) -> None:
        self.request, self.request_reference = event, reference(self.id, self.version)
        self.attempt_open, self.attempt_billed = True, False

    def _responded(self, event: private.ModelResponseEvent) -> None:
        self.attempt_open = False
        if self.request is None or self.request.purpose == "answer":
            model = self.request.model if self.request else self.model
            self.replies.append(Message(role="assistant", parts=event.parts, model=model, binding=event.binding))
            self.stop_reason = event.stop_reason
            self._keep_streamed()

    def _streamed(self, event: public.TextDeltaEvent) -> None:
        self.streamed.append(event.text)
        self.has_deltas = True

    def _billed(self, event: public.UsageEvent) -> None:
        self.usage.append(event)
        self.attempt_billed = True

    def _superseded(self, event: public.AttemptSupersededEvent) -> None:
        self.attempt_open = self.has_deltas = False
        self.streamed = []

    def _call_started(self, event: public.ToolCallStartEvent) -> None:
        self.calls[event.tool_call_id] = event
        self._keep_streamed()

    def _ended(self, event: public.MessageEndEvent) -> None:
        self.status, self.stop_reason, self.worker = event.status, event.stop_reason, None

    def _keep_streamed(self) -> None:
        self.kept_version = self.version
        if self.streamed:
            self.texts.append("".join(self.streamed))
            self.streamed = []


_NO_MESSAGE = public.UserMessageEvent.model_construct(text="", options=TurnOptions.model_construct())
_DELTAS = frozenset({public.TextDeltaEvent, public.ThinkingDeltaEvent, public.ToolCallDeltaEvent})
_FOLDS: dict[type[Event], Callable[[Turn, Any], object]] = {
    public.UserMessageEvent: lambda turn, event: setattr(turn, "opening", event),
    public.ModelSelectedEvent: lambda turn, event: setattr(turn, "model", event.model),
    public.MessageStartEvent: lambda turn, event: setattr(turn, "started", True),
    public.TextDeltaEvent: Turn._streamed,
    public.ThinkingDeltaEvent: lambda turn, event: setattr(turn, "has_deltas", True),
    public.ToolCallDeltaEvent: lambda turn, event: setattr(turn, "has_deltas", True),
    public.UsageEvent: Turn._billed,
    public.AttemptSupersededEvent: Turn._superseded,
    public.ToolCallStartEvent: Turn._call_started,
    public.ToolResultEvent: lambda turn, event: turn.results.setdefault(event.tool_call_id, event),
    public.ApprovalRequestedEvent: lambda turn, event: turn.approvals.setdefault(event.tool_call_id, event),
    public.ApprovalDecidedEvent: lambda turn, event: turn.decisions.setdefault(event.tool_call_id, event),
    public.TurnWaitingEvent: lambda turn, event: setattr(turn, "worker", None),
    public.NoticeEvent: lambda turn, event: turn.notices.add(event.message),
    public.ResponseCompleteEvent: lambda turn, event: setattr(turn, "answer", event.text),
    public.ErrorEvent: lambda turn, event: setattr(turn, "error", event),
    public.MessageEndEvent: Turn._ended,
    private.TurnClaimedEvent: Turn._claimed,
    private.TurnReleasedEvent: lambda turn, event: setattr(turn, "worker", None),
    private.ContextAddedEvent: lambda turn, event: turn.additions.append(event),
    private.ModelRequestEvent: Turn._requested,
    private.ModelResponseEvent: Turn._responded,
}
