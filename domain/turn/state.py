"""A turn's state, and how each event changes it."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Message, Part, TextPart, ToolCallPart, ToolResultPart, text_message
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, reference
from turnlog.domain.options import TurnOptions

Method = TypeVar("Method", bound=Callable[..., None])

TRANSCRIPT_TYPES = frozenset(
    {"user_message", "model_selected", "context_added", "model_request", "model_response"}
    | {"tool_call_end", "assistant_message", "message_end"}
)
"""The events that `Turn.messages` needs of a finished turn."""

_NO_MESSAGE = public.UserMessageEvent.model_construct(text="", options=TurnOptions.model_construct())
# Looked up by exact type, because this runs for every event and `isinstance` is slow on pydantic models.
_FOLDS: dict[type[Event], Callable[..., None]] = {}


def _folds(*classes: type[Event]) -> Callable[[Method], Method]:
    def register(method: Method) -> Method:
        _FOLDS.update(dict.fromkeys(classes, method))
        return method

    return register


class TurnState(Aggregate):
    kind = "turn"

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
    def approval_deadline(self) -> datetime | None:
        """When the first of the undecided calls expires."""
        return min(filter(None, (self.approvals[call_id].expires_at for call_id in self.undecided)), default=None)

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

    def evolve(self, event: Event) -> None:
        if fold := _FOLDS.get(type(event)):
            fold(self, event)

    @_folds(public.UserMessageEvent)
    def _asked(self, event: public.UserMessageEvent) -> None:
        self.opening = event

    @_folds(private.TurnClaimedEvent)
    def _claimed(self, event: private.TurnClaimedEvent) -> None:
        self.lost_workers += self.worker is not None
        self.worker = event.worker

    @_folds(private.TurnReleasedEvent, public.TurnWaitingEvent)
    def _worker_left(self, event: Event) -> None:
        self.worker = None

    @_folds(public.ModelSelectedEvent)
    def _model_selected(self, event: public.ModelSelectedEvent) -> None:
        self.model = event.model

    @_folds(public.MessageStartEvent)
    def _started(self, event: public.MessageStartEvent) -> None:
        self.started = True

    @_folds(private.ContextAddedEvent)
    def _context_added(self, event: private.ContextAddedEvent) -> None:
        self.additions.append(event)

    @_folds(private.ModelRequestEvent)
    def _requested(self, event: private.ModelRequestEvent) -> None:
        self.request, self.request_reference = event, reference(self.id, self.version)
        self.attempt_open, self.attempt_billed = True, False

    @_folds(public.TextDeltaEvent)
    def _streamed(self, event: public.TextDeltaEvent) -> None:
        self.streamed.append(event.text)
        self.has_deltas = True

    @_folds(public.ThinkingDeltaEvent, public.ToolCallDeltaEvent)
    def _streamed_other(self, event: Event) -> None:
        self.has_deltas = True

    @_folds(private.ModelResponseEvent)
    def _responded(self, event: private.ModelResponseEvent) -> None:
        self.attempt_open = False
        if self.request is None or self.request.purpose == "answer":
            model = self.request.model if self.request else self.model
            self.replies.append(Message(role="assistant", parts=event.parts, model=model, binding=event.binding))
            self.stop_reason = event.stop_reason
            self._keep_streamed()

    @_folds(public.UsageEvent)
    def _billed(self, event: public.UsageEvent) -> None:
        self.usage.append(event)
        self.attempt_billed = True

    @_folds(public.AttemptSupersededEvent)
    def _superseded(self, event: public.AttemptSupersededEvent) -> None:
        self.attempt_open = self.has_deltas = False
        self.streamed = []

    @_folds(public.ToolCallStartEvent)
    def _call_started(self, event: public.ToolCallStartEvent) -> None:
        self.calls[event.tool_call_id] = event
        self._keep_streamed()

    @_folds(public.ToolResultEvent)
    def _call_ended(self, event: public.ToolResultEvent) -> None:
        self.results.setdefault(event.tool_call_id, event)

    @_folds(public.ApprovalRequestedEvent)
    def _approval_requested(self, event: public.ApprovalRequestedEvent) -> None:
        self.approvals.setdefault(event.tool_call_id, event)

    @_folds(public.ApprovalDecidedEvent)
    def _approval_decided(self, event: public.ApprovalDecidedEvent) -> None:
        self.decisions.setdefault(event.tool_call_id, event)

    @_folds(public.NoticeEvent)
    def _noticed(self, event: public.NoticeEvent) -> None:
        self.notices.add(event.message)

    @_folds(public.ResponseCompleteEvent)
    def _answered(self, event: public.ResponseCompleteEvent) -> None:
        self.answer = event.text

    @_folds(public.ErrorEvent)
    def _failed(self, event: public.ErrorEvent) -> None:
        self.error = event

    @_folds(public.MessageEndEvent)
    def _ended(self, event: public.MessageEndEvent) -> None:
        self.status, self.stop_reason, self.worker = event.status, event.stop_reason, None

    def _keep_streamed(self) -> None:
        self.kept_version = self.version
        if self.streamed:
            self.texts.append("".join(self.streamed))
            self.streamed = []
