"""Erasure: the log's only rewrite."""

from typing import ClassVar

from turnlog.domain.events.base import Identity, events_in
from turnlog.domain.events.internal import InternalEvent
from turnlog.domain.owner import NO_USER


class TombstoneEvent(InternalEvent):
    """What is left in an erased event's place. An aggregate's first one keeps the anonymous part of its index row."""

    type: ClassVar[str] = "tombstone"
    kind: str | None = None
    tenant_id: str = ""
    conversation_id: str | None = None

    def identity(self, aggregate_id: str) -> Identity | None:
        return Identity(self.kind, self.tenant_id, NO_USER, self.conversation_id) if self.kind else None


class ErasedEvent(InternalEvent):
    """These aggregates lost their content. Each projector drops all that it took from them.

    The events of a rebuild are tombstones already, so a projector must end the same whether or not it saw the content.
    """

    type: ClassVar[str] = "erased"
    tenant_id: str
    aggregate_ids: tuple[str, ...]

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("erasure", self.tenant_id, NO_USER)


EVENTS = events_in(globals())
