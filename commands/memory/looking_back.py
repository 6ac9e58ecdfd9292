"""What one turn recalled and stored, for a person who inspects it."""

from turnlog.commands.memory.service import MemoryService
from turnlog.commands.ports.store import EventStore
from turnlog.domain.content import Value
from turnlog.domain.events.internal import ContextAddedEvent
from turnlog.domain.memory.entry import MemoryEntry
from turnlog.domain.memory.events import ActivationEvent
from turnlog.domain.memory.prompt import Shown, entries_in
from turnlog.domain.owner import Owner
from turnlog.domain.text import is_clip_of
from turnlog.projections.memory.graph import Graph
from turnlog.projections.memory.past import Lesson, lessons_of, still_kept


class Recall(Value):
    version: int
    """That of its `activation`."""
    id: str
    layer: str
    score: float
    reason: str | None
    source_id: str | None
    has_caveat: bool
    text: str | None = None
    """As the model was shown it. None once it has been forgotten, erased or taken back."""
    changed: bool = False
    """The entry has another text today."""
    entry: MemoryEntry | None = None
    """As it is now."""


class MemoryOfTurn(Value):
    recalled: list[Recall]
    stored: list[Lesson]


async def look_back(service: MemoryService, store: EventStore, owner: Owner, operation_id: str) -> MemoryOfTurn:
    """The caller has checked that the turn is this owner's."""
    events = await store.read(operation_id, types=[ActivationEvent.type, ContextAddedEvent.type])
    hits = {it.originator_version: it.event for it in events if isinstance(it.event, ActivationEvent)}
    blocks = (it.event for it in events if isinstance(it.event, ContextAddedEvent) and it.event.source == "memory")
    shown = {key: entry for block in blocks for key, entry in entries_in(block.user or "").items()}
    position = await store.position(operation_id, min(hits)) if hits else None

    def read(graph: Graph) -> MemoryOfTurn:
        kept = still_kept(graph, {key: entry.text for key, entry in shown.items()}, position or 0)
        recalled = [
            _recall(version, hit, shown.get(hit.node_id), kept.get(hit.node_id)) for version, hit in hits.items()
        ]
        return MemoryOfTurn(recalled=recalled, stored=lessons_of(graph, operation_id))

    return await service.read(owner, read)


def _recall(version: int, hit: ActivationEvent, shown: Shown | None, entry: MemoryEntry | None) -> Recall:
    # An earlier release logged no reason, but these two can be told from what it did log.
    evident = "link" if hit.source_node_id else "reminder" if shown and shown.is_due and hit.score == 1 else None
    return Recall(
        version=version,
        id=hit.node_id,
        layer=hit.layer,
        score=hit.score,
        reason=hit.reason or evident,
        source_id=hit.source_node_id,
        has_caveat=bool(shown and shown.has_caveat),
        text=shown.text if shown and entry else None,
        changed=bool(shown and entry and not is_clip_of(shown.text, entry.text)),
        entry=entry,
    )
