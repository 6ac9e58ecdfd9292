"""The events of memory.

The first three belong to a turn. The others belong to a `MemoryChange`: one for each consolidation, and one for each
entry that is added or forgotten directly.
"""

from datetime import datetime
from typing import Any, ClassVar

from turnlog.domain.events.base import Event, Identity, events_in
from turnlog.domain.events.internal import InternalEvent


class ActivationEvent(Event):
    """A memory was recalled for this turn."""

    type: ClassVar[str] = "activation"
    node_id: str
    node_label: str
    score: float
    layer: str = "semantic"
    source_node_id: str | None = None
    """The node that it was reached from; None if it came up by itself."""


class MemoryExtractedEvent(Event):
    """The model asked for these ops in a hidden block."""

    type: ClassVar[str] = "memory_extracted"
    ops: list[dict[str, Any]]


class ConsolidationScheduledEvent(Event):
    """The turn is over, and what it taught will be stored in the background."""

    type: ClassVar[str] = "consolidation_scheduled"


class MemoryChangeOpenedEvent(InternalEvent):
    """With an `operation_id`, this is the job of consolidating that turn, until `memory_consolidated`."""

    type: ClassVar[str] = "memory_change_opened"
    tenant_id: str
    user_id: str
    """Empty for what a tenant's users share."""
    conversation_id: str | None = None
    operation_id: str | None = None

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("memory", self.tenant_id, self.user_id, self.conversation_id)


class NodeStatement(Event):
    """What one turn or call said of a node. It never holds what others said, so that each can be erased alone."""

    node_id: str
    label: str
    layer: str
    text: str = ""
    name: str | None = None
    properties: dict[str, Any] | None = None
    """A fact's. They add to the node's while its name stays the same, and a null removes one."""
    alias: str | None = None
    """The id that the model gave, where this was merged into a node with another."""
    importance: int | None = None
    at: datetime | None = None
    due: datetime | None = None
    operation_id: str | None = None
    stream_id: str | None = None
    embedding: str | None = None
    """Of `text`: signed bytes, in base64."""
    embedding_model: str | None = None


class GraphNodeCreatedEvent(NodeStatement):
    """A new node, or a new version of one."""

    type: ClassVar[str] = "graph_node_created"


class GraphNodeConfirmedEvent(NodeStatement):
    """What was already known was said again."""

    type: ClassVar[str] = "graph_node_confirmed"


class GraphNodeRetractedEvent(Event):
    """The node is no longer recalled. Its history stays."""

    type: ClassVar[str] = "graph_node_retracted"
    node_id: str
    reason: str = ""
    operation_id: str | None = None
    stream_id: str | None = None


class GraphEdgeCreatedEvent(Event):
    type: ClassVar[str] = "graph_edge_created"
    source: str
    target: str
    relationship: str


class MemoryConsolidatedEvent(Event):
    type: ClassVar[str] = "memory_consolidated"
    used: tuple[str, ...] = ()
    """Digests of the ids that the turn recalled."""
    failed: bool = False


class MemoryForgottenEvent(Event):
    """These nodes leave the graph, with their history and edges."""

    type: ClassVar[str] = "memory_forgotten"
    digests: tuple[str, ...]
    """Not the ids themselves, which are words of a conversation that may be erased."""


EVENTS = events_in(globals())
