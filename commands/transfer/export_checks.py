"""Finding the damage in what is exported, so that nobody learns of it only when they import the file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from turnlog.commands.erasure.index import owner_of, parts_of
from turnlog.commands.ports.admin import LaterReleaseError, Rows, StoredRow
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Event, Recorded, UnknownEvent
from turnlog.domain.events.conversation import TurnFinishedEvent
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.turn import ExtensionEvent, MessageEndEvent

_AGGREGATES_REMEMBERED = 50_000
_ADVICE = (
    "The export was not finished. See the damage with: turnlog verify. "
    "Write all that can be read of a user, a tenant or the log with: turnlog export --salvage"
)


@dataclass(frozen=True)
class ExportCheck:
    rows: Rows
    report: Callable[[str], None]
    salvage: bool
    """Report damage and go on. Otherwise it raises `StoreError`."""

    def events(self, pages: Iterable[list[StoredRow]]) -> Iterator[list[StoredRow]]:
        """What can be read of these pages. An event that only a later release would take is kept, and reported."""
        versions: dict[str, int] = {}
        half_ended: set[str] = set()
        reported = False
        for page in pages:
            if len(versions) > _AGGREGATES_REMEMBERED:
                versions.clear()
                self._check_ends(half_ended)
            kept: list[StoredRow] = []
            for row in page:
                key, version = row.aggregate_id, row.version
                if type(version) is not int:  # SQLite takes any value into any column.
                    self._damage(f"An event of {key} is damaged: it has no version.")
                    continue
                previous = versions.get(key, 0 if version == 1 else None)
                if previous != version - 1 and not (previous is None and self.rows.position(key, version - 1)):
                    kept += self._instead_of(key, version - 1, f"Event {version - 1} of {key} is missing.")
                versions[key] = version
                try:
                    event = self._checked(row)
                    if isinstance(event, TurnFinishedEvent | MessageEndEvent):  # Each turn's end is these two.
                        half_ended ^= {event.operation_id if isinstance(event, TurnFinishedEvent) else key}
                except LaterReleaseError as error:
                    if not reported:
                        self.report(f"Only a later release can import this export. {error}")
                    reported = True
                except StoreError as error:
                    kept += self._instead_of(key, version, str(error))
                    continue
                kept.append(row)
            yield kept
        self._check_ends(half_ended)

    def index(self, tenant_id: str | None, user_id: str | None) -> tuple[set[str], set[str]]:
        """The aggregates of theirs that the index hides, and the others' that it gives them."""
        hidden, foreign = set[str](), set[str]()
        for found in self.rows.misindexed():
            key, indexed, logged = found
            is_theirs = logged.matches(tenant_id, user_id)
            is_chosen = tenant_id is None or bool(indexed and indexed.matches(tenant_id, user_id))
            # A wrong row may also have let them use one name twice.
            namesake = logged.key and self.rows.find(logged.kind, logged.owner, logged.key)
            if is_theirs != is_chosen or (is_theirs and namesake not in (None, key)):
                self._damage(_misindexed(key))
            if is_theirs != is_chosen and owner_of(found, tenant_id, user_id, self.rows) == logged.owner:
                (hidden if is_theirs else foreign).add(key)
        return hidden, foreign

    def conversation(self, conversation_id: str) -> None:
        for found in self.rows.misindexed(parts_of(self.rows, conversation_id)):
            self._damage(_misindexed(found.aggregate_id))

    def _damage(self, sentence: str) -> None:
        if not self.salvage:
            raise StoreError(f"{sentence} {_ADVICE}")
        self.report(sentence)

    def _instead_of(self, key: str, version: int, fault: str) -> list[StoredRow]:
        """No erasure would take away the damage to what is already erased, but a new tombstone is as good."""
        self._damage(fault)
        known = self.rows.aggregates([key]).get(key)
        if not (known and known.erased):
            return []
        kind, tenant_id, _, conversation_id, _ = known.identity
        first = TombstoneEvent(kind=kind, tenant_id=tenant_id, conversation_id=conversation_id)
        return [self.rows.encode(Recorded(key, version, 0, first if version == 1 else TombstoneEvent()))]

    def _check_ends(self, half_ended: set[str]) -> None:
        """A turn's lost last event leaves no gap in its versions. Only its conversation shows that there was one."""
        lost = []
        for key in self.rows.live(half_ended):
            with suppress(StoreError):  # One that can't be read is reported in its place.
                if next(self.rows.history(key, types=[MessageEndEvent.type]), None) is None:
                    lost.append(key)
        half_ended.clear()
        for key in lost:
            self._damage(f"The last event of {key} is missing.")

    def _checked(self, row: StoredRow) -> Event:
        event = self.rows.decode(row).event
        if (event.identity(row.aggregate_id) is None) == (row.version == 1):
            name = f"Event {row.version} of {row.aggregate_id} ({row.topic!r})"
            if isinstance(event, UnknownEvent | ExtensionEvent):
                raise LaterReleaseError(f"{name} begins a kind of aggregate that this release does not know.")
            raise StoreError(f"{name} is damaged: it can't stand in that place.")
        return event


def _misindexed(aggregate_id: str) -> str:
    return f"The index has {aggregate_id} wrong or not at all."
