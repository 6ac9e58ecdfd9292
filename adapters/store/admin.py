"""The log's rows inside one transaction. The store's own reads would use another, and so see another moment."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

from turnlog.commands.ports.store import Store, StoredRow
from turnlog.domain.events.base import Event, Identity, Recorded, parse_reference
from turnlog.domain.events.conversation import ConversationOpenedEvent, ForkPoint
from turnlog.domain.owner import Owner
from turnlog.projections.ports import Sql

T = TypeVar("T")

TOMBSTONE, ERASED, REQUEST = "internal:tombstone", "internal:erased", "internal:model_request"
COLUMNS = ("originator_id", "originator_version", "topic", "state")
OPENINGS = "{aggregates} a JOIN {events} e ON e.originator_id = a.aggregate_id AND e.originator_version = 1"
"""Each aggregate `a` with its first event `e`, which says whether it is erased and where it began."""

_SELECT = f"SELECT {', '.join(COLUMNS)} FROM {{events}}"


class AggregateRow(NamedTuple):
    identity: Identity
    erased: bool
    began: int
    """The position of its first event."""
    version: int


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


@dataclass(frozen=True)
class Rows:
    store: Store
    sql: Sql

    @property
    def state_holds(self) -> str:
        """The test that an event `e` holds the bytes of a parameter."""
        return "instr(e.state, ?) > 0" if self.sql.dialect == "sqlite" else "position(? IN e.state) > 0"

    def aggregates(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        found = self.sql.rows_in(
            f"""SELECT a.aggregate_id, a.kind, a.tenant_id, a.user_id, a.conversation_id, a.lookup_key, e.topic,
                e.notification_id, (SELECT max(originator_version) FROM {{events}} WHERE originator_id = a.aggregate_id)
            FROM {OPENINGS} WHERE a.aggregate_id IN (...)""",
            aggregate_ids,
        )
        return {row[0]: AggregateRow(Identity(*row[1:6]), row[6] == TOMBSTONE, *row[7:]) for row in found}

    def live(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        return {key: standing for key, standing in self.aggregates(aggregate_ids).items() if not standing.erased}

    def belonging_to(self, conversation_ids: Collection[str]) -> list[str]:
        """The conversations, with their turns, strategies, experiments and memory."""
        statement = "SELECT aggregate_id FROM {aggregates} WHERE conversation_id IN (...)"
        return [row[0] for row in self.sql.rows_in(statement, conversation_ids)]

    def between(self, aggregate_id: str, first: int, last: int) -> list[StoredRow]:
        statement = f"{_SELECT} WHERE originator_id = ? AND originator_version BETWEEN ? AND ?"
        return [StoredRow(*row) for row in self.sql.rows(statement, [aggregate_id, first, last])]

    def of_topic(self, topic: str, aggregate_ids: Collection[str]) -> list[Recorded]:
        found = self.sql.rows_in(f"{_SELECT} WHERE topic = ? AND originator_id IN (...)", aggregate_ids, [topic])
        return [self.store.decode(StoredRow(*row)) for row in found]

    def at(self, reference: str) -> Recorded | None:
        aggregate_id, version = parse_reference(reference)
        return next(map(self.store.decode, self.between(aggregate_id, version, version)), None)

    def event_at(self, reference: str) -> Event | None:
        recorded = self.at(reference)
        return recorded.event if recorded else None

    def forks_of(self, owner: Owner) -> dict[str, ForkPoint]:
        """Those that are not erased, by their conversation's id."""
        found = self.sql.rows(
            f"""SELECT e.originator_id, 1, e.topic, e.state FROM {OPENINGS}
            WHERE a.tenant_id = ? AND a.user_id = ? AND a.kind = 'conversation' AND {self.state_holds}""",
            [*owner, b'"fork"'],
        )
        openings = ((row[0], self.store.decode(StoredRow(*row)).event) for row in found)
        return {key: event.fork for key, event in openings if isinstance(event, ConversationOpenedEvent) and event.fork}

    def overwrite(self, rows: Sequence[StoredRow]) -> None:
        """For erasure alone. Each row keeps its position."""
        keep_place = "ON CONFLICT (originator_id, originator_version) DO UPDATE"
        self.sql.insert("events", COLUMNS, rows, f"{keep_place} SET topic = excluded.topic, state = excluded.state")
