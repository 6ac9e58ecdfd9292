"""The events of a turn that its subscribers see."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from turnlog.domain.content import AttachmentPart, Outcome
from turnlog.domain.events.base import Event, Identity
from turnlog.domain.options import Mention, TurnOptions
from turnlog.domain.owner import Owner

Status = Literal["completed", "failed", "cancelled"]
Approver = Literal["user", "operator"]
PendingKind = Literal["deferred", "client", "child"]
OnNewMessage = Literal["deny", "wait"]

MODEL_CHANGED = "model_changed"
"""The code of a notice that another model answers. A turn has one `model_selected`, so later `usage` names that one."""


class UserMessageEvent(Event):
    """The message that opens a turn, with all that another worker needs to answer it."""

    type: ClassVar[str] = "user_message"
    text: str
    """What the user wrote."""
    message_id: str = ""
    """The client's own id for the message, or a generated one."""
    tenant_id: str = ""
    user_id: str = ""
    stream_id: str = ""
    """The caller's id for the conversation."""
    conversation_id: str = ""
    """The log's own id for the conversation, unique across owners."""
    app: str = ""
    """The name of the application whose workers run the turn."""
    domain: str = "generic"
    """The name of the prompt and tools that answer it."""
    site_id: str | None = None
    """The site that strategy tools search."""
    idempotency_key: str | None = None
    """Sending the same key again gives this turn, and starts no other."""
    mentions: tuple[Mention, ...] = ()
    """What it refers to, each by its `type` and `id`."""
    attachments: tuple[AttachmentPart, ...] = ()
    """References to its images and PDFs, without their data."""
    options: TurnOptions = Field(default_factory=TurnOptions)
    """The choices for this turn, such as the model or temperature."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """The caller's own data about the turn."""
    detached: bool = False
    """Billed and replayable, but never part of the conversation's history."""
    given_model: str | None = None
    """The model that `options` names, if the process that accepted the message had it in `models=`."""
    triggered: bool = False
    """The application began the turn, and `text` is empty. Its note is for the model, and no client gets it."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that the answer must fit."""
    parent_id: str | None = None
    """The turn that delegated to this one, whose tool wrote `text`. Such a child is `detached`."""
    root_id: str | None = None
    """For a child, the topmost turn."""

    @property
    def owner(self) -> Owner:
        """The tenant and user who sent the message."""
        return Owner(self.tenant_id, self.user_id)

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("turn", self.tenant_id, self.user_id, self.conversation_id, self.idempotency_key)


class ModelSelectedEvent(Event):
    """The model that will answer was chosen. `model` is its id."""

    type: ClassVar[str] = "model_selected"
    model: str


class MessageStartEvent(Event):
    """The answer begins. `message_id` is the id of the assistant's message, and `model` the id of its model."""

    type: ClassVar[str] = "message_start"
    message_id: str = ""
    model: str = ""


class TextDeltaEvent(Event):
    """The next piece of the answer, in `text`. An `AttemptSupersededEvent` may withdraw it."""

    type: ClassVar[str] = "assistant_delta"
    text: str


class ThinkingDeltaEvent(Event):
    """The next piece of the model's reasoning, in `text`. An `AttemptSupersededEvent` may withdraw it."""

    type: ClassVar[str] = "thinking_delta"
    text: str


class ToolCallDeltaEvent(Event):
    """The next piece of a tool call that the model is still writing."""

    type: ClassVar[str] = "tool_call_delta"
    tool_call_id: str
    args_delta: str
    """A fragment of the arguments' JSON."""
    tool_name: str | None = None
    """The tool's name, if this piece came with it."""


class UsageEvent(Event):
    """What one attempt at a model call used. Failed and cancelled attempts have one too."""

    type: ClassVar[str] = "usage"
    input_tokens: int = Field(0, ge=0, lt=2**40)
    """Includes the tokens read from and written to the cache."""
    output_tokens: int = Field(0, ge=0, lt=2**40)
    cache_read_tokens: int = Field(0, ge=0, lt=2**40)
    cache_write_tokens: int = Field(0, ge=0, lt=2**40)
    cost_usd: str | None = Field(None, pattern=r"^[0-9]{1,9}(\.[0-9]{1,40})?$")
    """US dollars as a decimal string, or None if the price is unknown."""
    model: str = ""
    attempt: int = 0
    """The number of the attempt, from 1 across the turn."""
    estimated: bool = False
    """True if the provider gave no final count, so the tokens are estimated."""
    tools_offered: int = 0
    """How many tools the model could call."""


class AttemptSupersededEvent(Event):
    """A model call is made again. Discard the deltas of the attempt that was abandoned."""

    type: ClassVar[str] = "attempt_superseded"
    attempt: int
    """The number of the abandoned attempt."""
    after_version: int = 0
    """Discard every delta with a higher version than this."""
    reason: str | None = None
    """Why it was abandoned."""


class ToolCallStartEvent(Event):
    """The model called `tool_name` with `arguments`. This is committed before the tool runs."""

    type: ClassVar[str] = "tool_call_start"
    tool_call_id: str
    """Exactly one `ToolResultEvent` with this id follows."""
    tool_name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class ApprovalRequestedEvent(Event):
    """A call of `tool_name` with `arguments` must be approved before it runs."""

    type: ClassVar[str] = "approval_requested"
    tool_call_id: str
    """Pass it to `decide`."""
    tool_name: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    approver: Approver = "user"
    """Who may decide. An operator always may."""
    expires_at: datetime | None = None
    """The call is denied if nobody has decided by then."""


class ApprovalDecidedEvent(Event):
    """A tool call that needed approval was approved or denied."""

    type: ClassVar[str] = "approval_decided"
    tool_call_id: str
    approved: bool
    actor: str = ""
    """Who decided. It is `turnlog` for an automatic denial, such as on expiry."""
    reason: str | None = None
    """The explanation that came with the decision, if any."""


class CallPendingEvent(Event):
    """A call of `tool_name` with `arguments` has started, and its result is to come from elsewhere."""

    type: ClassVar[str] = "call_pending"
    tool_call_id: str
    """Pass it to `resolve`."""
    tool_name: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    kind: PendingKind = "deferred"
    """Who gives the result: the application, the client, or a child turn."""
    expires_at: datetime | None = None
    """The call fails if no result has come by then."""
    child_id: str | None = None
    """The child's operation id."""


class TurnWaitingEvent(Event):
    """Nothing more happens in the turn or its children until one of these calls is decided, resolved or expires."""

    type: ClassVar[str] = "turn_waiting"
    tool_call_ids: tuple[str, ...]
    """The calls that wait for approval, or for a result from the application or the client."""
    until: datetime | None = None
    """When the first of the turn's own expires."""


class ToolResultEvent(Event):
    """A tool call ended, successfully or not."""

    type: ClassVar[str] = "tool_call_end"
    tool_call_id: str
    result: str
    """The text that the model is given."""
    outcome: Outcome = "ok"
    """`ok`, `error`, `denied`, or `unknown` if the tool was interrupted and may have taken effect."""


class NoticeEvent(Event):
    """Something was not done as asked, and the turn went on."""

    type: ClassVar[str] = "notice"
    code: str
    """A stable name for programs to match on."""
    message: str
    """A sentence that is safe to show to the user."""


class ExtensionEvent(Event):
    """An event with no class of its own, such as a tool's progress, a strategy's update or one of a later release."""

    type: ClassVar[str] = "extension"
    name: str
    """What kind of event it is."""
    payload: Any = None
    """Its data, as JSON values."""


class ResponseCompleteEvent(Event):
    """The whole answer, in `text`. After a cancel or failure it is the part that had been written."""

    type: ClassVar[str] = "assistant_message"
    text: str
    output: Any = None
    """For a completed turn with an `output_type`, the answer as JSON values."""


class ErrorEvent(Event):
    """The turn failed. A `MessageEndEvent` still follows."""

    type: ClassVar[str] = "error"
    code: str = "error"
    """A stable name for programs to match on."""
    message: str
    """A sentence that is safe to show to the user."""


class MessageEndEvent(Event):
    """The turn is over. Every turn has exactly one, as its last event."""

    type: ClassVar[str] = "message_end"
    status: Status = "completed"
    """`completed`, `failed` or `cancelled`."""
    stop_reason: str | None = None
    """Why the model stopped, such as `max_tokens` or `refusal`, if that is known."""


DELTAS: frozenset[type[Event]] = frozenset({TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent})
"""The pieces of a stream. Neighbours of one kind may be merged."""
