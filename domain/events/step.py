"""The events of `ctx.step`. Only operators see them."""

from typing import Any, ClassVar

from turnlog.domain.events.internal import InternalEvent

StepKey = tuple[str | None, str, int, str]


class _OfAStep(InternalEvent):
    name: str
    number: int
    """Counts from 1 among the steps of this name, within its branch of its tool call or its agent."""
    tool_call_id: str | None = None
    """The call whose tool took the step. None for an agent of the user's own."""
    branch: str = ""
    """The task that took it, named by that task's first step. Empty for the agent's or the tool's own task."""

    @property
    def key(self) -> StepKey:
        return self.tool_call_id, self.name, self.number, self.branch


class StepStartedEvent(_OfAStep):
    """This is committed before the step's function runs."""

    type: ClassVar[str] = "step_started"
    digest: str
    """The SHA-256 of its arguments, which no guard sees and which may repeat a whole history."""


class StepEndedEvent(_OfAStep):
    """The step's function returned or raised."""

    type: ClassVar[str] = "step_ended"
    result: Any = None
    """As JSON values. If it raised, the exception's message."""
    error: str | None = None
    """If it raised, the exception's class, as `module:name`."""
    redacted: bool = False
    """A guard changed the result, and `result` is the text that it gave. So the step can't give it again."""
