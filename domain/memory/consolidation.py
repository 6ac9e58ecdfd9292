"""Decides what one finished turn changes in its user's graph."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import combinations
from typing import Protocol

from turnlog.domain.events.base import Event
from turnlog.domain.memory import events as ev
from turnlog.domain.memory.dates import ReadTime
from turnlog.domain.memory.node import Node, digest, plain, restate, spell
from turnlog.domain.memory.ops import NODE_OPS, Op
from turnlog.domain.memory.secrets import HIDDEN, speaks_of_secrets
from turnlog.domain.memory.statements import from_message, from_op, slug
from turnlog.domain.memory.terms import terms

CO_OCCURS = "co_occurs"

_MOST_LINKED = 6
"""Only this many of a turn's nodes are linked in pairs, because pairs grow with the square of the count."""


@dataclass(frozen=True)
class Lesson:
    """All that memory takes from a turn."""

    operation_id: str
    stream_id: str
    at: datetime
    message: str
    ops: Sequence[Op] = ()
    recalled: Sequence[str] = ()


class Known(Protocol):
    """The user's own live nodes, before this turn."""

    def node(self, node_id: str) -> Node | None:
        """By its id, or by the id of a duplicate that was merged into it."""

    def alike(self, fingerprint: str) -> list[Node]: ...

    def exchanges_with(self, wanted: Collection[str]) -> list[Node]:
        """The exchanges that have any of these terms."""

    def episodes_beside(self, node_id: str) -> list[Node]:
        """The episodes of the turns that stated this node."""


def consolidate(lesson: Lesson, known: Known, read_time: ReadTime) -> list[Event]:
    return _Plan(lesson, known).make(read_time)


def echoes(fact: Node, still_true: Collection[str], known: Known) -> list[Node]:
    """The episodes that repeat the outdated or forgotten part of a fact, and so must be removed with it."""
    said = set(terms(fact.text))
    subject = (said & set(still_true)) | (set(terms(fact.label)) if plain(fact.label) != plain(fact.text) else set())
    stale = (said - subject) or (said - set(still_true))
    if not stale or fact.is_exchange:
        return []
    found = {n.id: n for n in known.episodes_beside(fact.id) if n.is_exchange or stale & set(terms(n.text))}
    name = set(terms(fact.name or "")) & stale
    for exchange in known.exchanges_with(stale):
        has = set(terms(exchange.text))
        # One shared word may be chance, so also require the fact's subject, or all of its old value or name.
        if has & subject or has >= stale or (name and has >= name):
            found[exchange.id] = exchange
    found.pop(fact.id, None)
    return [found[node_id] for node_id in sorted(found)]


class _Plan:
    def __init__(self, lesson: Lesson, known: Known) -> None:
        self._lesson, self._known = lesson, known
        self._origin = {"operation_id": lesson.operation_id, "stream_id": lesson.stream_id}
        self._events: list[Event] = []
        self._changed: dict[str, Node | None] = {}
        self._aliases: dict[str, str] = {}
        self._alike: dict[str, list[str]] = {}
        self._replaced: list[Node] = []
        self._linked: set[frozenset[str]] = set()

    def make(self, read_time: ReadTime) -> list[Event]:
        for op in self._lesson.ops:
            if op["type"] in NODE_OPS and (said := from_op(op, self._lesson.at, read_time)):
                self._state(said, is_event=op["type"] == "create_event")
            elif op["type"] == "retract_node" and (node := self._find(slug(op["payload"]["id"]))):
                self._replaced.append(node)
                self._retract(node, spell(op["payload"].get("reason")))
        written = [node for node in self._changed.values() if node]
        learned = {term for node in written if node.layer != "episodic" for term in terms(node.text)}
        stale = self._retire_echoes(learned)
        if self._worth_keeping(written, stale):
            written.insert(0, self._state(from_message(self._lesson.message, self._lesson.at)))
        for edge in (op["payload"] for op in self._lesson.ops if op["type"] == "create_edge"):
            source, target = self._find(slug(edge["source"])), self._find(slug(edge["target"]))
            if source and target and source.id != target.id:
                self._link(source.id, target.id, spell(edge.get("relationship"))[:100] or "related_to")
        for pair in combinations(sorted(node.id for node in written[:_MOST_LINKED]), 2):
            if frozenset(pair) not in self._linked:
                self._link(*pair, CO_OCCURS)
        return [*self._events, ev.MemoryConsolidatedEvent(used=tuple(map(digest, self._lesson.recalled)))]

    def _find(self, node_id: str) -> Node | None:
        node_id = self._aliases.get(node_id, node_id)
        if node_id in self._changed:
            return self._changed[node_id]
        node = self._known.node(node_id)
        return node and self._changed.get(node.id, node)

    def _state(self, said: ev.GraphNodeCreatedEvent, *, is_event: bool = False) -> Node:
        given, old = said.node_id, self._find(said.node_id)
        if old and self._is_another_thing(old, said, is_event):
            said = said.model_copy(update={"node_id": f"{given}-{digest(plain(said.text))[:6]}"})
            old = self._find(said.node_id)
        old = old or self._duplicate_of(restate(None, said))
        if old and old.id != said.node_id:
            said = said.model_copy(update={"node_id": old.id, "alias": said.node_id})
        self._aliases[given] = said.node_id
        node = self._changed[said.node_id] = restate(old, said)
        self._alike.setdefault(node.fingerprint, []).append(node.id)
        fields = {**said.model_dump(), **self._origin}
        if old and plain(old.text) == plain(node.text):
            self._events.append(ev.GraphNodeConfirmedEvent(**fields))
        else:
            self._events.append(ev.GraphNodeCreatedEvent(**fields))
            self._replaced += [old] if old else []
        return node

    def _is_another_thing(self, old: Node, said: ev.NodeStatement, is_event: bool) -> bool:
        """Whether the model reused an id for something else. It can't see all ids, so may call every trip `trip`."""
        if old.id in self._lesson.recalled and old.layer == said.layer:
            return False
        if is_event:
            return plain(old.text) != plain(said.text)
        return old.layer != said.layer and "working" not in (old.layer, said.layer)

    def _duplicate_of(self, new: Node) -> Node | None:
        ids = [node.id for node in self._known.alike(new.fingerprint)] + self._alike.get(new.fingerprint, [])[:20]
        for node in filter(None, map(self._find, ids)):
            theirs, ours = node.properties or {}, new.properties or {}
            agree = all(plain(spell(theirs[key])) == plain(spell(ours[key])) for key in theirs.keys() & ours.keys())
            if node.fingerprint == new.fingerprint and agree:
                return node
        return None

    def _retract(self, node: Node, reason: str) -> None:
        self._changed[node.id] = None
        self._events.append(ev.GraphNodeRetractedEvent(node_id=node.id, reason=reason, **self._origin))

    def _retire_echoes(self, learned: set[str]) -> set[str]:
        """Retract the episodes that repeat a corrected fact, and give the terms that no longer hold."""
        stale: set[str] = set()
        for old in self._replaced:
            new = self._changed[old.id]
            still_true = set(terms(new.text)) if new else learned
            stale |= set(terms(old.text)) - still_true
            for episode in echoes(old, still_true, self._known):
                if episode.id not in self._changed:
                    self._retract(episode, "It repeats a fact that was corrected or withdrawn.")
        return stale

    def _worth_keeping(self, written: list[Node], stale: set[str]) -> bool:
        """Whether the message says more than the nodes made from it, and holds no secret or outdated term."""
        message = self._lesson.message
        if speaks_of_secrets(message) or HIDDEN in spell(list(self._lesson.ops)):
            return False
        said = set(terms(from_message(message, self._lesson.at).text))
        covered = {term for node in written for term in terms(f"{node.id} {node.text}")}
        return 2 * len(said & covered) < len(said) and not said & stale

    def _link(self, source: str, target: str, relationship: str) -> None:
        self._linked.add(frozenset((source, target)))
        self._events.append(ev.GraphEdgeCreatedEvent(source=source, target=target, relationship=relationship))
