"""What the write side needs from a database. Trouble is a `StoreUnavailableError`, `StoreFullError` or `StoreError`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from turnlog.commands.ports.admin import Admin
from turnlog.commands.ports.leases import Leases
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import StoreError, VersionConflictError
from turnlog.domain.events.base import Event, Identity, Logged, Recorded
from turnlog.domain.owner import Owner

A = TypeVar("A", bound=Aggregate)


class Mark(NamedTuple):
    """Names one event. After lost commits its version may go to another event, but not at the same microsecond."""

    aggregate_id: str
    version: int
    at: int = 0
    """Zero stands for any."""

    @classmethod
    def of(cls, recorded: Recorded) -> Self:
        # Each event gets several, and a named tuple's own constructor takes twice as long.
        return tuple.__new__(cls, (recorded.originator_id, recorded.originator_version, recorded.at))

    def leads_to(self, recorded: Recorded) -> bool:
        """Whether that event of the same aggregate comes next."""
        same_time = self.at == recorded.follows or not (self.at and recorded.follows)
        return recorded.originator_version == self.version + 1 and same_time


class Tail(NamedTuple):
    newest: Mark
    """Of version 0 if the aggregate does not reach the mark that was given."""
    newest_type: str = ""
    events: Sequence[Recorded] = ()
    """Without gaps up to `newest`. They begin after the mark, and after any that is large or damaged."""


class Step(NamedTuple):
    position: int
    aggregate_id: str
    version: int
    recorded: Recorded | None
    """None for a built-in internal event, which is passed without being read."""


class Interleaved(NamedTuple):
    steps: list[Step]
    has_more: bool


class Passed(NamedTuple):
    """An aggregate's last event up to some position."""

    mark: Mark
    position: int
    type: str


class LostCommitsError(VersionConflictError):
    """The log no longer holds an event that was built on or shown."""

    def __str__(self) -> str:
        return "The database has lost recent events, as in a failover. Try again, and read a turn from its start."


class DamagedSnapshotError(StoreError):
    def __init__(self) -> None:
        super().__init__("its snapshot is damaged, and is ignored. Delete its row from turnlog_snapshots")


class EventStore(Protocol):
    @property
    def leases(self) -> Leases: ...

    @property
    def admin(self) -> Admin: ...

    @property
    def location(self) -> str:
        """The DSN without its password, for messages."""

    @property
    def losses(self) -> int:
        """Rises when `append` or `head` finds that the log has lost commits. Versions and positions are then reused."""

    async def append(self, events: Sequence[Recorded]) -> None:
        """Commit events with their index rows and leases, all or none. Only the writer calls this.

        Raises `VersionConflictError` if a version or a key is taken, or if the parent of a fork, the attachment of a
        message or the subject of a record has been erased. Raises `LostCommitsError` if an event does not follow its
        aggregate's last.
        """

    async def append_large(self, events: Sequence[Recorded]) -> None:
        """`append`, on a thread of its own, so that other commits wait only while it holds the log's lock."""

    async def holds(self, events: Sequence[Recorded]) -> bool:
        """Whether a commit of just these events went through, though its reply was lost."""

    async def probe(self) -> None:
        """Raise what a commit would, and store nothing. It queues behind commits, so it waits while one hangs."""

    async def missing(self, marks: Collection[Mark]) -> set[Mark]:
        """Those whose event the log does not hold: it was lost or erased."""

    async def load(self, cls: type[A], aggregate_id: str, version: int | None = None) -> A | None:
        """The aggregate now or at a version, whoever owns it. None if it is unknown, erased or of another kind."""

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        """Drop what `load` keeps in memory of these aggregates, or of all."""

    def save_snapshot(self, aggregate_id: str, version: int, state: dict[str, Any], at: int) -> None:
        """Replace the aggregate's snapshot in the background, if the log still holds the event that it was taken at.

        It only saves time, so a failure is ignored.
        """

    async def read(
        self,
        aggregate_id: str,
        *,
        after: int = 0,
        until: int | None = None,
        limit: int | None = None,
        types: Collection[str] | None = None,
    ) -> list[Recorded]:
        """An aggregate's events in order. With a `limit`, a page of large events is cut short."""

    async def event_at(self, reference: str) -> Event | None: ...

    async def last(self, aggregate_id: str) -> Recorded | None: ...

    async def tails(self, marks: Collection[Mark], limit: int) -> dict[str, Tail]:
        """What each aggregate has after its mark, in one read: at most the newest `limit` events."""

    async def interleaved(self, versions: Mapping[str, int], limit: int) -> Interleaved:
        """The next events of these aggregates after these versions, in the log's order and from one moment of it."""

    async def passed(self, aggregate_ids: Collection[str], position: int) -> dict[str, Passed]:
        """Those that had not begun by the position are left out."""

    async def position(self, aggregate_id: str, version: int) -> int | None:
        """Where one event stands in the whole log."""

    async def head(self) -> int:
        """The position of the newest event."""

    async def page(self, after: int, until: int, *, limit: int, types: Collection[str] | None = None) -> list[Logged]:
        """The next events in `after < position <= until`. Only an empty page means that the range is done."""

    async def changes(self, after: int) -> tuple[int, dict[str, int]]:
        """The newest position, and the newest version of each aggregate that changed after `after`."""

    async def identity(self, aggregate_id: str) -> Identity | None: ...

    async def find(self, kind: str, owner: Owner, key: str) -> str | None:
        """The id of the owner's aggregate with this key."""
