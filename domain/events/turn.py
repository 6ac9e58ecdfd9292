"""The events of a turn that its subscribers see."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from turnlog.domain.content import AttachmentPart, Outcome
from turnlog.domain.events.base import Event, Identity, events_in
from turnlog.domain.options import Mention, TurnOptions
from turnlog.domain.owner import Owner

Status = Literal["completed", "failed", "cancelled"]
Approver = Literal["user", "operator"]


class UserMessageEvent(Event):
    """The message that opens a turn, with all that another worker needs to answer it."""

    type: ClassVar[str] = "user_message"
    text: str
    message_id: str = ""
    tenant_id: str = ""
    user_id: str = ""
    stream_id: str = ""
    conversation_id: str = ""
    app: str = ""
    domain: str = "generic"
    site_id: str | None = None
    idempotency_key: str | None = None
    mentions: tuple[Mention, ...] = ()
    attachments: tuple[AttachmentPart, ...] = ()
    options: TurnOptions = Field(default_factory=TurnOptions)
    metadata: dict[str, Any] = Field(default_factory=dict)
    detached: bool = False
    """Billed and replayable, but never part of the conversation's history."""

    @property
    def owner(self) -> Owner:
        """The tenant and user who sent the message."""
        return Owner(self.tenant_id, self.user_id)

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("turn", self.tenant_id, self.user_id, self.conversation_id, self.idempotency_key)


class ModelSelectedEvent(Event):
    type: ClassVar[str] = "model_selected"
    model: str


class MessageStartEvent(Event):
    type: ClassVar[str] = "message_start"
    message_id: str = ""
    model: str = ""


class TextDeltaEvent(Event):
    type: ClassVar[str] = "assistant_delta"
    text: str


class ThinkingDeltaEvent(Event):
    type: ClassVar[str] = "thinking_delta"
    text: str


class ToolCallDeltaEvent(Event):
    type: ClassVar[str] = "tool_call_delta"
    tool_call_id: str
    args_delta: str
    tool_name: str | None = None


class UsageEvent(Event):
    """What one attempt at a model call used. `input_tokens` includes those read from and written to the cache."""

    type: ClassVar[str] = "usage"
    input_tokens: int = Field(0, ge=0, lt=2**40)
    output_tokens: int = Field(0, ge=0, lt=2**40)
    cache_read_tokens: int = Field(0, ge=0, lt=2**40)
    cache_write_tokens: int = Field(0, ge=0, lt=2**40)
    cost_usd: str | None = Field(None, pattern=r"^[0-9]{1,9}(\.[0-9]{1,40})?$")
    model: str = ""
    attempt: int = 0
    estimated: bool = False
    tools_offered: int = 0


class AttemptSupersededEvent(Event):
    """Discard the deltas of this attempt: all those after `after_version` that earlier such events have left."""

    type: ClassVar[str] = "attempt_superseded"
    attempt: int
    after_version: int = 0
    reason: str | None = None


class ToolCallStartEvent(Event):
    """Durable before the tool runs."""

    type: ClassVar[str] = "tool_call_start"
    tool_call_id: str
    tool_name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class ApprovalRequestedEvent(Event):
    type: ClassVar[str] = "approval_requested"
    tool_call_id: str
    tool_name: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    approver: Approver = "user"
    expires_at: datetime | None = None


class ApprovalDecidedEvent(Event):
    type: ClassVar[str] = "approval_decided"
    tool_call_id: str
    approved: bool
    actor: str = ""
    reason: str | None = None


class TurnWaitingEvent(Event):
    """The turn gave up its worker, and goes on when one of these calls is decided or expires."""

    type: ClassVar[str] = "turn_waiting"
    tool_call_ids: tuple[str, ...]
    until: datetime | None = None


class ToolResultEvent(Event):
    """A tool finished, well or badly. `unknown` means that it may have taken effect."""

    type: ClassVar[str] = "tool_call_end"
    tool_call_id: str
    result: str
    outcome: Outcome = "ok"


class NoticeEvent(Event):
    """Something was not done as asked, and the turn went on."""

    type: ClassVar[str] = "notice"
    code: str
    message: str


class ExtensionEvent(Event):
    """Anything that has no class of its own."""

    type: ClassVar[str] = "extension"
    name: str
    payload: Any = None


class ResponseCompleteEvent(Event):
    """The whole answer, or what there was of it at a cancel or failure."""

    type: ClassVar[str] = "assistant_message"
    text: str


class ErrorEvent(Event):
    type: ClassVar[str] = "error"
    code: str = "error"
    message: str


class MessageEndEvent(Event):
    """Always, once, and last."""

    type: ClassVar[str] = "message_end"
    status: Status = "completed"
    stop_reason: str | None = None


DELTAS: frozenset[type[Event]] = frozenset({TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent})
"""The pieces of a stream. Neighbours of one kind may be merged."""

EVENTS = events_in(globals())
