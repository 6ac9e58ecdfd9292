"""The events of a turn that only operators see."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from turnlog.domain.content import Part
from turnlog.domain.events.base import Event
from turnlog.domain.options import ModelOrigin

Purpose = Literal["answer", "summary"]
Match = Literal["matched", "mismatched", "unknown"]


class InternalEvent(Event):
    internal: ClassVar[bool] = True


class ServerContextEvent(InternalEvent):
    """What the server gave with a message. It is apart from the `user_message` before it, which clients see."""

    type: ClassVar[str] = "server_context"
    claims: dict[str, Any] = Field(default_factory=dict)
    """The sender's, as they were then."""
    note: str | None = None
    """What the application told the model, if it triggered the turn."""


class TurnClaimedEvent(InternalEvent):
    """A worker took the turn. This raises the turn's version, so the previous worker's next append conflicts."""

    type: ClassVar[str] = "turn_claimed"
    worker: str
    lease_ms: int


class TurnReleasedEvent(InternalEvent):
    """The worker is shutting down or can't run the turn, and another may go on at once."""

    type: ClassVar[str] = "turn_released"
    needs: str | None = None
    """What the next worker should have, where this one did not."""


class TurnSuspendedEvent(InternalEvent):
    """The turn gave up its worker while a child is still at work. Otherwise it would log `turn_waiting`."""

    type: ClassVar[str] = "turn_suspended"
    until: datetime | None = None
    """When the first of its own waiting calls expires."""


class ContextAddedEvent(InternalEvent):
    """Text that was looked up for this turn, kept so that recovery and reruns use the same."""

    type: ClassVar[str] = "context_added"
    source: str
    system: str | None = None
    """Appended to this turn's system prompt."""
    user: str | None = None
    """Put before the user's message, where it stays in later turns' history."""
    message: str | None = None
    """Replaces the user's own text, in this turn and in later history."""


class ModelRequestEvent(InternalEvent):
    """A model is about to be called. This is committed before each attempt, and only operators see it."""

    type: ClassVar[str] = "model_request"
    attempt: int
    """Counts from 1 across the turn, summaries included."""
    digest: str
    """The SHA-256 of the body's canonical JSON."""
    model: str = ""
    """The model's id."""
    purpose: Purpose = "answer"
    """`answer`, or `summary` for a call that compacts the history."""
    base: str | None = None
    """The reference of the earlier request that `patch` applies to. None means an empty body."""
    patch: dict[str, Any] = Field(default_factory=dict)
    """The difference between that body and this one."""
    estimated_tokens: int = 0
    """An estimate of the prompt's size."""
    system_tokens: int = 0
    """An estimate of the system prompt's size."""
    context_window: int = 0
    """The model's context window, in tokens."""
    adjustments: dict[str, Any] = Field(default_factory=dict)
    """How the adapter fitted the request to its server, such as by leaving out a field. A rerun repeats them."""
    origin: ModelOrigin | None = None
    """Why this model, and which server."""
    key_order: tuple[str, ...] | None = None
    """The body's own keys, in order. Where it is None, the patch has every object's keys sorted."""


class RequestObservedEvent(InternalEvent):
    """Compares the body that the SDK sent with the one the turn logged. It does not prove that it arrived."""

    type: ClassVar[str] = "request_observed"
    attempt: int
    match: Match
    digest: str | None = None
    patch: dict[str, Any] | None = None
    """The difference from the attempt's `model_request` to the real body, if there is one."""
    key_order: tuple[str, ...] | None = None
    """The real body's own keys, in order. None if the order of its keys, at any depth, was not kept."""


class ModelResponseEvent(InternalEvent):
    """All that the model said in an attempt, in order."""

    type: ClassVar[str] = "model_response"
    attempt: int
    parts: tuple[Part, ...]
    stop_reason: str | None = None
    binding: str | None = None
    output: Any = None
    """The answer as JSON values, if it was checked against the turn's schema."""


class AttemptFailedEvent(InternalEvent):
    """Why a model call failed, in the provider's words, and how long the turn waits before it calls again."""

    type: ClassVar[str] = "attempt_failed"
    attempt: int
    code: str
    message: str
    """The error's text, shortened and without keys."""
    status: int | None = None
    """The HTTP status, or for an error inside a stream, the status that it stands for."""
    retry_after: float | None = None
    """The seconds that the provider asked to wait."""
    wait: float | None = None
    """The seconds until the same model is called again. None if the call is not simply repeated."""


class CallsSequencedEvent(InternalEvent):
    """These calls have started together, but each runs only once the one before it has returned."""

    type: ClassVar[str] = "calls_sequenced"
    tool_call_ids: tuple[str, ...]


class AnswerRejectedEvent(InternalEvent):
    """An attempt's reply does not fit the turn's `output_schema`. The model is sent it again, with the errors."""

    type: ClassVar[str] = "answer_rejected"
    attempt: int
    parts: tuple[Part, ...]
    errors: tuple[str, ...]
    stop_reason: str | None = None


class FellBackEvent(InternalEvent):
    """The turn's model failed, and the next one of its `Fallback` answers from here on."""

    type: ClassVar[str] = "fell_back"
    model: str
    """The one that takes over."""
    cause: str
    """The error's code."""


class RoomMadeEvent(InternalEvent):
    """The turn's oldest replies gave way in the window, for this turn and for later ones."""

    type: ClassVar[str] = "room_made"
    clipped: int = Field(0, ge=0)
    """The results of so many replies are sent clipped."""
    summarised: int = Field(0, ge=0)
    """So many replies are not sent, nor their results."""
    summary: str | None = None
    """What stands for those."""


class CompactionEvent(InternalEvent):
    """This turn folded the oldest history into a summary, which the conversation keeps."""

    type: ClassVar[str] = "compaction"
    entries: int


class FilesLeftOutEvent(InternalEvent):
    """The provider refused files of earlier messages, so this turn and later ones tell its model only their names."""

    type: ClassVar[str] = "files_left_out"
    attachment_ids: tuple[str, ...]


class DiagnosticEvent(InternalEvent):
    """A traceback or other detail that must not reach a client."""

    type: ClassVar[str] = "diagnostic"
    source: str
    detail: str
    tool_call_id: str | None = None
