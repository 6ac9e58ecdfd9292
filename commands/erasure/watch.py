"""Every process keeps text in its caches, so each watches the log for erasures, whoever made them."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.lost_commits import Forget
from turnlog.domain.errors import UnavailableError
from turnlog.domain.events.erasure import ErasedEvent

_EVERY_SECONDS = 1.0


@dataclass
class ErasureWatch:
    store: EventStore
    caches: Sequence[Forget]
    position: int = 0
    """Erasures up to here have been obeyed. It starts at the log's end, when the caches are empty."""
    _losses: int = 0

    async def run(self) -> None:
        recent: set[str] | None = set()
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            # Once more, for a read that began before the erasure and has filled a cache since.
            self._forget(recent)
            with suppress(UnavailableError):
                recent = await self.catch_up()

    async def catch_up(self) -> set[str] | None:
        """Obey the erasures that are new, and give the ids of what they took, or None if that can't be known."""
        head = await self.store.head()
        # After lost commits, a new erasure may stand at a position that has been passed.
        losses = self.store.losses
        erased = await self._erased_up_to(head) if losses == self._losses else None
        self._forget(erased)
        self.position, self._losses = head, losses
        return erased

    async def _erased_up_to(self, head: int) -> set[str]:
        after, erased = self.position, set[str]()
        while after < head and (page := await self.store.page(after, head, limit=100, types=[ErasedEvent.type])):
            erased.update(
                key for item in page if isinstance(item.event, ErasedEvent) for key in item.event.aggregate_ids
            )
            after = page[-1].position
        return erased

    def _forget(self, aggregate_ids: Collection[str] | None) -> None:
        for forget in self.caches if aggregate_ids is None or aggregate_ids else ():
            forget(aggregate_ids)
