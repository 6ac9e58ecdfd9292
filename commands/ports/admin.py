"""The log inside one transaction, for work that must see one moment of it: export, import, erasure and verify."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Event, Identity, Logged, Recorded
from turnlog.domain.owner import Owner

T = TypeVar("T")

TOMBSTONE, ERASED, REQUEST = "internal:tombstone", "internal:erased", "internal:model_request"
"""Topics, as a `StoredRow` has them."""


class LaterReleaseError(StoreError):
    """An event is of a newer schema than this release reads. It need not be damaged."""


class StoredRow(NamedTuple):
    """An event exactly as it is stored. Export and import keep what they don't understand."""

    aggregate_id: str
    version: int
    topic: str
    state: bytes


class AggregateRow(NamedTuple):
    identity: Identity
    erased: bool
    began: int
    """The position of its first event, or if that is missing, of the first that it has."""
    version: int


class Misindexed(NamedTuple):
    """An aggregate whose row in the index is missing, or disagrees with its first event."""

    aggregate_id: str
    indexed: Identity | None
    logged: Identity


class Lease(NamedTuple):
    """An unfinished turn."""

    operation_id: str
    app: str
    tenant_id: str
    state: str
    """`queued` behind another turn, `ready` for a worker, `running`, or `waiting` for an approval."""
    worker: str | None
    due: bool
    """It is ready for a worker, or if it is running, its lease has lapsed by the database's clock."""
    cancelled: bool

    @property
    def is_held(self) -> bool:
        """A live worker runs the turn."""
        return self.state == "running" and not self.due


class Walk(Protocol):
    """The calls of `Rows` that are made for each aggregate on a walk through the log."""

    def history(self, aggregate_id: str, *, after: int = 0) -> Iterator[Recorded]: ...

    def load_snapshot(self, aggregate_id: str) -> tuple[int, dict[str, Any]] | None: ...

    def turns_of(self, conversation_id: str) -> dict[str, Identity]: ...


class Rows(Protocol):
    """One transaction. Every call blocks. Those that `EventStore` also has mean the same here."""

    def head(self) -> int: ...

    def position(self, aggregate_id: str, version: int) -> int | None: ...

    def page(self, after: int, until: int, *, limit: int, types: Collection[str] | None = None) -> list[Logged]: ...

    def event_at(self, reference: str) -> Event | None: ...

    def find(self, kind: str, owner: Owner, key: str) -> str | None: ...

    def read_many(self, aggregate_ids: Collection[str], types: Collection[str]) -> dict[str, list[Recorded]]: ...

    def history(self, aggregate_id: str, *, after: int = 0, types: Collection[str] | None = None) -> Iterator[Recorded]:
        """An aggregate's events, read a page at a time."""

    def events_of(self, aggregate_ids: Iterable[str], types: Collection[str]) -> Iterator[Recorded]:
        """Like `read_many`, but a few aggregates at a time."""

    def readable(
        self,
        aggregate_ids: Iterable[str],
        types: Collection[str],
        on_damage: Callable[[StoredRow, StoreError], None] | None = None,
    ) -> Iterator[Recorded]:
        """Like `events_of`, but it passes over an event that can't be read."""

    def time_of(self, aggregate_id: str, version: int) -> int | None:
        """When an event was recorded, or for a damaged one, the next readable event of the log if there is one."""

    def load_snapshot(self, aggregate_id: str) -> tuple[int, dict[str, Any]] | None: ...

    def unfinished(self, only: Collection[str] | None = None) -> list[Lease]: ...

    def aggregates(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]: ...

    def live(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        """Those that are not erased."""

    def select(
        self, tenant_id: str | None, user_id: str | None, kind: str | None = None, key: str | None = None
    ) -> list[str]:
        """The ids of the aggregates that match and are not erased, oldest first. None matches anything."""

    def orphans(self, tenant_id: str | None, user_id: str | None, kind: str = "turn") -> list[str]:
        """The turns or records that are whole, but whose conversation is erased or absent."""

    def belonging_to(self, conversation_ids: Collection[str], kind: str | None = None) -> list[str]:
        """The conversations, with every aggregate whose identity names one of them."""

    def turns_of(self, conversation_id: str) -> dict[str, Identity]:
        """Oldest first, erased ones too."""

    def roots(self, after: str, limit: int) -> dict[str, Identity]:
        """The next aggregates by id, without those that `turns_of` gives."""

    def walk(self, roots: Mapping[str, Identity]) -> Walk:
        """It reads ahead, for a caller that writes nothing, and takes these in order, each followed by its turns."""

    def unindexed(self) -> list[str]:
        """Aggregates that have events but no row in the index, which is damage."""

    def misindexed(self, only: Collection[str] | None = None) -> Iterator[Misindexed]: ...

    def reindex(self, aggregate_id: str, identity: Identity) -> None: ...

    def stored(self, aggregate_id: str, first: int, last: int) -> list[StoredRow]: ...

    def row_at(self, position: int) -> StoredRow | None: ...

    def pages_of(self, parts: Iterable[tuple[Iterable[str], int | None]]) -> Iterator[list[StoredRow]]:
        """In the log's order, the events of each part's aggregates up to that part's position."""

    def pages_owned_by(self, tenant_id: str | None, user_id: str | None) -> Iterator[list[StoredRow]]: ...

    def encode(self, recorded: Recorded) -> StoredRow: ...

    def decode(self, row: StoredRow) -> Recorded: ...

    def append(self, rows: Sequence[StoredRow], *, leases: bool = True) -> list[Recorded]:
        """Append without the writer, and give the events."""

    def insert(self, rows: Sequence[StoredRow]) -> None:
        """Append them unread. The caller sees to the index and the leases."""

    def note_import(self, first: int, last: int) -> None:
        """The events at these positions and between them happened elsewhere, so no consumer is to get them."""

    def add_to_index(self, identities: Collection[tuple[str, Identity]]) -> set[str]:
        """Give the ids of those that were left out, because their owner has another aggregate with that key."""

    def move_leases(self, events: Sequence[Recorded]) -> None:
        """Do to the leases what a commit of these events does."""

    def overwrite(self, events: Iterable[Recorded]) -> None:
        """For erasure alone. Each row keeps its position."""

    def blank_out(self, aggregate_ids: Collection[str], at: int) -> list[str]:
        """Make tombstones of all their events, and drop names, snapshots and leases. Give the unfinished turns."""

    def close_gaps(self, aggregate_ids: Collection[str]) -> dict[str, int]:
        """For erasure alone. Renumber the events of each that lacks some, and give how many those have."""

    def mark_unpurged(self, erasure_id: str, request: str) -> None:
        """Note that other places may still hold what this erasure, or mending of the index, took from the log."""

    def unpurged(self) -> dict[str, str]:
        """The request of each erasure that is so marked."""

    def mark_purged(self, erasure_ids: Collection[str]) -> None: ...


class Admin(Protocol):
    @property
    def can_scrub(self) -> bool:
        """Whether `scrub_files` can succeed on this kind of database."""

    def reading(self) -> AbstractContextManager[Rows]:
        """This blocks. It is for long work that has a thread of its own; other work uses `read`."""

    def writing(self) -> AbstractContextManager[Rows]:
        """Like `reading`, and no other writer can append until it ends."""

    async def read(self, work: Callable[[Rows], T]) -> T: ...

    async def write(self, work: Callable[[Rows], T]) -> T: ...

    async def scrub_files(self, *, rewrite: bool) -> bool:
        """After an erasure, overwrite what the database's own files still hold of it, and say whether that was done.

        Only a `rewrite` of the whole file reaches every stale byte, and it holds up writers meanwhile.
        """
