"""What the write side needs from a database."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from turnlog.domain.events.base import Identity, Recorded
from turnlog.domain.owner import Owner
from turnlog.projections.ports import Database, Sql


class StoredRow(NamedTuple):
    """An event exactly as it is stored, for export, import and erasure, which must keep what they don't understand."""

    aggregate_id: str
    version: int
    topic: str
    state: bytes


class Lease(NamedTuple):
    """An unfinished turn."""

    operation_id: str
    app: str
    tenant_id: str
    state: str
    """`queued` behind another turn, `ready` for a worker, `running`, or `waiting` for an approval."""
    worker: str | None
    due: bool
    """A worker may take it now."""
    cancelled: bool


class PendingWork(NamedTuple):
    """What a worker should look at."""

    due: bool
    due_and_cancelled: bool
    """Such a turn only has to be ended, which even a full worker can do."""
    cancelled: list[str]
    """Of the worker's own turns."""


class Leases(Protocol):
    """Who runs which turn. Appending a turn's events keeps its row; these calls only move its deadline."""

    def reserve(
        self, app: str, worker: str, seconds: float, *, limit: int, only: Collection[str] | None = None
    ) -> list[str]:
        """Take turns that are due, fairly between tenants. Each must still be claimed by an event."""

    def renew(self, worker: str, operation_ids: Collection[str], seconds: float) -> set[str]:
        """Extend leases, and give those that were extended."""

    def attention(self, app: str, worker: str) -> PendingWork: ...

    def unfinished(self) -> list[Lease]: ...


class Store(Database, Protocol):
    """The log. Every call blocks. Trouble is raised as `StoreUnavailableError`, `StoreFullError` or `StoreError`.

    Beside `{events}` (notification_id, originator_id, originator_version, topic, state) stand the index
    `{aggregates}` (aggregate_id, kind, tenant_id, user_id, conversation_id, lookup_key), `{snapshots}` and `{leases}`.
    """

    @property
    def leases(self) -> Leases: ...

    @property
    def location(self) -> str:
        """The DSN without its password, for messages."""

    def append(self, events: Sequence[Recorded]) -> None:
        """Commit events with their index rows and leases, all or none. Raises `VersionConflictError`."""

    def append_rows(self, sql: Sql, rows: Sequence[StoredRow], *, leases: bool = True) -> None:
        """Append inside a `writing` transaction, which then holds the log's lock until it ends."""

    def lock_log(self, sql: Sql) -> None:
        """Keep other writers from appending until this `writing` transaction ends."""

    def holds(self, events: Sequence[Recorded]) -> bool:
        """Whether a commit of just these events went through, though its reply was lost."""

    def encode(self, recorded: Recorded) -> StoredRow: ...

    def decode(self, row: StoredRow) -> Recorded: ...

    def read(
        self,
        aggregate_id: str,
        *,
        after: int = 0,
        until: int | None = None,
        limit: int | None = None,
        types: Collection[str] | None = None,
    ) -> list[Recorded]:
        """An aggregate's events in order. With a `limit`, a page of large events is cut short."""

    def read_many(self, aggregate_ids: Collection[str], types: Collection[str]) -> dict[str, list[Recorded]]: ...

    def last(self, aggregate_id: str) -> Recorded | None: ...

    def position(self, aggregate_id: str, version: int) -> int | None:
        """Where one event stands in the whole log."""

    def changes(self, after: int) -> tuple[int, dict[str, int]]:
        """The newest position, and the newest version of each aggregate that changed after `after`."""

    def identity(self, aggregate_id: str) -> Identity | None: ...

    def find(self, kind: str, owner: Owner, key: str) -> str | None:
        """The id of the owner's aggregate with this key."""

    def load_snapshot(self, aggregate_id: str) -> tuple[int, dict[str, Any]] | None: ...

    def save_snapshot(self, aggregate_id: str, version: int, state: dict[str, Any]) -> None:
        """Replace the aggregate's snapshot, unless it has been erased."""

    def scrub_files(self, *, rewrite: bool = True) -> bool:
        """After an erasure, overwrite what the database's own files still hold of it, and say whether that was done.

        Only a `rewrite` of the whole file reaches every stale byte, and it holds up writers meanwhile.
        """

    def close(self) -> None: ...
