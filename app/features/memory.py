"""The wiring and the verbs of memory."""

import asyncio
from typing import cast

from turnlog.adapters.embeddings import OnnxEmbedder
from turnlog.commands.memory.embeddings import Embeddings
from turnlog.commands.memory.feature import TurnMemory
from turnlog.commands.memory.memory import Memory
from turnlog.commands.memory.service import MemoryService
from turnlog.domain.owner import Owner, check_owner
from turnlog.features.base import AppBase, ClientBase, Runtime
from turnlog.projections.memory.projector import MemoryProjector


class MemoryApp(AppBase):
    _memory_service: MemoryService

    def shared_memory(self, tenant_id: str) -> Memory:
        """The entries that all of a tenant's users recall, and that only this can change."""
        return self._memory_of(Owner(check_owner(tenant_id, "anyone").tenant_id, ""))

    def _memory_of(self, owner: Owner) -> Memory:
        def service() -> MemoryService:
            _ = self._open  # Raises while the application is closed.
            return self._memory_service

        return Memory(service, owner)

    def _install(self, runtime: Runtime) -> None:
        super()._install(runtime)
        settings, services = self._settings, runtime.services
        runtime.read_models.add(MemoryProjector())
        embeddings = Embeddings(OnnxEmbedder(settings.embeddings)) if settings.embeddings else None
        self._memory_service = MemoryService(services.log, runtime.read_models, embeddings, settings.max_message_chars)
        if settings.enable_hms:
            TurnMemory(
                self._memory_service,
                recall_tokens=settings.recall_tokens,
                max_extraction_bytes=settings.max_extraction_bytes,
            ).install(services.hooks)

    async def _prepare(self) -> None:
        if embeddings := self._memory_service.embeddings:
            await asyncio.to_thread(embeddings.embedder.load)


class MemoryClient(ClientBase):
    @property
    def memory(self) -> Memory:
        """What is remembered about this user."""
        return cast(MemoryApp, self._app)._memory_of(self._owner)
