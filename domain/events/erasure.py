"""Erasure: the log's only rewrite."""

from typing import ClassVar

from turnlog.domain.events.base import Identity
from turnlog.domain.events.internal import InternalEvent
from turnlog.domain.owner import NO_USER


class TombstoneEvent(InternalEvent):
    """Stands in an erased event's place. Only `usage` events outlast an erasure.

    A projector meets it where it reads the log after an erasure, as in a rebuild, and must make nothing of it. An
    erasure also appends some, before its `erased` event. An aggregate's first tombstone keeps its index row, without
    the user and key, and only that one has these fields.
    """

    type: ClassVar[str] = "tombstone"
    kind: str | None = None
    """What the aggregate was, such as `turn`."""
    tenant_id: str = ""
    """The tenant that it belonged to."""
    conversation_id: str | None = None
    """The conversation that it belonged to."""

    def identity(self, aggregate_id: str) -> Identity | None:
        return Identity(self.kind, self.tenant_id, NO_USER, self.conversation_id) if self.kind else None


class ErasedEvent(InternalEvent):
    """These aggregates were erased. A projector must delete everything that it derived from them.

    A rebuild sees only tombstones before this event, so the tables must end the same whether or not the projector saw
    the original events.
    """

    type: ClassVar[str] = "erased"
    tenant_id: str
    """The tenant that they belonged to."""
    aggregate_ids: tuple[str, ...]
    """The `originator_id` of each, such as a turn's operation id."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("erasure", self.tenant_id, NO_USER)
