"""Works out nodes, and their place in the search index, from their statements."""

import json
import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import fields
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeVar

from turnlog.domain.batches import batches
from turnlog.domain.events.base import to_datetime, to_microseconds
from turnlog.domain.memory import events as ev
from turnlog.domain.memory.claims import outdated_claims
from turnlog.domain.memory.dates import date_terms
from turnlog.domain.memory.node import Node, restate, without_properties
from turnlog.domain.memory.ranking import DAY
from turnlog.domain.memory.terms import searchable_terms, terms
from turnlog.projections.columns import pack, to_json, upsert
from turnlog.projections.memory.tables import term_key
from turnlog.projections.ports import Row, Sql

STATEMENTS: dict[str, type[ev.NodeStatement | ev.GraphNodeRetractedEvent]] = {
    event.type: event for event in (ev.GraphNodeCreatedEvent, ev.GraphNodeConfirmedEvent, ev.GraphNodeRetractedEvent)
}
_POSTING_COLUMNS = ("scope", "term", "node", "times", "length", "subject", "day")
_WORKING_LIFE = DAY
_LONGEST_SUBJECT = 60
_NODES_AT_ONCE = 1_000
_LONGEST_CUE = 8
_WHERE = attrgetter("scope", "node")

Statement = ev.NodeStatement | ev.GraphNodeRetractedEvent
E = TypeVar("E", bound=Statement | None)


class _NodeRow(NamedTuple):
    node: int
    scope: int
    live: int
    position: int
    layer: str
    importance: int
    at: int
    due: int | None
    due_unread: int
    expires: int | None
    length: int
    asks: int
    said_in: str | None
    """The conversation, if this is an exchange."""
    stated_whole: int
    """1 if the newest statement holds the node's whole text, so that its embedding is valid for the node."""
    operation_id: str | None
    stream_id: str | None
    body: str
    terms: bytes
    """The keys of its postings, so that they can be removed even after the stemmer has changed."""


def load_node(body: str) -> Node:
    return Node(**json.loads(body))


def in_order_of_effect(history: Iterable[tuple[int, E, Row]]) -> list[tuple[int, E, Row]]:
    """Takes a node's statements in the log's order, each after its time, and moves back those that have `as_of`."""
    ordered: list[tuple[int, E, Row]] = []
    for at, event, row in history:
        place, as_of = len(ordered), event.as_of if isinstance(event, ev.GraphNodeRetractedEvent) else None
        moment = to_microseconds(as_of) if as_of else at
        while as_of and place and ordered[place - 1][0] >= moment:
            place -= 1
        ordered.insert(place, (moment, event, row))
    return ordered


class Stated(NamedTuple):
    """A row of `memory_statements`, with its event."""

    position: int
    scope: int
    node: int
    aggregate_id: str
    conversation_id: str | None
    at: int
    event: Statement


class Refresh:
    """The rows of the nodes that some statements were added to or removed from.

    Making it only reads the tables, which must be as they were before that change.
    """

    def __init__(self, sql: Sql, added: Sequence[Stated], forgotten: Set[int], undone: Set[str]) -> None:
        """All statements go that are about a `forgotten` node, or that an `undone` change made."""
        losing = sql.rows_in("SELECT node FROM {memory_statements} WHERE aggregate_id IN (...)", undone)
        new: defaultdict[int, list[Stated]] = defaultdict(list)
        for stated in added:
            if stated.node not in forgotten and stated.aggregate_id not in undone:
                new[stated.node].append(stated)
        # Most nodes go on from their stored row, so that a long history does not slow each new statement.
        self._from_scratch = {*forgotten, *(row[0] for row in losing), *(key for key in new if _looks_back(new[key]))}
        self._keys = self._from_scratch | new.keys()
        self._rows: list[_NodeRow] = []
        self._postings: list[Row] = []
        self._former: list[Row] = []
        self._stale: dict[tuple[int, int], list[int]] = {}
        self._totals: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for keys in batches(sorted(self._keys), _NODES_AT_ONCE):
            self._take_out(sql, keys)
            before = _nodes(sql, {key for _, key in self._stale}.intersection(keys) - self._from_scratch)
            whole = self._from_scratch.intersection(keys) - forgotten
            statements = list(_stored(sql, whole, undone))
            statements += (stated for key in keys for stated in new[key])
            for where, history in groupby(sorted(statements, key=_WHERE), _WHERE):
                self._put_in(_fold(before.get(where), history, self._postings, self._former))
        self._postings.sort()

    def write(self, sql: Sql) -> None:
        sql.rows_in("DELETE FROM {memory_nodes} WHERE node IN (...) RETURNING 1", self._keys)
        for where, term_keys in self._stale.items():
            # Listing the terms lets each row be found by the primary key.
            statement = "DELETE FROM {memory_postings} WHERE scope = ? AND node = ? AND term IN (...) RETURNING 1"
            sql.rows_in(statement, term_keys, where)
        sql.rows_in("DELETE FROM {memory_former_values} WHERE node IN (...) RETURNING 1", self._from_scratch)
        sql.insert("memory_nodes", _NodeRow._fields, self._rows)
        sql.insert("memory_postings", _POSTING_COLUMNS, self._postings)
        upsert(sql, "memory_former_values", ("scope", "term", "node", "cue", "until"), self._former, key_length=4)
        columns = ("entries", "length", "checksum")
        sql.insert(
            "memory_scopes",
            ("scope", *columns),
            [(scope, *(total[column] for column in columns)) for scope, total in self._totals.items()],
            "ON CONFLICT (scope) DO UPDATE SET "
            + ", ".join(f"{c} = {{memory_scopes}}.{c} + excluded.{c}" for c in columns),
        )
        emptied = [scope for scope, total in self._totals.items() if total["entries"] < 0]
        sql.rows_in("DELETE FROM {memory_scopes} WHERE entries = 0 AND scope IN (...) RETURNING 1", emptied)

    def _take_out(self, sql: Sql, keys: list[int]) -> None:
        """Note what the stored rows had put in the index."""
        for scope, key, position, length, packed in sql.rows_in(
            "SELECT scope, node, position, length, terms FROM {memory_nodes} WHERE live = 1 AND node IN (...)", keys
        ):
            self._totals[scope].update(entries=-1, length=-length, checksum=-position)
            self._stale[scope, key] = [term for (term,) in struct.iter_unpack("<q", packed)]

    def _put_in(self, row: _NodeRow | None) -> None:
        if row:
            self._rows.append(row)
            if row.live:
                self._totals[row.scope].update(entries=1, length=row.length, checksum=row.position)


def _looks_back(new: Sequence[Stated]) -> bool:
    """A retraction may take effect before earlier statements, and leaves a row that the last of them describes."""
    return any(isinstance(stated.event, ev.GraphNodeRetractedEvent) for stated in new)


def _nodes(sql: Sql, keys: Collection[int]) -> dict[tuple[int, int], Node]:
    rows = sql.rows_in("SELECT scope, node, body FROM {memory_nodes} WHERE node IN (...)", keys)
    return {(scope, key): load_node(body) for scope, key, body in rows}


def _stored(sql: Sql, keys: Collection[int], undone: Set[str]) -> Iterator[Stated]:
    """The nodes' statements that stay, in the log's order. The others' texts, which may be many, are not read."""
    found = sql.rows_in("SELECT position, aggregate_id FROM {memory_statements} WHERE node IN (...)", keys)
    for *row, kind, body in sql.rows_in(
        """SELECT position, scope, node, aggregate_id, conversation_id, at, type, body FROM {memory_statements}
        WHERE position IN (...) ORDER BY position""",
        sorted(position for position, change in found if change not in undone),
    ):
        yield Stated._make((*row, STATEMENTS[kind].model_validate_json(body)))


def _fold(node: Node | None, history: Iterable[Stated], postings: list[Row], former: list[Row]) -> _NodeRow | None:
    """The node's row, if any statement is left of it. Its postings and former values are added to those lists."""
    live, newest = node is not None, None
    lost: dict[tuple[int, ...], int] = {}
    for moment, event, row in in_order_of_effect((stated.at, stated.event, stated) for stated in history):
        before, until = node if live else None, moment
        if isinstance(event, ev.NodeStatement):
            node, live, newest = restate(before, event), True, (row, event)
            until = to_microseconds(event.at) if event.at else moment
        elif event.property_digests:
            node = node and without_properties(node, event.property_digests)
        else:
            live = False
        if before and before.properties is not None:
            for claim in outdated_claims(before, node if live else None):
                lost[tuple(sorted(map(term_key, claim.cue))[:_LONGEST_CUE])] = until
    if node is None or newest is None:
        return None
    (position, scope, key, _, conversation_id, recorded_at, _), said = newest
    former += ((scope, cue[0], key, " ".join(map(str, cue)), until) for cue, until in lost.items() if cue)
    at = to_microseconds(said.at) if said.at else recorded_at
    found = searchable_terms(node.text)
    length, times = len(found), Counter(found)
    # A model's id, such as `home-city`, often has the word that a later question will use.
    named = terms(node.id) if said.operation_id and not node.is_exchange else []
    if node.layer == "prospective":  # So that "What are my reminders?" finds it.
        named += terms("reminder")
    times.update({term for term in (*named, *date_terms(to_datetime(at).date())) if term not in times})
    subject = _subject(node.text)
    keyed = {term_key(term): (count, int(term in subject)) for term, count in sorted(times.items())} if live else {}
    postings += ((scope, term, key, count, length, leads, at // DAY) for term, (count, leads) in keyed.items())
    return _NodeRow(
        node=key,
        scope=scope,
        live=int(live),
        position=position,
        layer=node.layer,
        importance=node.importance,
        at=at,
        due=to_microseconds(said.due) if said.due and live else None,
        due_unread=int(said.due_unread),
        expires=at + _WORKING_LIFE if node.layer == "working" else None,
        length=length,
        asks=int("?" in node.text or "？" in node.text),
        said_in=conversation_id if node.is_exchange else None,
        stated_whole=int(node.text == said.text),
        operation_id=said.operation_id,
        stream_id=said.stream_id and pack(said.stream_id),
        body=to_json({field.name: getattr(node, field.name) for field in fields(node)}),
        terms=struct.pack(f"<{len(keyed)}q", *keyed),
    )


def _subject(text: str) -> set[str]:
    """What a text is about: its label or speaker, before a colon, or else a capitalised first word."""
    head, colon, _ = text[:_LONGEST_SUBJECT].partition(": ")
    return set(terms(head if colon else head.partition(" ")[0] if head[:1].isupper() else ""))
