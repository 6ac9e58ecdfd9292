"""The rewrite itself. All of it happens inside a transaction that holds the log's lock."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from turnlog.commands.ports.admin import AggregateRow, Misindexed, Rows, StoredRow
from turnlog.commands.runtime.clock import new_id, now
from turnlog.domain.batches import batches
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import ErasedEvent, TombstoneEvent
from turnlog.domain.events.turn import UsageEvent

REINDEXED = "index"
"""Stands for the request in the mark of a mended index, from whose wrong row the read models may have been folded."""

_DAY = 86_400 * 10**6
_AGGREGATES_AN_EVENT = 1_000
_MOST_FILLED = 1_000
"""Of an aggregate's missing events, since the damage may be a version that is far too high."""


def anonymous(recorded: Recorded) -> Recorded:
    """What erasure leaves of an event: its place, its day, and of usage the numbers."""
    day, event = recorded.at // _DAY * _DAY, recorded.event
    if isinstance(event, UsageEvent | TombstoneEvent):
        return replace(recorded, at=day)
    identity = event.identity(recorded.originator_id)
    kept = {name: getattr(identity, name) for name in TombstoneEvent.model_fields} if identity else {}
    return replace(recorded, at=day, event=TombstoneEvent(**kept))


@dataclass
class Wiper:
    """Takes the content out of aggregates, and counts what it took, over any number of transactions."""

    derived_ids: Mapping[str, Callable[[str], str]]
    request: str | None = None
    """Stored until the purge is done, for a call that would otherwise find nothing to do when it is made again."""
    kinds: Counter[str] = field(default_factory=Counter)
    events: int = 0
    kept: set[str] = field(default_factory=set)
    """Turns of erased conversations that forks still show."""
    unfinished: set[str] = field(default_factory=set)
    erasure_ids: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    """A sentence for each thing that had to be left."""
    damage: list[str] = field(default_factory=list)
    """A sentence for each damaged row that made a difference."""
    reindexed: bool = False
    appended: list[Recorded] = field(default_factory=list)
    """What the writer's listeners have yet to hear of."""

    def unpurged(self, rows: Rows) -> list[str]:
        """The erasures of this same request whose purge is not done."""
        return [key for key, request in rows.unpurged().items() if request == self.request]

    def reindex(self, wrong: Collection[Misindexed], rows: Rows) -> None:
        """Those whose row has changed meanwhile are passed over."""
        current = {key: row.identity for key, row in rows.aggregates([found.aggregate_id for found in wrong]).items()}
        for key, _, identity in (found for found in wrong if current.get(found.aggregate_id) == found.indexed):
            rows.reindex(key, identity)
            rows.mark_unpurged(new_id("ix"), REINDEXED)
            self.reindexed = True
            self.damage.append(f"The index had {key} wrong or not at all, and was mended from the log.")

    def wipe(self, rows: Rows, aggregate_ids: Collection[str]) -> None:
        """Erased ones are passed over."""
        live = rows.live(aggregate_ids)
        for tenant_id in {row.identity.tenant_id for row in live.values()}:
            own = [key for key, row in live.items() if row.identity.tenant_id == tenant_id]
            own.sort(key=lambda key: (live[key].identity.kind != "conversation", live[key].began))
            for batch in batches(own, _AGGREGATES_AN_EVENT):
                self._wipe(rows, tenant_id, {key: live[key] for key in batch})

    def _wipe(self, rows: Rows, tenant_id: str, doomed: dict[str, AggregateRow]) -> None:
        moment = now()

        def first(key: str, kind: str, conversation_id: str | None) -> Recorded:
            return Recorded(
                key, 1, moment, TombstoneEvent(kind=kind, tenant_id=tenant_id, conversation_id=conversation_id)
            )

        def lose_bill(_: StoredRow, error: StoreError) -> None:
            self.damage.append(f"A model call is gone from the log's bill, since it could not be read. {error}")

        counts = rows.close_gaps(doomed)
        bill = [anonymous(usage) for usage in rows.readable(doomed, [UsageEvent.type], lose_bill)]
        self.unfinished.update(rows.blank_out(doomed, moment))
        rows.overwrite(bill)
        rows.overwrite(first(key, row.identity.kind, row.identity.conversation_id) for key, row in doomed.items())
        # One more version than each had, so that a process that has one in memory conflicts at its next commit.
        fences = []
        for key, row in doomed.items():
            count = max(counts.get(key, row.version), 1)
            versions = range(count + 1, max(count, min(row.version, count + _MOST_FILLED)) + 2)
            fences += [Recorded(key, version, moment, TombstoneEvent()) for version in versions]
        # So does one that is about to open an aggregate whose id follows from an erased conversation's.
        for kind, derive in self.derived_ids.items():
            derived = {derive(key): key for key, row in doomed.items() if row.identity.kind == "conversation"}
            opened = rows.aggregates(derived)
            fences += [first(key, kind, conversation) for key, conversation in derived.items() if key not in opened]
        erasure = Recorded(new_id("er"), 1, moment, ErasedEvent(tenant_id=tenant_id, aggregate_ids=tuple(doomed)))
        self.appended += rows.append([rows.encode(recorded) for recorded in (*fences, erasure)], leases=False)
        if self.request:
            rows.mark_unpurged(erasure.originator_id, self.request)

        self.kinds.update(row.identity.kind for row in doomed.values())
        self.events += sum(row.version for row in doomed.values())
        self.kept -= doomed.keys()
        self.erasure_ids.append(erasure.originator_id)
