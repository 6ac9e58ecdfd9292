"""The rewrite itself. All of it happens inside a transaction that holds the log's lock."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from turnlog.adapters.store.admin import TOMBSTONE, AggregateRow, Rows, batches
from turnlog.commands.runtime.clock import new_id, now
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import ErasedEvent, TombstoneEvent
from turnlog.domain.events.turn import UsageEvent
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of

_DAY = 86_400 * 10**6
_AGGREGATES_AN_EVENT = 1_000


@dataclass
class Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    events: int = 0
    kept: set[str] = field(default_factory=set)
    """Turns of erased conversations that forks still show."""
    unfinished: set[str] = field(default_factory=set)
    erasure_ids: list[str] = field(default_factory=list)


def anonymous(recorded: Recorded) -> Recorded:
    """What erasure leaves of an event: its place, its day, and of usage the numbers."""
    day, event = recorded.at // _DAY * _DAY, recorded.event
    if isinstance(event, UsageEvent | TombstoneEvent):
        return replace(recorded, at=day)
    identity = event.identity(recorded.originator_id)
    kept = {name: getattr(identity, name) for name in TombstoneEvent.model_fields} if identity else {}
    return replace(recorded, at=day, event=TombstoneEvent(**kept))


def wipe(rows: Rows, aggregate_ids: Collection[str], tally: Tally) -> None:
    """Take the content out of these aggregates, and say so in the log. Erased ones are passed over."""
    live = rows.live(aggregate_ids)
    for tenant_id in {standing.identity.tenant_id for standing in live.values()}:
        own = [key for key, standing in live.items() if standing.identity.tenant_id == tenant_id]
        own.sort(key=lambda key: (live[key].identity.kind != "conversation", live[key].began))
        for batch in batches(own, _AGGREGATES_AN_EVENT):
            _wipe(rows, tenant_id, {key: live[key] for key in batch}, tally)


def _wipe(rows: Rows, tenant_id: str, doomed: dict[str, AggregateRow], tally: Tally) -> None:
    store, sql, moment = rows.store, rows.sql, now()
    blank = store.encode(Recorded("", 0, moment, TombstoneEvent()))
    marks, ids = ",".join("?" * len(doomed)), list(doomed)

    def first(key: str, kind: str, conversation_id: str | None) -> Recorded:
        return Recorded(key, 1, moment, TombstoneEvent(kind=kind, tenant_id=tenant_id, conversation_id=conversation_id))

    sql.execute(
        f"UPDATE {{events}} SET topic = ?, state = ? WHERE topic <> ? AND originator_id IN ({marks})",
        [TOMBSTONE, blank.state, UsageEvent.type, *ids],
    )
    kept = [first(key, standing.identity.kind, standing.identity.conversation_id) for key, standing in doomed.items()]
    kept += map(anonymous, rows.of_topic(UsageEvent.type, ids))
    rows.overwrite([store.encode(recorded) for recorded in kept])
    sql.execute(f"UPDATE {{aggregates}} SET user_id = '', lookup_key = NULL WHERE aggregate_id IN ({marks})", ids)
    sql.execute(f"DELETE FROM {{snapshots}} WHERE aggregate_id IN ({marks})", ids)
    leases = sql.rows_in("DELETE FROM {leases} WHERE operation_id IN (...) RETURNING operation_id", ids)

    # One more version each: a process that has one in memory now conflicts, and so does one that opens a strategy.
    fences = [Recorded(key, standing.version + 1, moment, TombstoneEvent()) for key, standing in doomed.items()]
    strategies = {strategy_id_of(key): key for key in ids if doomed[key].identity.kind == "conversation"}
    opened = rows.aggregates(strategies)
    fences += [first(key, Strategy.kind, owner) for key, owner in strategies.items() if key not in opened]
    erasure = Recorded(new_id("er"), 1, moment, ErasedEvent(tenant_id=tenant_id, aggregate_ids=tuple(ids)))
    store.append_rows(sql, [store.encode(recorded) for recorded in (*fences, erasure)], leases=False)

    tally.kinds.update(standing.identity.kind for standing in doomed.values())
    tally.events += sum(standing.version for standing in doomed.values())
    tally.kept -= doomed.keys()
    tally.unfinished.update(row[0] for row in leases)
    tally.erasure_ids.append(erasure.originator_id)
