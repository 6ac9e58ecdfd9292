"""A turn's state, and how each event changes it."""

from datetime import datetime

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.application_note import note_block, without_note_tags
from turnlog.domain.content import Message, Part, TextPart, ToolCallPart, ToolResultPart, text_message
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, reference
from turnlog.domain.options import TurnOptions

TRANSCRIPT_TYPES = frozenset(
    {"user_message", "server_context", "model_selected", "context_added", "model_request", "model_response"}
    | {"tool_call_end", "assistant_message", "message_end", "files_left_out"}
)
"""The events that `Turn.messages` needs of a finished turn."""

_NO_MESSAGE = public.UserMessageEvent.model_construct(text="", options=TurnOptions.model_construct())
_NO_CONTEXT = private.ServerContextEvent.model_construct(claims={})


class TurnState(Aggregate):
    kind = "turn"

    def reset(self) -> None:
        self.opening = _NO_MESSAGE
        self.server_context = _NO_CONTEXT
        self.model: str | None = None
        self.started = False
        self.additions: list[private.ContextAddedEvent] = []
        self.files_left_out: frozenset[str] = frozenset()
        self.worker: str | None = None
        self.lost_workers = 0
        self.passed_on = False
        """The last worker left it to one that has what it needs."""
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

    def is_open(self, call_id: str) -> bool:
        return call_id in self.calls and call_id not in self.results

    def is_undecided(self, call_id: str) -> bool:
        return call_id in self.approvals and call_id not in self.decisions

    def may_need_approval(self, call_id: str) -> bool:
        """A call is asked about once, and never after it has started."""
        return call_id not in self.approvals and call_id not in self.calls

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
        said = without_note_tags(said) if (note := self.server_context.note) is None else note_block(note)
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
        match event:
            case public.TextDeltaEvent():
                self.streamed.append(event.text)
                self.has_deltas = True
            case public.ThinkingDeltaEvent() | public.ToolCallDeltaEvent():
                self.has_deltas = True
            case public.UserMessageEvent():
                self.opening = event
            case private.TurnClaimedEvent():
                self.lost_workers += self.worker is not None
                self.worker, self.passed_on = event.worker, False
            case public.ModelSelectedEvent():
                self.model = event.model
            case public.MessageStartEvent():
                self.started = True
            case private.ModelRequestEvent():
                self.request, self.request_reference = event, reference(self.id, self.version)
                self.attempt_open, self.attempt_billed = True, False
                self.model = event.model or self.model  # The default may have taken over from a model that is gone.
            case private.ModelResponseEvent():
                self._responded(event)
            case public.UsageEvent():
                self.usage.append(event)
                self.attempt_billed = True
            case public.ToolCallStartEvent():
                self.calls[event.tool_call_id] = event
                self._keep_streamed()
            case public.ToolResultEvent():
                self.results.setdefault(event.tool_call_id, event)
            case public.ResponseCompleteEvent():
                self.answer = event.text
            case public.MessageEndEvent():
                self.status, self.stop_reason, self.worker = event.status, event.stop_reason, None
            case private.ContextAddedEvent():
                self.additions.append(event)
            case private.ServerContextEvent():
                self.server_context = event
            case private.FilesLeftOutEvent():
                self.files_left_out |= set(event.attachment_ids)
            case public.AttemptSupersededEvent():
                self.attempt_open = self.has_deltas = False
                self.streamed = []
            case public.ApprovalRequestedEvent():
                self.approvals.setdefault(event.tool_call_id, event)
            case public.ApprovalDecidedEvent():
                self.decisions.setdefault(event.tool_call_id, event)
            case private.TurnReleasedEvent():
                self.worker, self.passed_on = None, event.needs is not None
            case public.TurnWaitingEvent():
                self.worker = None
            case public.NoticeEvent():
                self.notices.add(event.message)
            case public.ErrorEvent():
                self.error = event

    def _responded(self, event: private.ModelResponseEvent) -> None:
        self.attempt_open = False
        if self.request is None or self.request.purpose == "answer":
            model = self.request.model if self.request else self.model
            self.replies.append(Message(role="assistant", parts=event.parts, model=model, binding=event.binding))
            self.stop_reason = event.stop_reason
            self._keep_streamed()

    def _keep_streamed(self) -> None:
        self.kept_version = self.version
        if self.streamed:
            self.texts.append("".join(self.streamed))
            self.streamed = []
