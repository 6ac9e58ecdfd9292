"""The plain callables through which features take part in a turn. The turn loop knows none of them by name."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.tools import Tool, ToolOutput
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.turn import Status
from turnlog.domain.turn.aggregate import Turn


@dataclass(frozen=True, slots=True)
class Effects:
    """Events for the turn, and other aggregates whose pending events commit with them, all or none."""

    events: Sequence[Event] = ()
    aggregates: Sequence[Aggregate] = ()


class TextFilter(Protocol):
    """Stands between one attempt's text and its subscribers."""

    def feed(self, text: str) -> str: ...

    def flush(self) -> str: ...

    def events(self) -> Sequence[Event]:
        """What it found. Asked after `flush`, and only of an attempt that succeeded."""


@dataclass(frozen=True)
class Domain:
    """A named prompt with tools."""

    name: str
    prompt: str = ""
    tools: Sequence[Tool | Callable[..., object]] = ()


@dataclass
class Hooks:
    instructions: list[Callable[[TurnContext], str]] = field(default_factory=list)
    """Fixed text for the system prompt."""

    tools: list[Callable[[TurnContext], Awaitable[Sequence[Tool]]]] = field(default_factory=list)

    context: list[Callable[[TurnContext], Awaitable[Sequence[Event]]]] = field(default_factory=list)
    """Called once a turn. The events follow `message_start`; a `ContextAddedEvent` among them reaches the model."""

    filters: list[Callable[[TurnContext], TextFilter | None]] = field(default_factory=list)

    on_result: list[Callable[[ToolContext, ToolOutput], Awaitable[ToolOutput]]] = field(default_factory=list)
    """May add to a result before it is logged. Called again if one of the aggregates that it gave was stale."""

    on_finish: list[Callable[[TurnContext, Turn, Status], Awaitable[Effects]]] = field(default_factory=list)
    """Its effects commit with `message_end`. Called again if one of the aggregates that it gave was stale."""

    on_commit: list[Callable[[Sequence[Recorded], float], None]] = field(default_factory=list)
    """Told of each commit of this process and its seconds, on the event loop. It must be quick."""

    background: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """Each runs as a task while a worker application is open."""

    on_close: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """Awaited after the turns have stopped, while the store is still open."""
