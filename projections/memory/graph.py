"""Reads one owner's part of the graph, with what its tenant shares."""

from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from turnlog.domain.events.base import to_datetime
from turnlog.domain.memory.entry import MemoryEdge, MemoryEntry, MemoryGraph, MemorySource
from turnlog.domain.memory.events import GraphNodeRetractedEvent, NodeStatement
from turnlog.domain.memory.ranking import Link, Traits
from turnlog.domain.owner import Owner
from turnlog.projections.columns import unpack
from turnlog.projections.memory.nodes import STATEMENTS, in_order_of_effect, load_node
from turnlog.projections.memory.tables import LIVE_FACTS, node_key, scope_key, use_indexes
from turnlog.projections.ports import Row, Sql

_NODES = "FROM {memory_nodes} n LEFT JOIN {memory_strengths} s ON s.node = n.node"
_ENTRY = f"""SELECT n.node, scope, live, position, at, due, due_unread, operation_id, stream_id, body, coalesce(uses, 0)
    {_NODES}"""
_CHANGES: dict[str, Literal["created", "confirmed"]] = {"graph_node_confirmed": "confirmed"}
_TIMES_TO_REMIND = 3
_MOST_EDGES_A_NODE = 10


class Job(NamedTuple):
    """A turn that waits to be consolidated."""

    change_id: str
    owner: Owner
    operation_id: str


def pending_jobs(sql: Sql, owner: Owner | None, limit: int) -> list[Job]:
    """Oldest first."""
    where, parameters = ("WHERE scope = ?", [scope_key(owner)]) if owner else ("", [])
    rows = sql.rows(
        f"SELECT aggregate_id, tenant_id, user_id, operation_id FROM {{memory_jobs}} {where} ORDER BY position LIMIT ?",
        [*parameters, limit],
    )
    return [Job(change, Owner(unpack(tenant), unpack(user)), operation) for change, tenant, user, operation in rows]


class Graph:
    """A node's key is a hash that includes its owner. Each row's scope is checked too, in case hashes collide."""

    def __init__(self, sql: Sql, owner: Owner, now: int) -> None:
        use_indexes(sql)
        self.sql, self.now = sql, now
        self.own = scope_key(owner)
        self._shared = scope_key(Owner.shared(owner.tenant_id))
        self.scopes = sorted({self.own, self._shared})

    def key(self, node_id: str) -> int | None:
        """The key of the node with this id, live or retracted."""
        return next(iter(self.entries([node_key(scope, node_id) for scope in self.scopes])), None)

    def entries(self, keys: Collection[int]) -> dict[int, MemoryEntry]:
        rows = self.sql.rows_in(f"{_ENTRY} WHERE n.node IN (...)", keys)
        return {row[0]: self._entry(row) for row in rows if row[1] in self.scopes}

    def newest(self, limit: int, *, layer: str | None = None, before: int | None = None) -> dict[int, MemoryEntry]:
        """Live entries, newest first. `before` is the key of an entry."""
        where, parameters = "live = 1 AND coalesce(expires, ?) >= ?", list[object]([self.now, self.now])
        if layer is not None:
            where, parameters = f"{where} AND layer = ?", [*parameters, layer]
        if before is not None:
            where += " AND position < (SELECT max(position) FROM {memory_nodes} WHERE node = ?)"
            parameters.append(before)
        statement = f"{_ENTRY} WHERE scope = ? AND {where} ORDER BY position DESC LIMIT ?"
        rows = [row for scope in self.scopes for row in self.sql.rows(statement, [scope, *parameters, limit])]
        return {row[0]: self._entry(row) for row in sorted(rows, key=lambda row: -row[3])[:limit]}

    def sources(self, key: int, limit: int | None, before: int | None) -> list[MemorySource]:
        """The last `limit` before the one with that cursor, oldest first. Only their texts are read."""
        steps = self._steps(key)
        cursors = [position for position, *_ in steps]
        if before is not None:
            steps = steps[: cursors.index(before)] if before in cursors else [it for it in steps if it[0] < before]
        steps = steps[-limit:] if limit else steps
        statement = "SELECT position, body FROM {memory_statements} WHERE position IN (...)"
        bodies: dict[int, str] = dict(self.sql.rows_in(statement, [position for position, *_ in steps]))
        sources = []
        for position, kind, at in steps:
            event = STATEMENTS[kind].model_validate_json(bodies[position])
            sources.append(
                MemorySource(
                    change=_CHANGES.get(kind, "created") if isinstance(event, NodeStatement) else "retracted",
                    text=event.text if isinstance(event, NodeStatement) else event.reason,
                    at=to_datetime(at),
                    operation_id=event.operation_id,
                    stream_id=event.stream_id,
                    cursor=position,
                )
            )
        return sources

    def _steps(self, key: int) -> list[tuple[int, str, int]]:
        """The position, type and time of each statement that a history shows."""
        rows = self.sql.rows(
            """SELECT position, type, at, scope, CASE WHEN type = ? THEN body END FROM {memory_statements}
            WHERE node = ? ORDER BY position""",
            [GraphNodeRetractedEvent.type, key],
        )
        history = ((row[2], row[4] and GraphNodeRetractedEvent.model_validate_json(row[4]), row) for row in rows)
        shown = [
            ((position, kind, at), retraction)
            for at, retraction, (position, kind, _, scope, _) in in_order_of_effect(history)
            if scope in self.scopes and not (retraction and retraction.property_digests)
        ]
        # A retraction for good comes just before the turn's own, which has the reason.
        return [
            step
            for (step, retraction), after in zip_longest(shown, shown[1:])
            if not (retraction and retraction.operation_id is None and after and after[1])
        ]

    def picture(self, limit: int, including: Sequence[str]) -> MemoryGraph:
        """The named nodes and then the newest, with the strongest edges between them."""
        named = self.entries([node_key(scope, node_id) for node_id in including for scope in self.scopes])
        found = [*sorted(named.items()), *(item for item in self.newest(limit + 1).items() if item[0] not in named)]
        nodes = dict(found[:limit])
        links = [link for link in self._links(nodes, outward=True) if link.end in nodes]
        links.sort(key=lambda link: (-link.weight, link))
        edges = [
            MemoryEdge(source=nodes[start].id, target=nodes[end].id, relationship=relationship, weight=weight)
            for start, end, relationship, _, weight in links[: _MOST_EDGES_A_NODE * limit]
        ]
        truncated = len(found) > len(nodes) or len(links) > len(edges)
        return MemoryGraph(nodes=list(nodes.values()), edges=edges, truncated=truncated)

    def traits(self, keys: Collection[int]) -> dict[int, Traits]:
        """The ranking traits of those nodes that may be recalled: live, unexpired and visible to the owner."""
        rows = self.sql.rows_in(
            f"""SELECT n.node, scope, live, expires, length, at, importance, asks, coalesce(uses, 0),
            coalesce(used_at, 0) {_NODES} WHERE n.node IN (...)""",
            keys,
        )
        return {
            key: Traits(*rest)
            for key, scope, live, expires, *rest in rows
            if live and scope in self.scopes and (expires is None or expires >= self.now)
        }

    def links(self, keys: Collection[int]) -> list[Link]:
        return self._links(keys, outward=True) + self._links(keys, outward=False)

    def due(self, limit: int) -> list[int]:
        """The owner's reminders that are due, except those already recalled `_TIMES_TO_REMIND` times since."""
        rows = self.sql.rows(
            """SELECT node FROM {memory_nodes} n WHERE scope = ? AND due IS NOT NULL AND due <= ? AND NOT EXISTS
            (SELECT 1 FROM {memory_uses} u WHERE u.node = n.node AND u.at >= n.due AND u.at >= n.at LIMIT 1 OFFSET ?)
            ORDER BY due DESC, position LIMIT ?""",
            [self.own, self.now, _TIMES_TO_REMIND - 1, limit],
        )
        return [row[0] for row in rows]

    def facts(self, importance: int, limit: int) -> list[int]:
        """The most important facts, and among equals the newest."""
        statement = f"""SELECT importance, position, node FROM {{memory_nodes}} WHERE scope = ? AND importance >= ?
            AND {LIVE_FACTS} ORDER BY importance DESC, position DESC LIMIT ?"""
        rows = [row for scope in self.scopes for row in self.sql.rows(statement, [scope, importance, limit])]
        return [row[2] for row in sorted(rows, reverse=True)[:limit]]

    def said_in(self, conversation_id: str) -> set[int]:
        """The keys of the exchanges that came from this conversation."""
        return {row[0] for row in self.sql.rows("SELECT node FROM {memory_nodes} WHERE said_in = ?", [conversation_id])}

    def _links(self, keys: Collection[int], *, outward: bool) -> list[Link]:
        ends = "source, target" if outward else "target, source"
        rows = self.sql.rows_in(
            f"""SELECT {ends}, relationship, count(*), scope FROM {{memory_edges}}
            WHERE {"source" if outward else "target"} IN (...) GROUP BY 1, 2, 3, 5""",
            keys,
        )
        return [Link(row[0], row[1], unpack(row[2]), outward, row[3]) for row in rows if row[4] in self.scopes]

    def _entry(self, row: Row) -> MemoryEntry:
        _, scope, live, _, at, due, due_unread, operation_id, stream_id, body, uses = row
        node = load_node(body)
        return MemoryEntry(
            id=node.id,
            text=node.text,
            layer=node.layer,
            label=node.label,
            at=to_datetime(at),
            importance=node.importance,
            due=None if due is None else to_datetime(due),
            due_unread=bool(due_unread),
            shared=scope == self._shared,
            retracted=not live,
            uses=uses,
            operation_id=operation_id,
            stream_id=stream_id and unpack(stream_id),
        )
