"""The events of memory.

The first three belong to a turn. The others belong to a `MemoryChange`: one for each consolidation, and one for each
entry that is added or forgotten directly.
"""

from datetime import datetime
from typing import Any, ClassVar

from turnlog.domain.events.base import Event, Identity
from turnlog.domain.events.internal import InternalEvent


class ActivationEvent(Event):
    """A memory was recalled for this turn."""

    type: ClassVar[str] = "activation"
    node_id: str
    """The entry's id."""
    node_label: str
    """The entry's label."""
    score: float
    """How well it matched. Higher is better."""
    layer: str = "semantic"
    """The entry's layer of memory."""
    source_node_id: str | None = None
    """The linked entry through which it was found, or None if it was found directly."""
    reason: str | None = None
    """Why it was recalled: `match`, `link`, `importance` or `reminder`. None in a turn of an earlier release."""


class MemoryExtractedEvent(Event):
    """The model asked to change memory, in a block that is hidden from the user."""

    type: ClassVar[str] = "memory_extracted"
    ops: list[dict[str, Any]]
    """The valid operations, each with a `type` and a `payload`. Secrets have been removed."""


class ConsolidationScheduledEvent(Event):
    """The turn is over, and what it taught will be stored in the background."""

    type: ClassVar[str] = "consolidation_scheduled"


class MemoryChangeOpenedEvent(InternalEvent):
    """Opens a change to an owner's memory. The events of the change have its `originator_id`.

    With an `operation_id`, it is a job to consolidate that turn, until `memory_consolidated`.
    """

    type: ClassVar[str] = "memory_change_opened"
    tenant_id: str
    user_id: str
    """Empty for what a tenant's users share."""
    conversation_id: str | None = None
    """The conversation that the change is exported and erased with."""
    operation_id: str | None = None

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("memory", self.tenant_id, self.user_id, self.conversation_id)


class NodeStatement(Event):
    """What one turn or call said about a node. It copies nothing from other statements, so each can be erased."""

    node_id: str
    label: str
    """What kind of thing the node is, such as `Dog`."""
    layer: str
    """`working`, `episodic`, `semantic`, `prospective` or `procedural`."""
    text: str = ""
    """The statement as a line of text."""
    name: str | None = None
    """The name of the thing, such as `Rex`."""
    properties: dict[str, Any] | None = None
    """A fact's properties. They are merged into the node's unless its name changes, and a null removes one."""
    alias: str | None = None
    """The id that the model gave, if that is another id of the node. Only earlier releases gave a node a second id."""
    importance: int | None = None
    """From 1 to 10. None keeps the node's present importance."""
    at: datetime | None = None
    """When it happened or was said."""
    due: datetime | None = None
    """When a reminder is due."""
    due_unread: bool = False
    """The reminder names a time that could not be read whole."""
    operation_id: str | None = None
    """The turn that said it, or None if it was added directly."""
    stream_id: str | None = None
    embedding: str | None = None
    """The embedding of `text` by `embedding_model`: signed bytes, in base64."""
    embedding_model: str | None = None


class GraphNodeCreatedEvent(NodeStatement):
    """A new node, or a new version of one. A projector keys it by its owner and `node_id`."""

    type: ClassVar[str] = "graph_node_created"


class GraphNodeConfirmedEvent(NodeStatement):
    """What was already known was said again. It keeps the node alive if the earlier statements are erased."""

    type: ClassVar[str] = "graph_node_confirmed"


class GraphNodeRetractedEvent(Event):
    """The node is no longer recalled. Its history stays."""

    type: ClassVar[str] = "graph_node_retracted"
    node_id: str
    """Empty where `node_digest` names the node."""
    node_digest: str | None = None
    """A digest of the node's id, which may hold words from a conversation that is erased before this event."""
    property_digests: tuple[str, ...] = ()
    """If there are any, the node stays, and loses only the properties whose keys have these digests."""
    as_of: datetime | None = None
    """If it was recorded after the fact, when it was asked for. What was stated since then stays."""
    reason: str = ""
    operation_id: str | None = None
    """The turn that retracted it. With none, the retraction outlasts every turn and conversation."""
    stream_id: str | None = None


class GraphEdgeCreatedEvent(Event):
    """The node with the id `source` was linked to the node with the id `target`."""

    type: ClassVar[str] = "graph_edge_created"
    source: str
    target: str
    relationship: str
    """The kind of link, such as `follows`."""


class MemoryConsolidatedEvent(Event):
    """All that a turn taught has been stored. It ends the change, and comes once, even if nothing was learned."""

    type: ClassVar[str] = "memory_consolidated"
    used: tuple[str, ...] = ()
    """Digests of the ids that the turn recalled."""
    failed: bool = False
    """The job raised an error, and stored nothing."""


class MemoryForgottenEvent(Event):
    """These nodes were forgotten on request. A projector deletes them, with their history and edges."""

    type: ClassVar[str] = "memory_forgotten"
    digests: tuple[str, ...]
    """Digests of the nodes' ids. An id may hold words from a conversation that is erased later.

    Each is `hashlib.blake2b(json.dumps([node_id]).encode(), digest_size=8).hexdigest()`, as in the other events.
    """
