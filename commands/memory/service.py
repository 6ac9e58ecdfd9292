"""Reads and writes memory for every owner in an application."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar
from weakref import WeakValueDictionary

from turnlog.commands.memory.consolidator import Consolidator
from turnlog.commands.memory.embeddings import Embeddings
from turnlog.commands.memory.known import KnownReader
from turnlog.commands.memory.review import OpReview
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import new_id, now
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.errors import ProjectionLagError
from turnlog.domain.events.base import Event
from turnlog.domain.memory.change import MemoryChange
from turnlog.domain.memory.events import NodeStatement
from turnlog.domain.memory.provenance import Known
from turnlog.domain.owner import Owner
from turnlog.domain.text import utf8_size
from turnlog.projections.memory.graph import Graph, pending_jobs
from turnlog.projections.memory.tables import NAME
from turnlog.projections.ports import ReadModels, Sql

T = TypeVar("T")

_BYTES_AHEAD = 64_000
"""How far writes may outrun the index. Its work grows with their text, and this much takes it under a second."""
_BYTES_AN_EVENT = 128


class MemoryService:
    def __init__(
        self,
        store: EventStore,
        repository: Repository,
        read_models: ReadModels,
        embeddings: Embeddings | None,
        longest_text: int,
    ) -> None:
        self.embeddings = embeddings
        self.near = embeddings.near if embeddings else None
        self.longest_text = longest_text
        self.consolidator = Consolidator(store, repository, read_models, embeddings)
        self.review = OpReview(store.admin, repository, self._unknown)
        self._repository, self._read_models = repository, read_models
        self._known = KnownReader(store, read_models)
        self._paces: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._bytes_ahead = 0

    async def read(self, owner: Owner, read: Callable[[Graph], T]) -> T:
        """Run the owner's pending jobs and then `read`, so that it sees what every finished turn added."""

        def unless_pending(sql: Sql) -> tuple[T] | None:
            return None if pending_jobs(sql, owner, 1) else (read(Graph(sql, owner, now())),)

        if found := await self._read_models.query(NAME, unless_pending, asker=owner):
            return found[0]
        await self.consolidator.settle(owner)
        return await self._read_models.query(NAME, lambda sql: read(Graph(sql, owner, now())), asker=owner)

    async def decide(self, owner: Owner, decide: Callable[[Known], T]) -> T:
        """Like `read`, for a decision about the owner's own nodes."""
        await self.consolidator.settle(owner)
        return await self._known.decide(owner, decide)

    async def _unknown(self, owner: Owner, node_ids: Collection[str]) -> list[str]:
        return await self.decide(owner, lambda known: [key for key in node_ids if not known.node(key)])

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        """After an erasure. Vectors are cached by owner and not by aggregate, so all go if any change did."""
        if self.embeddings and (aggregate_ids is None or any(key.startswith("mem_") for key in aggregate_ids)):
            self.embeddings.forget_all()

    async def write(self, owner: Owner, events: Sequence[Event]) -> None:
        # Writes outrun the index. Wait for it now and then, or a bulk load would keep every reader waiting.
        async with self._paces.setdefault(owner.tenant_id, asyncio.Lock()):
            self._bytes_ahead += sum(map(_weight, events))
            if self._bytes_ahead > _BYTES_AHEAD:
                self._bytes_ahead = 0
                with contextlib.suppress(ProjectionLagError):
                    await self._read_models.query(NAME, lambda sql: None)
        await self._repository.save(MemoryChange.direct(new_id("mem", 32), owner, events))


def _weight(event: Event) -> int:
    return _BYTES_AN_EVENT + (utf8_size(event.text) if isinstance(event, NodeStatement) else 0)
