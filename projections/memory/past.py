"""Memory as one turn met it and left it. It reads the statements that are still kept, so nothing forgotten returns."""

from collections.abc import Mapping
from typing import Literal

from turnlog.domain.content import Value
from turnlog.domain.memory.entry import MemoryEntry
from turnlog.domain.memory.events import GraphNodeConfirmedEvent, NodeStatement
from turnlog.domain.memory.node import Node, restate, without_properties
from turnlog.domain.text import is_clip_of
from turnlog.projections.memory.graph import Graph
from turnlog.projections.memory.nodes import STATEMENTS, in_order_of_effect


class Lesson(Value):
    """One thing that a turn stored."""

    change: Literal["created", "confirmed", "retracted"]
    text: str
    """The entry as the turn left it, or as it was when the turn retracted it."""
    entry: MemoryEntry
    """As it is now."""


def still_kept(graph: Graph, recalled: Mapping[str, str], position: int) -> dict[str, MemoryEntry]:
    """Of the texts that were recalled at this position, by id, those whose statements remain, with today's entry."""
    kept = {}
    for entry_id, shown in recalled.items():
        key = graph.key(entry_id)
        if key is not None and any(is_clip_of(shown, text) for text in _versions(graph, key, position).values()):
            kept[entry_id] = graph.entries([key])[key]
    return kept


def lessons_of(graph: Graph, operation_id: str) -> list[Lesson]:
    rows = graph.sql.rows(
        """SELECT s.position, s.node, s.type FROM {memory_lessons} l JOIN {memory_statements} s USING (aggregate_id)
        WHERE l.operation_id = ? AND s.scope = ? ORDER BY s.position""",
        [operation_id, graph.own],
    )
    entries, lessons = graph.entries({row[1] for row in rows}), []
    for position, key, kind in rows:
        if key in entries and (text := _versions(graph, key, position).get(position)) is not None:
            stated = "confirmed" if kind == GraphNodeConfirmedEvent.type else "created"
            change = stated if issubclass(STATEMENTS[kind], NodeStatement) else "retracted"
            lessons.append(Lesson.model_validate({"change": change, "text": text, "entry": entries[key]}))
    return lessons


def _versions(graph: Graph, key: int, until: int) -> dict[int, str]:
    """By position, the node's text after each of its statements up to that one."""
    rows = graph.sql.rows(
        "SELECT position, at, type, body, scope FROM {memory_statements} WHERE node = ? AND position <= ? ORDER BY 1",
        [key, until],
    )
    history = ((row[1], STATEMENTS[row[2]].model_validate_json(row[3]), row) for row in rows if row[4] in graph.scopes)
    node: Node | None = None
    texts, live = {}, False
    for _, event, row in in_order_of_effect(history):
        if isinstance(event, NodeStatement):
            node, live = restate(node if live else None, event), True
        elif event.property_digests:
            node = node and without_properties(node, event.property_digests)
        else:
            live = False
        if node:
            texts[row[0]] = node.text
    return texts
