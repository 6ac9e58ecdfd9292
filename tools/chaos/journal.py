"""What the clients and the faults write down for the checker. Times are seconds since the epoch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from turnlog.domain.events.base import Recorded

Turns = dict[str, list[Recorded]]
"""Each turn's events, by its operation id."""
Decision = Literal["approve", "deny", "walk away"]


def child_ids(events: Sequence[Any]) -> list[str]:
    return [item.event.child_id for item in events if item.event.type == "call_pending" and item.event.child_id]


class Frame(NamedTuple):
    version: int
    event_class: str
    data: dict[str, Any]


@dataclass(eq=False)
class Seen:
    """One message, as its user knows it."""

    message: str
    operation_id: str = ""
    frames: list[Frame] = field(default_factory=list)
    history: list["Seen"] = field(default_factory=list)
    """The turns that its conversation had before it."""
    sent_at: float = 0
    accepted_at: float | None = None
    ended_at: float | None = None
    cancel_sent: bool = False
    cancel_confirmed: bool = False
    decision: Decision | None = None
    decided_at: float = 0
    """Just before the decision was first sent."""
    result: str | None = None
    """The first that was sent for its deferred call."""
    before_delete: list[Recorded] | None = None
    """Its events, read from the log just before a conversation that held it was deleted."""
    children_before_delete: Turns = field(default_factory=dict)

    @property
    def status(self) -> str | None:
        is_over = self.frames and self.frames[-1].event_class == "MessageEndEvent"
        return str(self.frames[-1].data["status"]) if is_over else None


@dataclass(eq=False)
class Stream:
    """One conversation, as its user knows it."""

    tenant_id: str
    user_id: str
    id: str
    shown: list[Seen] = field(default_factory=list)
    held: list[Seen] = field(default_factory=list)
    """Every turn that it has ever shown. The log keeps those that an edit took out."""
    deleted: bool = False


class Request(NamedTuple):
    action: str
    began: float
    ended: float
    status: int | None
    """None if no answer came."""


@dataclass
class Spell:
    """A fault that lasts, in a cluster that was sound before it and has no other fault."""

    fault: str
    began: float
    ended: float = 0
    settled: float = 0
    """When the turns that it met had ended, or the wait for that was given up."""
    followed: float = math.inf
    """When the next fault struck."""
    ready_during: list[bool] = field(default_factory=list)
    """Whether each server's `/readyz` said yes, just before it ended."""
    ready_after: list[bool] = field(default_factory=list)
    noise: dict[int, int] = field(default_factory=dict)
    """How often the noisy tenant got each status."""


@dataclass
class Journal:
    seen: list[Seen] = field(default_factory=list)
    streams: list[Stream] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    spells: list[Spell] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What a client could tell at once, such as an answer that no fault excuses."""
