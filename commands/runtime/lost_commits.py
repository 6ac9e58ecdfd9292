"""After a failover or a restore has taken commits from the log, this process forgets what it knew of them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from turnlog.commands.ports.store import EventStore, LostCommitsError
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.errors import UnavailableError

Forget = Callable[[Collection[str] | None], None]
"""Drops what a cache holds of these erased aggregates. None means of all, as the log has lost commits."""

_EVERY_SECONDS = 1.0


@dataclass
class LossWatch:
    store: EventStore
    caches: Sequence[Forget]
    running: Callable[[], Iterable[TurnBuffer]]
    _losses: int = 0

    def drop_caches(self, *_: object) -> None:
        """If the store has found a loss. Each commit looks for one, and a turn's claim commits before it reads."""
        if self._losses != (losses := self.store.losses):
            self._losses = losses
            for forget in self.caches:
                forget(None)

    async def run(self) -> None:
        """Stop the turns whose events were lost. A silent one would only find out at its next commit."""
        checked = 0
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            with suppress(UnavailableError):
                await self.store.head()
                if checked != (losses := self.store.losses):
                    buffers = {buffer.durable: buffer for buffer in self.running()}
                    for mark in await self.store.missing(buffers):
                        buffers[mark].close(LostCommitsError())
                    checked = losses
