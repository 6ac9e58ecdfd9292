"""Who runs which turn. Appending a turn's events keeps its row, and these calls only move its deadline."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from turnlog.commands.ports.admin import Lease


class Taker(NamedTuple):
    """A worker, and which turns it may take. It may take any cancelled one, as ending it needs no model or tool."""

    app: str
    worker: str
    tenant_share: int
    """The most turns of one tenant that it may hold."""
    needs_met: Collection[str] = ()
    pass_on_seconds: float = 0
    """It takes a turn that was passed on if it meets its needs, or once the turn has waited this long."""


class PendingWork(NamedTuple):
    """What a worker finds when it polls."""

    due: bool
    due_and_cancelled: bool
    """Such a turn only has to be ended, which even a full worker can do."""
    cancelled: list[str]
    """Of the worker's own turns."""


class Renewal(NamedTuple):
    """Stands for the leases that a worker took or renewed at one moment. Their next renewal is another."""

    worker: str
    due_at: int


class Leases(Protocol):
    async def reserve(
        self, taker: Taker, seconds: float, *, limit: int, only: Collection[str] | None = None
    ) -> list[str]:
        """Take turns that are due, fairly between tenants. Each must still be claimed by an event."""

    async def pending_work(self, taker: Taker) -> PendingWork: ...

    async def unfinished(self, only: Collection[str] | None = None) -> list[Lease]: ...

    async def renew(self, worker: str, operation_ids: Collection[str], seconds: float) -> set[str]:
        """Extend those of these leases that are the worker's, and give them."""

    def keep_alive(self, worker: str, operation_ids: Collection[str], seconds: float) -> dict[str, int]:
        """Extend leases, and give the stored version of each turn whose lease could not be extended.

        This blocks: it is called from a thread, so that a short block of the event loop does not cost the leases.
        """

    async def renewals(self) -> dict[Renewal, str]:
        """The last renewals of all running turns that have not expired, each with one of its turns."""

    async def claimed_seconds(self, worker: str, operation_id: str) -> float | None:
        """The length of the lease in the worker's claim of this turn. None if no such claim can be read."""

    async def expire(self, renewal: Renewal) -> None:
        """Make the turns due whose last renewal is still this one. Until they are reserved, their worker may renew."""

    async def probe(self) -> None:
        """Raise unless a commit would succeed."""
