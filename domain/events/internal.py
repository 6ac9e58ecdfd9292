"""The events of a turn that only operators see."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from turnlog.domain.content import Part
from turnlog.domain.events.base import Event, events_in

Purpose = Literal["answer", "summary"]
Match = Literal["matched", "mismatched", "unknown"]


class InternalEvent(Event):
    internal: ClassVar[bool] = True


class TurnClaimedEvent(InternalEvent):
    """A worker took the turn. This moves the version on, so the previous owner's next append conflicts."""

    type: ClassVar[str] = "turn_claimed"
    worker: str
    lease_ms: int


class TurnReleasedEvent(InternalEvent):
    """The worker is shutting down, and another may go on at once."""

    type: ClassVar[str] = "turn_released"


class ContextAddedEvent(InternalEvent):
    """Text that was looked up for this turn, kept so that recovery and reruns use the same."""

    type: ClassVar[str] = "context_added"
    source: str
    system: str | None = None
    """Appended to this turn's system prompt."""
    user: str | None = None
    """Put before the user's message, where it stays in later turns' history."""
    message: str | None = None
    """Stands for the user's own text, in this turn and in later history."""


class ModelRequestEvent(InternalEvent):
    """Durable before an attempt at a model call. The body is `patch` applied to the request that `base` names."""

    type: ClassVar[str] = "model_request"
    attempt: int
    digest: str
    model: str = ""
    purpose: Purpose = "answer"
    base: str | None = None
    patch: dict[str, Any] = Field(default_factory=dict)
    estimated_tokens: int = 0
    system_tokens: int = 0
    context_window: int = 0


class RequestObservedEvent(InternalEvent):
    """What left the SDK, compared with what the turn meant to send. It is agreement at handoff, not delivery."""

    type: ClassVar[str] = "request_observed"
    attempt: int
    match: Match
    digest: str | None = None
    patch: dict[str, Any] | None = None
    """From the attempt's `model_request` to the real body, where the two differ."""


class ModelResponseEvent(InternalEvent):
    """All that the model said in an attempt, in order."""

    type: ClassVar[str] = "model_response"
    attempt: int
    parts: tuple[Part, ...]
    stop_reason: str | None = None
    binding: str | None = None


class CompactionEvent(InternalEvent):
    """This turn folded the oldest history into a summary, which the conversation keeps."""

    type: ClassVar[str] = "compaction"
    entries: int


class DiagnosticEvent(InternalEvent):
    """A traceback or other detail that must not reach a client."""

    type: ClassVar[str] = "diagnostic"
    source: str
    detail: str
    tool_call_id: str | None = None


EVENTS = events_in(globals())
