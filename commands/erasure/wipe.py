"""The rewrite itself. All of it happens inside a transaction that holds the log's lock."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from turnlog.commands.ports.admin import AggregateRow, Rows
from turnlog.commands.runtime.clock import new_id, now
from turnlog.domain.batches import batches
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import ErasedEvent, TombstoneEvent
from turnlog.domain.events.turn import UsageEvent

_DAY = 86_400 * 10**6
_AGGREGATES_AN_EVENT = 1_000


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
    kinds: Counter[str] = field(default_factory=Counter)
    events: int = 0
    kept: set[str] = field(default_factory=set)
    """Turns of erased conversations that forks still show."""
    unfinished: set[str] = field(default_factory=set)
    erasure_ids: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    """A sentence for each thing that had to be left."""
    appended: list[Recorded] = field(default_factory=list)
    """What the writer's listeners have yet to hear of."""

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

        self.unfinished.update(rows.blank_out(doomed, moment))
        rows.overwrite(first(key, row.identity.kind, row.identity.conversation_id) for key, row in doomed.items())
        rows.overwrite(
            anonymous(usage) for found in rows.read_many(doomed, [UsageEvent.type]).values() for usage in found
        )
        # One more version each, so that a process that has one in memory conflicts at its next commit.
        fences = [Recorded(key, row.version + 1, moment, TombstoneEvent()) for key, row in doomed.items()]
        # So does one that is about to open an aggregate whose id follows from an erased conversation's.
        for kind, derive in self.derived_ids.items():
            derived = {derive(key): key for key, row in doomed.items() if row.identity.kind == "conversation"}
            opened = rows.aggregates(derived)
            fences += [first(key, kind, conversation) for key, conversation in derived.items() if key not in opened]
        erasure = Recorded(new_id("er"), 1, moment, ErasedEvent(tenant_id=tenant_id, aggregate_ids=tuple(doomed)))
        self.appended += rows.append([rows.encode(recorded) for recorded in (*fences, erasure)], leases=False)

        self.kinds.update(row.identity.kind for row in doomed.values())
        self.events += sum(row.version for row in doomed.values())
        self.kept -= doomed.keys()
        self.erasure_ids.append(erasure.originator_id)
