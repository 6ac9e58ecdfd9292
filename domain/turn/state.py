"""A turn's state, and how each event changes it."""

from datetime import datetime
from typing import Any

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.application_note import note_block, without_note_tags
from turnlog.domain.content import Message, Part, TextPart, ToolCallPart, ToolResultPart, text_message
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, reference
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.events.step import StepEndedEvent, StepKey, StepStartedEvent
from turnlog.domain.options import TurnOptions
from turnlog.domain.turn.long_turn import with_stubs, with_summary
from turnlog.domain.turn.tool_calls import split_key

TRANSCRIPT_TYPES = frozenset(
    {"user_message", "server_context", "model_selected", "context_added", "model_request", "model_response"}
    | {"tool_call_end", "assistant_message", "message_end", "files_left_out", "room_made"}
)
"""The events that `Turn.messages` needs of a finished turn."""

_NO_MESSAGE = public.UserMessageEvent.model_construct(text="", options=TurnOptions.model_construct())
_NO_CONTEXT = private.ServerContextEvent.model_construct(claims={})
_NO_ROOM_MADE = private.RoomMadeEvent.model_construct()
RESTART = "restart"
"""The reason with which an agent's whole text so far is superseded."""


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
        self.rejections: list[tuple[int, private.AnswerRejectedEvent]] = []
        """Each with the number of replies before it."""
        self.fallbacks = 0
        self.room_made = _NO_ROOM_MADE
        # Tool calls, by id
        self.calls: dict[str, public.ToolCallStartEvent] = {}
        self.results: dict[str, public.ToolResultEvent] = {}
        self.approvals: dict[str, public.ApprovalRequestedEvent] = {}
        self.decisions: dict[str, public.ApprovalDecidedEvent] = {}
        self.pending: dict[str, public.CallPendingEvent] = {}
        """Those whose result has yet to come from elsewhere."""
        self.waited: dict[str, public.PendingKind] = {}
        """All that were ever pending."""
        self.children: dict[str, str] = {}
        self.copied_through: dict[str, int] = {}
        """The version up to which each call's child has been copied."""
        self.child_usage: list[public.UsageEvent] = []
        # Steps
        self.steps: dict[StepKey, str] = {}
        """Each with the digest of its arguments."""
        self.step_ends: dict[StepKey, StepEndedEvent] = {}
        # The end
        self.answer: str | None = None
        self.output: Any = None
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
    def deadline(self) -> datetime | None:
        """When the first of its own waiting calls expires."""
        waiting: list[public.ApprovalRequestedEvent | public.CallPendingEvent] = [*self.pending.values()]
        waiting += (self.approvals[call_id] for call_id in self.undecided)
        own = (call.expires_at for call in waiting if call.expires_at and not split_key(call.tool_call_id)[0])
        return min(own, default=None)

    @property
    def outside_calls(self) -> list[public.CallPendingEvent]:
        """Those, a child's too, whose result the application or the client must give."""
        return [call for call in self.pending.values() if call.kind != "child"]

    @property
    def asked_of_the_outside(self) -> list[str]:
        return [*self.undecided, *(call.tool_call_id for call in self.outside_calls)]

    def has_steps(self, call_id: str | None) -> bool:
        """Whether this call's tool, or with None the agent, has logged a step."""
        return any(key[0] == call_id for key in self.steps)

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
        room = self.room_made
        messages = [with_summary(self.first_message(), room.summary)]
        for place in range(room.summarised, len(self.replies)):
            messages += with_stubs(self.step(place)) if place < room.clipped else self.step(place)
        if not self.replies and self.answer:  # An agent of the user's own made the model calls.
            messages.append(text_message("assistant", self.answer))
        return messages

    def first_message(self) -> Message:
        added: list[Part] = [TextPart(text=addition.user) for addition in self.additions if addition.user]
        said = next((item.message for item in self.additions if item.message is not None), self.opening.text)
        said = without_note_tags(said) if (note := self.server_context.note) is None else note_block(note)
        text = [TextPart(text=said)] if said.strip() else []
        return Message(role="user", parts=(*added, *self.opening.attachments, *text))

    def step(self, place: int) -> list[Message]:
        """One reply with its results, after any that were rejected in its place."""
        reply = self.replies[place]
        ended = [self.results[call.id] for call in reply.tool_calls if call.id in self.results]
        parts = tuple(ToolResultPart(tool_call_id=e.tool_call_id, result=e.result, outcome=e.outcome) for e in ended)
        return [*self.corrections(place), reply, *([Message(role="tool", parts=parts)] if parts else [])]

    def corrections(self, place: int) -> list[Message]:
        """Each answer that was rejected after so many replies, and what the model is told of it."""
        messages = []
        for rejected in (event for before, event in self.rejections if before == place):
            said = Message(role="assistant", parts=rejected.parts).text
            errors = "".join(f"\n- {error}" for error in rejected.errors)
            told = note_block(f"Your answer does not fit its JSON Schema:{errors}\nGive only the corrected JSON.")
            messages += [
                text_message("assistant", said if said.strip() else "(No answer.)"),
                text_message("user", told),
            ]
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
                self.pending.pop(event.tool_call_id, None)
            case public.ResponseCompleteEvent():
                self.answer, self.output = event.text, event.output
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
                self.streamed, self.texts = [], [] if event.reason == RESTART else self.texts
            case public.ApprovalRequestedEvent():
                self.approvals.setdefault(event.tool_call_id, event)
            case public.ApprovalDecidedEvent():
                self.decisions.setdefault(event.tool_call_id, event)
            case private.TurnReleasedEvent():
                self.worker, self.passed_on = None, event.needs is not None
            case public.TurnWaitingEvent() | private.TurnSuspendedEvent():
                self.worker = None
            case public.NoticeEvent():
                self.notices.add(event.message)
            case public.ErrorEvent():
                self.error = event
            case public.CallPendingEvent():
                self.pending[event.tool_call_id] = event
                self.waited[event.tool_call_id] = event.kind
                if event.child_id:
                    self.children[event.tool_call_id] = event.child_id
            case ChildEvent():
                self.copied_through[event.tool_call_id] = event.copied_through
                if event.name == public.UsageEvent.type and isinstance(usage := event.event, public.UsageEvent):
                    self.child_usage.append(usage)
            case StepStartedEvent():
                self.steps[event.key] = event.digest
            case StepEndedEvent():
                self.step_ends[event.key] = event
            case private.AnswerRejectedEvent():
                self.rejections.append((len(self.replies), event))
            case private.FellBackEvent():
                self.fallbacks += 1
            case private.RoomMadeEvent():
                self.room_made = event

    def _responded(self, event: private.ModelResponseEvent) -> None:
        self.attempt_open = False
        if self.request is None or self.request.purpose == "answer":
            model = self.request.model if self.request else self.model
            self.replies.append(Message(role="assistant", parts=event.parts, model=model, binding=event.binding))
            self.stop_reason, self.output = event.stop_reason, event.output
            self._keep_streamed()

    def _keep_streamed(self) -> None:
        self.kept_version = self.version
        if self.streamed:
            self.texts.append("".join(self.streamed))
            self.streamed = []
