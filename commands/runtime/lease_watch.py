"""Finds the leases that nobody renews, and makes their turns due.

The time of day can't tell: it runs on while the database is away, and a clock may step. So a lease expires once a
worker has watched it stand still for its whole length, counting only time in which the database took writes.
"""

import asyncio
from collections.abc import Callable

from turnlog.commands.ports.leases import Leases, Renewal
from turnlog.commands.runtime.lease_keeper import RENEWALS_A_LEASE, tick_seconds
from turnlog.commands.runtime.logger import describe, get_logger


class LeaseWatch:
    def __init__(self, leases: Leases, lease_seconds: float, on_expiry: Callable[[], None]) -> None:
        self._leases = leases
        self._own_length = lease_seconds
        self._on_expiry = on_expiry
        self._tick = tick_seconds(lease_seconds)
        self._watched: dict[Renewal, float] = {}
        """Seconds, in whole ticks. A look that fails adds nothing, and one that has to wait adds only its tick."""
        self._lengths: dict[str, float] = {}
        """Of each worker's leases."""

    async def run(self) -> None:
        while True:
            try:
                await self._look()
            except Exception as error:
                get_logger().debug("lease_watch_failed", error=describe(error))
            await asyncio.sleep(self._tick)

    async def _look(self) -> None:
        renewals = await self._leases.renewals()
        watched = {renewal: self._watched.get(renewal, 0.0) for renewal in renewals}
        lengths = await self._lengths_of(renewals)
        # Up to a missed renewal nothing is amiss, and the watch is spared its probe.
        if any(watched[renewal] > length / (RENEWALS_A_LEASE - 1) for renewal, length in lengths.items()):
            await self._leases.probe()
        self._watched = {renewal: seconds + self._tick for renewal, seconds in watched.items()}
        for renewal, length in lengths.items():
            # The last tick is left out, since it may have ended in a long wait for the database.
            if watched[renewal] - self._tick >= length:
                await self._leases.expire(renewal)
                self._on_expiry()

    async def _lengths_of(self, renewals: dict[Renewal, str]) -> dict[Renewal, float]:
        """A worker that has reserved a turn and not yet claimed it is given the length of our own leases."""
        known = {worker: self._lengths[worker] for worker, _ in renewals if worker in self._lengths}
        for (worker, _), operation_id in renewals.items():
            if worker not in known and (seconds := await self._leases.claimed_seconds(worker, operation_id)):
                known[worker] = seconds
        self._lengths = known
        return {renewal: known.get(renewal.worker, self._own_length) for renewal in renewals}
