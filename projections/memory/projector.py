"""Folds memory's events into the graph. It calls no model: what a model made is in the events."""

import base64
from collections import defaultdict
from collections.abc import Collection, Sequence

from turnlog.domain.events.base import Logged
from turnlog.domain.events.conversation import EntryForgottenEvent
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.memory import events as ev
from turnlog.domain.text import utf8_size
from turnlog.projections.columns import pack
from turnlog.projections.memory.nodes import STATEMENTS, Refresh, Stated
from turnlog.projections.memory.tables import NAME, TABLES, node_key, scope_key, scoped_key, use_indexes
from turnlog.projections.ports import Row, Sql
from turnlog.projections.staged import StagedProjector, Write

_REMOVALS = frozenset({"memory_forgotten", "entry_forgotten", "erased"})
_COLUMNS = {
    "memory_statements": "position scope node aggregate_id conversation_id at type alias body"
    " embedding_model embedding",
    "memory_edges": "position scope source target relationship aggregate_id",
    "memory_uses": "node at aggregate_id",
    "memory_jobs": "aggregate_id position scope tenant_id user_id operation_id",
    "memory_lessons": "aggregate_id conversation_id operation_id",
}
_BYTES_A_PORTION = 16_000
"""Of statements' text. Each term in it is a row to write."""


class MemoryProjector(StagedProjector):
    name = NAME
    version = 5
    tables = TABLES
    types = _REMOVALS | {*STATEMENTS, "memory_change_opened", "graph_edge_created", "memory_consolidated"}

    def portion(self, events: Sequence[Logged]) -> int:
        """Additions and then removals, so that a removal applies to everything else in the portion."""
        size, removing = 0, False
        for index, logged in enumerate(events):
            if size > _BYTES_A_PORTION or (removing and logged.event.type not in _REMOVALS):
                return index
            removing = logged.event.type in _REMOVALS
            size += utf8_size(logged.event.text) if isinstance(logged.event, ev.NodeStatement) else 0
        return len(events)

    def stage(self, sql: Sql, events: Sequence[Logged]) -> Write:
        return _Portion(sql, events).write


class _Portion:
    def __init__(self, sql: Sql, events: Sequence[Logged]) -> None:
        use_indexes(sql)
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        self._stated: list[Stated] = []
        self._done: list[str] = []
        self._forgotten: set[int] = set()
        self._erased: set[str] = set()
        self._dropped: set[Row] = set()
        """The conversation and id of each edited or regenerated turn."""
        for logged in events:
            if logged.event.type in _REMOVALS:
                self._remove(logged)
            elif logged.identity.kind == "memory":
                self._add(logged)
        self._undone = self._erased | self._changes_of_dropped_turns(sql, events)
        self._nodes = Refresh(sql, self._stated, self._forgotten, self._undone)

    def write(self, sql: Sql) -> None:
        use_indexes(sql)
        for table, added in self._rows.items():
            sql.insert(table, _COLUMNS[table].split(), added)
        turn = ("conversation_id", "operation_id")
        sql.insert("memory_dropped_turns", turn, sorted(self._dropped), "ON CONFLICT DO NOTHING")
        sql.rows_in("DELETE FROM {memory_jobs} WHERE aggregate_id IN (...) RETURNING 1", self._done)
        _count_uses(sql, self._rows["memory_uses"])
        _forget(sql, self._forgotten)
        sql.rows_in("DELETE FROM {memory_lessons} WHERE aggregate_id IN (...) RETURNING 1", self._erased)
        sql.rows_in("DELETE FROM {memory_dropped_turns} WHERE conversation_id IN (...) RETURNING 1", self._erased)
        _undo_changes(sql, self._undone)
        self._nodes.write(sql)

    def _add(self, logged: Logged) -> None:
        owner, change, position = logged.identity.owner, logged.originator_id, logged.position
        rows, scope, conversation_id = self._rows, scope_key(owner), logged.identity.conversation_id
        match event := logged.event:
            case ev.MemoryChangeOpenedEvent() if event.operation_id:
                rows["memory_jobs"].append((change, position, scope, *map(pack, owner), event.operation_id))
                rows["memory_lessons"].append((change, conversation_id, event.operation_id))
            case ev.NodeStatement() | ev.GraphNodeRetractedEvent():
                hashed = event.node_digest if isinstance(event, ev.GraphNodeRetractedEvent) else None
                node = scoped_key(scope, hashed) if hashed else node_key(scope, event.node_id)
                self._stated.append(Stated(position, scope, node, change, conversation_id, logged.at, event))
                rows["memory_statements"].append(_statement_row(self._stated[-1]))
            case ev.GraphEdgeCreatedEvent():
                ends = node_key(scope, event.source), node_key(scope, event.target)
                rows["memory_edges"].append((position, scope, *ends, pack(event.relationship), change))
            case ev.MemoryConsolidatedEvent():
                self._done.append(change)
                rows["memory_uses"] += [(scoped_key(scope, digest), logged.at, change) for digest in set(event.used)]

    def _remove(self, logged: Logged) -> None:
        match event := logged.event:
            case ErasedEvent():
                self._erased.update(event.aggregate_ids)
            case EntryForgottenEvent():
                self._dropped.add((logged.originator_id, event.entry))
            case ev.MemoryForgottenEvent():
                self._forgotten.update(scoped_key(scope_key(logged.identity.owner), item) for item in event.digests)

    def _changes_of_dropped_turns(self, sql: Sql, events: Sequence[Logged]) -> set[str]:
        """What was learned from a dropped turn is undone, also if its consolidation finishes after it was dropped.

        A fork that drops an inherited turn undoes nothing.
        """
        of_turns = {it.originator_id for it in events if it.identity.conversation_id and it.event.type not in _REMOVALS}
        lessons = "SELECT aggregate_id, conversation_id, operation_id FROM {memory_lessons} WHERE"
        found = [
            *self._rows["memory_lessons"],
            *sql.rows_in(f"{lessons} aggregate_id IN (...)", of_turns),
            *sql.rows_in(f"{lessons} operation_id IN (...)", {turn[1] for turn in self._dropped}),
        ]
        earlier = "SELECT conversation_id, operation_id FROM {memory_dropped_turns} WHERE conversation_id IN (...)"
        dropped = self._dropped.union(sql.rows_in(earlier, {lesson[1] for lesson in found}))
        return {lesson[0] for lesson in found if lesson[1:] in dropped}


def _statement_row(stated: Stated) -> Row:
    event = stated.event
    said = event if isinstance(event, ev.NodeStatement) else None
    return (
        *stated[:-1],
        event.type,
        node_key(stated.scope, said.alias) if said and said.alias else None,
        event.model_dump_json(exclude={"embedding", "embedding_model"}, exclude_defaults=True),
        said and said.embedding_model,
        base64.b64decode(said.embedding) if said and said.embedding else None,
    )


def _count_uses(sql: Sql, uses: Sequence[Row]) -> None:
    times: defaultdict[int, list[int]] = defaultdict(list)
    for node, at, _ in uses:
        times[node].append(at)
    sql.insert(
        "memory_strengths",
        ("node", "uses", "used_at"),
        [(node, len(moments), max(moments)) for node, moments in times.items()],
        """ON CONFLICT (node) DO UPDATE SET uses = {memory_strengths}.uses + excluded.uses, used_at = CASE
        WHEN excluded.used_at > {memory_strengths}.used_at THEN excluded.used_at ELSE {memory_strengths}.used_at END""",
    )


def _forget(sql: Sql, nodes: Collection[int]) -> None:
    for table in ("memory_statements", "memory_uses", "memory_strengths"):
        sql.rows_in(f"DELETE FROM {{{table}}} WHERE node IN (...) RETURNING 1", nodes)
    for end in ("source", "target"):
        sql.rows_in(f"DELETE FROM {{memory_edges}} WHERE {end} IN (...) RETURNING 1", nodes)


def _undo_changes(sql: Sql, aggregate_ids: Collection[str]) -> None:
    for table in ("memory_jobs", "memory_edges", "memory_statements"):
        sql.rows_in(f"DELETE FROM {{{table}}} WHERE aggregate_id IN (...) RETURNING 1", aggregate_ids)
    uses = sql.rows_in("DELETE FROM {memory_uses} WHERE aggregate_id IN (...) RETURNING node", aggregate_ids)
    used = {row[0] for row in uses}
    sql.rows_in("DELETE FROM {memory_strengths} WHERE node IN (...) RETURNING 1", used)
    left = sql.rows_in("SELECT node, count(*), max(at) FROM {memory_uses} WHERE node IN (...) GROUP BY node", used)
    sql.insert("memory_strengths", ("node", "uses", "used_at"), left)
