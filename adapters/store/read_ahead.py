"""Walking many aggregates with few statements. On PostgreSQL a statement costs as much as reading dozens of events."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, starmap
from operator import itemgetter
from typing import Any

from turnlog.adapters.store import index, mapper
from turnlog.adapters.store.recorder import END, SELECT_EVENTS
from turnlog.adapters.store.sql import PAGE_BYTES, Transaction
from turnlog.commands.ports.admin import Walk
from turnlog.domain.events.base import Identity, Recorded
from turnlog.projections.ports import Row

PAGE = 1_000
_AGGREGATES_A_READ = 200
_MOST_TURNS = 5_000

# A LATERAL with a LIMIT holds PostgreSQL to a loop over the ids, which ends once the page is full.
# With IN, it would scan the whole of a table that has no statistics yet.
_WANTED = "json_array_elements_text(?::json) WITH ORDINALITY AS wanted (id, place)"
_VERSIONS = f"originator_version > 0 AND originator_version <= {END} ORDER BY originator_version LIMIT {PAGE}"
_EVENTS_OF_ONE = f"{SELECT_EVENTS} WHERE originator_id = ? AND {_VERSIONS}"
_EVENTS_OF_MANY = f"""SELECT e.* FROM {_WANTED}, LATERAL ({SELECT_EVENTS} WHERE originator_id = id AND {_VERSIONS}) e
    ORDER BY place, originator_version LIMIT {PAGE}"""
_OF_TURN = "FROM {events} WHERE originator_id = a.aggregate_id"
_TURNS = f"""SELECT a.aggregate_id, {index.IDENTITY}, coalesce(
        (SELECT notification_id {_OF_TURN} AND originator_version = 1), (SELECT min(notification_id + 0) {_OF_TURN}), 0)
    FROM {{aggregates}} a WHERE a.kind = 'turn' AND a.conversation_id"""


class ReadAhead:
    """A `Walk` that gives what `plain` gives, and asks that for whatever it has not read ahead."""

    def __init__(self, plain: Walk, sql: Transaction, roots: Mapping[str, Identity]) -> None:
        self._plain, self._sql = plain, sql
        ids = [key for key in roots if type(key) is str]  # SQLite takes bytes into a column of text.
        with_one = sql.rows_in("SELECT aggregate_id FROM {snapshots} WHERE aggregate_id IN (...)", ids)
        self._without_snapshot = set(ids).difference(row[0] for row in with_one)
        self._turns = _turns(sql, [key for key in ids if roots[key].kind == "conversation"])
        self._expect([key for root in ids for key in (root, *self._turns.get(root, ()))])
        self._held: dict[str, list[Row]] = {}

    def load_snapshot(self, aggregate_id: str) -> tuple[int, dict[str, Any]] | None:
        return None if aggregate_id in self._without_snapshot else self._plain.load_snapshot(aggregate_id)

    def turns_of(self, conversation_id: str) -> dict[str, Identity]:
        if (turns := self._turns.get(conversation_id)) is None:
            self._expect(list(turns := self._plain.turns_of(conversation_id)))
        return turns

    def history(self, aggregate_id: str, *, after: int = 0) -> Iterator[Recorded]:
        if after or aggregate_id not in self._places:
            return self._plain.history(aggregate_id, after=after)
        if aggregate_id not in self._held:
            self._held.clear()
            page = self._page_from(self._places[aggregate_id])
            self._held = {key: list(rows) for key, rows in groupby(page, itemgetter(0))}
            if len(page) == PAGE or sum(map(len, map(itemgetter(-1), page))) > PAGE_BYTES:
                last, rows = self._held.popitem()  # It may have more.
                if last == aggregate_id:
                    return self._continued(aggregate_id, rows)
        if rows := self._held.pop(aggregate_id, []):
            return iter(_decoded(rows))
        return self._plain.history(aggregate_id)

    def _expect(self, order: list[str]) -> None:
        self._order, self._places = order, {key: place for place, key in enumerate(order) if type(key) is str}

    def _page_from(self, place: int) -> list[Row]:
        if self._sql.dialect == "sqlite":
            return self._sql.event_rows(_EVENTS_OF_ONE, [self._order[place]])
        return self._sql.event_rows(_EVENTS_OF_MANY, [_listed(self._order[place : place + _AGGREGATES_A_READ])])

    def _continued(self, aggregate_id: str, rows: list[Row]) -> Iterator[Recorded]:
        after = rows[-1][1]
        yield from _decoded(rows)
        yield from self._plain.history(aggregate_id, after=after)


def _listed(ids: Sequence[str]) -> str:
    return json.dumps(ids, ensure_ascii=False)  # A database in SQL_ASCII refuses escapes.


def _decoded(rows: list[Row]) -> list[Recorded]:
    """It empties `rows`, so that a large event is not held in both forms."""
    events = list(starmap(mapper.recorded, rows))
    rows.clear()
    return events


def _turns(sql: Transaction, conversation_ids: Sequence[str]) -> dict[str, dict[str, Identity]]:
    """Nothing, if they are too many to hold. A statement for each conversation then counts for little."""
    if sql.dialect == "sqlite":
        found = sql.rows_in(f"{_TURNS} IN (...) LIMIT {_MOST_TURNS}", conversation_ids)
    else:
        statement = f"SELECT t.* FROM {_WANTED}, LATERAL ({_TURNS} = id LIMIT {_MOST_TURNS}) t LIMIT {_MOST_TURNS}"
        found = sql.rows(statement, [_listed(conversation_ids)])
    if len(found) >= _MOST_TURNS:
        return {}
    turns: dict[str, dict[str, Identity]] = {key: {} for key in conversation_ids}
    for row in sorted(found, key=itemgetter(-1)):
        identity = index.identity_of(row[1:-1])
        turns[identity.conversation_id or ""][row[0]] = identity
    return turns
