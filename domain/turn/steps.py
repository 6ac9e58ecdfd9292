"""What a turn does next. `Turn.next_step` gives one of these four."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from turnlog.domain.content import ToolCallPart
from turnlog.domain.events.turn import ErrorEvent, Status


@dataclass(frozen=True, slots=True)
class CallModel:
    """Ask the model for its next reply."""


@dataclass(frozen=True, slots=True)
class RunTools:
    """Give each of these calls a result, or make it wait."""

    calls: Sequence[ToolCallPart]


@dataclass(frozen=True, slots=True)
class Wait:
    """Nothing can be done until one of these calls is decided or resolved."""

    call_ids: Sequence[str]


@dataclass(frozen=True, slots=True)
class End:
    """Close the turn."""

    status: Status
    error: ErrorEvent | None = None
    text: str | None = None
    """The answer, where it is not what was streamed."""
    stop_reason: str | None = None
    in_history: bool = True
    """Whether later turns' requests include this turn."""
    output: Any = None
    """The answer as JSON values, where the turn has a schema."""

    @classmethod
    def failed(cls, code: str, message: str, *, in_history: bool = True) -> Self:
        return cls("failed", ErrorEvent(code=code, message=message), in_history=in_history)

    def status_given(self, cancel_requested: bool) -> Status:
        """Whoever was told that their cancel took effect must find the turn cancelled, even if it had its answer."""
        return "cancelled" if cancel_requested and self.status == "completed" else self.status
