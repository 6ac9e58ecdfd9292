"""The plain callables through which features take part in a turn. The turn loop knows none of them by name."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.agent.tools import Tool
from turnlog.commands.ports.model import Model, ToolSpec
from turnlog.commands.runtime.lost_commits import Forget
from turnlog.commands.runtime.turn_runner import Effects
from turnlog.commands.runtime.writer import CommitListener
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Part
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import Status
from turnlog.domain.owner import Owner
from turnlog.domain.turn.agent_output import TextFilter
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import ToolOutput


@dataclass(frozen=True)
class Domain:
    """A named prompt with tools, and perhaps a model of its own."""

    name: str
    prompt: str = ""
    tools: Sequence[Tool | Callable[..., object]] = ()
    model: str | Model | Fallback | None = None
    """It answers this domain's turns in place of the application's model."""


class BranchPoint(NamedTuple):
    """Where a fork or an edit leaves a conversation's past."""

    conversation_id: str
    position: int | None
    """In the log. None stands for when the conversation was opened."""


class Findings(NamedTuple):
    """The events that the filters made of a reply, before they are logged."""

    events: Sequence[Event]
    turn: Turn
    """Without this reply."""
    reply: Sequence[Part] = ()
    tools: Sequence[ToolSpec] = ()
    """Those that the model was offered."""


ResultHook = Callable[[ToolContext, ToolOutput], Awaitable[ToolOutput]]
BranchHook = Callable[[BranchPoint, Conversation], Awaitable[Sequence[Aggregate]]]
"""Gives the feature's aggregates as this conversation is to have them, going by that point. They commit with it."""
MentionHook = Callable[[TurnContext, str], Awaitable[str | None]]
"""Gives the block for the entity with this id, already marked as data, or None if the user has none."""
DropHook = Callable[[Owner, str, Collection[str]], Awaitable[None]]
"""Gets a conversation's id, and the entries that are about to leave its history."""


@dataclass
class Hooks:
    instructions: list[Callable[[TurnContext], str]] = field(default_factory=list)
    """Fixed text for the system prompt."""

    tools: list[Callable[[TurnContext], Awaitable[Sequence[Tool]]]] = field(default_factory=list)

    context: list[Callable[[TurnContext], Awaitable[Sequence[Event]]]] = field(default_factory=list)
    """Called once a turn. The events follow `message_start`; a `ContextAddedEvent` among them reaches the model."""

    mentions: dict[str, MentionHook] = field(default_factory=dict)
    """By the type of mention."""

    filters: list[Callable[[TurnContext], TextFilter | None]] = field(default_factory=list)

    reviews: list[Callable[[TurnContext, Findings], Awaitable[Sequence[Event]]]] = field(default_factory=list)
    """Gives the events to log in place of what the filters found. Called only if they found something."""

    on_result: list[ResultHook] = field(default_factory=list)
    """May add to a result before it is logged. Called again if one of the aggregates that it gave was stale."""

    on_finish: list[Callable[[Turn, Status], Awaitable[Effects]]] = field(default_factory=list)
    """Its effects commit with `message_end`. Called again if one of the aggregates that it gave was stale."""

    on_fork: list[BranchHook] = field(default_factory=list)
    on_rewind: list[BranchHook] = field(default_factory=list)
    """For an edit or a regenerate in place."""
    caches: list[Forget] = field(default_factory=list)
    before_erasing: list[Callable[[Owner, str], Awaitable[None]]] = field(default_factory=list)
    """Gets the id of a conversation that is about to be erased without its owner, to store what must outlast it."""
    before_dropping: list[DropHook] = field(default_factory=list)
    """The same before an edit, a regenerate or a host's `forget()`."""
    on_commit: list[CommitListener] = field(default_factory=list)
    """The writer's one list of listeners."""
    child_metadata: list[Callable[[str, str], Awaitable[Mapping[str, str]]]] = field(default_factory=list)
    """Gets the operation id and the call that delegates, and gives what to add to the child's `metadata`."""
    derived_ids: dict[str, Callable[[str], str]] = field(default_factory=dict)
    """By kind, how an aggregate's id follows from its conversation's. Erasure blocks such ids from later use."""
    background_kinds: set[str] = field(default_factory=set)
    """Kinds of aggregate that are written after a turn has ended. They export with it, and don't count as activity."""
    rerun_compares: list[str] = field(default_factory=list)
    """Types of the feature's events that a rerun must repeat."""

    background: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """Each runs as a task while a worker application is open."""

    on_close: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """Awaited after the turns have stopped, while the store is still open."""
