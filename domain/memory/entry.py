"""An entry of memory, as callers see it."""

from datetime import datetime
from typing import Literal

from turnlog.domain.content import Value

EXCHANGE = "Exchange"
"""The label of an episode that holds a user's own message."""


class MemorySource(Value):
    """One time that an entry was stated or withdrawn. The ids are None if no turn did it."""

    change: Literal["created", "confirmed", "retracted"]
    text: str
    """What was said then, or the reason for a retraction."""
    at: datetime
    operation_id: str | None = None
    stream_id: str | None = None
    cursor: int = 0
    """Pass it as `before` for the earlier ones."""


class MemoryEntry(Value):
    id: str
    text: str
    layer: str
    label: str
    at: datetime
    """When it happened or was last said."""
    importance: int = 5
    due: datetime | None = None
    due_unread: bool = False
    """True for a reminder whose time could not be read whole. It has no `due`, and comes up only as a topic does."""
    shared: bool = False
    retracted: bool = False
    uses: int = 0
    """How many turns recalled it."""
    operation_id: str | None = None
    """The turn that last stated it; None if it was added directly."""
    stream_id: str | None = None

    @property
    def is_exchange(self) -> bool:
        return self.layer == "episodic" and self.label == EXCHANGE


class MemoryHit(MemoryEntry):
    score: float
    source_id: str | None = None
    """The linked entry through which it was found, or None if it was found directly."""
    caveat: str | None = None
    """For an episode that names a value which has been corrected or withdrawn since: that, and what is true now."""


class TurnHit(MemoryHit):
    """A hit that a turn is given, which need not match its message."""

    reason: Literal["match", "link", "importance", "reminder"]


class MemoryEdge(Value):
    source: str
    target: str
    relationship: str
    weight: int
    """How many times the link was made."""


class MemoryGraph(Value):
    nodes: list[MemoryEntry]
    edges: list[MemoryEdge]
    truncated: bool
    """There are more nodes than these, or more edges between them."""
