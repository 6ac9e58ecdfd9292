"""Finds entries. SQL only fetches rows by key, and the scoring is ours, so both stores give the same ranking."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Literal, cast

from turnlog.domain.events.base import to_datetime
from turnlog.domain.memory.dates import dates_asked
from turnlog.domain.memory.entry import MemoryHit, TurnHit
from turnlog.domain.memory.ranking import Link, Matches, Posting, Ranked, rank, spread, strength
from turnlog.domain.memory.terms import terms
from turnlog.projections.memory.caveats import caveats
from turnlog.projections.memory.graph import Graph
from turnlog.projections.memory.tables import term_key

Meaning = Callable[[Graph, str], Mapping[int, float]]
"""Gives the nodes that mean something like a text, each with a weight of at most 1."""

_SEEDS = 60
_LINKS_A_NODE = 8
_MOST_TERMS = 24
_QUERY_CHARS = 8_000
_COMMON_SHARE, _COMMON_COUNT = 0.2, 10
_WORD = re.compile(r"\w+(?:['’]s\b)?")
# The rest are used only by `recall_for_turn`.
_ABOUT_ONESELF = re.compile(r"\b(?:i|me|my|mine|myself|remember)\b", re.IGNORECASE)
_STANDING_IMPORTANCE = 8
_MOST_UNASKED = 5
_WEAKEST_SHARE = 0.12
_UNASKED_SCORE = 0.25


def search(graph: Graph, query: str, limit: int, meaning: Meaning | None = None) -> list[MemoryHit]:
    matches = _match(graph, query, meaning)
    return _hits(graph, _activate(graph, matches, limit)[:limit] if matches else [])


def recall_for_turn(
    graph: Graph, message: str, conversation_id: str, limit: int, meaning: Meaning | None = None
) -> list[TurnHit]:
    """Due reminders, then what the message brings up, with room kept for the facts that always matter."""
    matches = _match(graph, message, meaning)
    if matches is None:
        return []
    # Skip this conversation's messages, which the model already has, and earlier askings of the same question.
    found = _activate(graph, matches, limit, skip=graph.said_in(conversation_id) | _repeats(graph, matches))
    found = [hit for hit in found if _odds(hit.score) >= _WEAKEST_SHARE * _odds(found[0].score)]
    # "Who am I?" shares no word with its answer. If only old messages match it, add the most important facts.
    vague = _ABOUT_ONESELF.search(message[:_QUERY_CHARS]) and all(
        entry.is_exchange for entry in graph.entries([hit.node for hit in found]).values()
    )
    facts = graph.facts(1 if vague else _STANDING_IMPORTANCE, _MOST_UNASKED)
    traits, matched = graph.traits(facts), {hit.node: hit for hit in found}
    standing = [
        matched.get(key) or Ranked(key, _UNASKED_SCORE * strength(traits[key], graph.now), None) for key in facts
    ]
    due = [Ranked(key, 1.0, None) for key in graph.due(_MOST_UNASKED)]
    chosen: dict[int, Ranked] = {}
    for hit in (*due, *found[: limit // 3], *standing, *found):
        chosen.setdefault(hit.node, hit)
    ranked = list(chosen.values())[:limit]

    def reason(hit: Ranked) -> Literal["match", "link", "importance", "reminder"]:
        if hit in due:
            return "reminder"
        return "importance" if hit.node not in matched else "match" if hit.source is None else "link"

    return [TurnHit(**dict(hit), reason=reason(it)) for hit, it in zip(_hits(graph, ranked), ranked, strict=True)]


def _match(graph: Graph, query: str, meaning: Meaning | None) -> Matches | None:
    sizes = graph.sql.rows_in("SELECT scope, entries, length FROM {memory_scopes} WHERE scope IN (...)", graph.scopes)
    if not sizes:
        return None
    scopes, entries = [row[0] for row in sizes], sum(row[1] for row in sizes)
    matches = Matches(entries, max(sum(row[2] for row in sizes) / entries, 1))
    if len(query) > _QUERY_CHARS:  # In a long paste, the question is at one end.
        query = f"{query[: _QUERY_CHARS // 2]} {query[-_QUERY_CHARS // 2 :]}"
    common = set()
    for term in _rarest(graph, scopes, set(terms(query))):
        matches.add_term(postings := _postings(graph, scopes, term))
        if sum(posting[3] for posting in postings) >= max(_COMMON_SHARE * entries, _COMMON_COUNT):
            common.add(term)
    for term, weight in sorted(dates_asked(query, to_datetime(graph.now).date()).items()):
        matches.add_date(_postings(graph, scopes, term), weight)
    if meaning and query.strip():
        # Leave out words that many entries have, such as a speaker's name: they would dominate the embedding.
        rest = (
            _WORD.sub(lambda word: "" if common.intersection(terms(word[0])) else word[0], query) if common else query
        )
        matches.meaning = meaning(graph, rest if terms(rest) else query)
    return matches


def _rarest(graph: Graph, scopes: list[int], wanted: set[str]) -> list[str]:
    if len(wanted) <= _MOST_TERMS:
        return sorted(wanted)
    by_key, counts = {term_key(term): term for term in wanted}, Counter[str]()
    statement = "SELECT term, count(*) FROM {memory_postings} WHERE scope = ? AND term IN (...) GROUP BY term"
    for scope in scopes:
        counts.update({by_key[key]: count for key, count in graph.sql.rows_in(statement, by_key, [scope])})
    return sorted(counts, key=lambda term: (counts[term], term))[:_MOST_TERMS]


def _postings(graph: Graph, scopes: list[int], term: str) -> list[Posting]:
    statement = "SELECT node, times, length, subject, day FROM {memory_postings} WHERE term = ? AND scope IN (...)"
    return cast(list[Posting], graph.sql.rows_in(statement, scopes, [term_key(term)]))


def _activate(graph: Graph, matches: Matches, limit: int, skip: Collection[int] = ()) -> list[Ranked]:
    count = max(_SEEDS, 2 * limit)
    seeds = [node for node in matches.seeds(count + len(skip)) if node not in skip][:count]
    links = _strongest(graph.links(seeds))
    links += _strongest(graph.links({link.end for link in links}.difference(seeds)))
    traits = graph.traits({*seeds, *(link.end for link in links)}.difference(skip))
    return rank(matches, traits, spread(seeds, links, traits), graph.now)


def _strongest(links: list[Link]) -> list[Link]:
    """The strongest few links of each node, so that one with many links does not activate the whole graph."""
    leaving: defaultdict[int, list[Link]] = defaultdict(list)
    for link in sorted(links, key=lambda link: (-link.share(), link)):
        leaving[link.start].append(link)
    return [link for group in leaving.values() for link in group[:_LINKS_A_NODE]]


def _repeats(graph: Graph, matches: Matches) -> set[int]:
    """The exchanges among the best matches that have no word beyond the query's."""
    statement = "SELECT node, length FROM {memory_nodes} WHERE said_in IS NOT NULL AND node IN (...)"
    rows = graph.sql.rows_in(statement, matches.seeds(_SEEDS))
    return {node for node, length in rows if sum(node in weights for weights in matches.by_term) >= length}


def _hits(graph: Graph, ranked: list[Ranked]) -> list[MemoryHit]:
    entries = graph.entries({key for hit in ranked for key in (hit.node, hit.source) if key is not None})
    warned = caveats(graph, entries)
    return [
        MemoryHit(
            **dict(entries[node]),
            score=score,
            source_id=None if source is None else entries[source].id,
            caveat=warned.get(node),
        )
        for node, score, source in ranked
    ]


def _odds(score: float) -> float:
    return score / (1 - score)
