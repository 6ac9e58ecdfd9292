"""Warns of a recalled episode that names a value which a fact has lost since."""

from collections import defaultdict
from collections.abc import Mapping

from turnlog.domain.events.base import to_microseconds
from turnlog.domain.memory.entry import MemoryEntry
from turnlog.domain.memory.terms import searchable_terms
from turnlog.projections.memory.graph import Graph
from turnlog.projections.memory.tables import term_key

_MOST_FACTS = 3


def caveats(graph: Graph, entries: Mapping[int, MemoryEntry]) -> dict[int, str]:
    """By key, for those of the entries that need one."""
    own = {key: entry for key, entry in entries.items() if entry.layer == "episodic" and not entry.shared}
    if not own or not graph.sql.rows("SELECT 1 FROM {memory_former_values} WHERE scope = ? LIMIT 1", [graph.own]):
        return {}
    held = {key: set(map(term_key, searchable_terms(entry.text))) for key, entry in own.items()}
    former: defaultdict[int, list[tuple[int, int, set[int]]]] = defaultdict(list)
    statement = "SELECT term, node, until, cue FROM {memory_former_values} WHERE scope = ? AND term IN (...)"
    for term, fact, until, cue in graph.sql.rows_in(statement, set[int]().union(*held.values()), [graph.own]):
        former[term].append((fact, until, set(map(int, cue.split()))))
    touched = {
        key: {
            fact
            for term in has & former.keys()
            for fact, until, cue in former[term]
            if cue <= has and to_microseconds(own[key].at) < until
        }
        for key, has in held.items()
    }
    facts = graph.entries(set[int]().union(*touched.values()))
    return {key: _caveat([facts[fact] for fact in found]) for key, found in touched.items() if found}


def _caveat(facts: list[MemoryEntry]) -> str:
    current = sorted(((fact.at, fact.text) for fact in facts if not fact.retracted), reverse=True)[:_MOST_FACTS]
    if not current:
        return "Said before a fact that it touches on was withdrawn."
    return f"Said before a correction. True now: {' | '.join(text for _, text in current)}"
