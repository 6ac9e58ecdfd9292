"""How entries are scored: BM25 and likeness of meaning, spread along edges, times each entry's strength.

Nodes and terms are plain numbers here. The weights were chosen on a part of the LoCoMo benchmark.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.domain.memory.consolidation import CO_OCCURS

FOLLOWS = "follows"
DAY = 86_400_000_000

_K1, _B = 0.9, 0.4
_SUBJECT = 1.7
"""The boost for an entry whose subject is a query term: one about "Ada" beats one that only mentions her."""
_SAME_DAY, _DATE, _MEANING, _NEARBY_MEANING = 0.3, 1.3, 1.3, 0.5
_LENGTH_POWER = 0.15
_HOP = 0.5
_NEXT, _ANSWER, _PREVIOUS, _FURTHER_IN_THREAD = 0.6, 0.85, 0.4, 0.85
_HALF_LIFE = 90 * DAY
_FADED = 0.7


class Posting(NamedTuple):
    node: int
    times: int
    length: int
    subject: int
    day: int


class Traits(NamedTuple):
    """What ranking needs of a node."""

    length: int
    at: int
    importance: int
    asks: int
    uses: int
    used_at: int


class Link(NamedTuple):
    """An edge, seen from one of its ends."""

    start: int
    end: int
    relationship: str
    outward: bool
    weight: int

    def share(self, *, asks: bool = False) -> float:
        """How much of the start's activation reaches the end. `asks` says that the start is a question."""
        if self.relationship == FOLLOWS:
            return _PREVIOUS if self.outward else _ANSWER if asks else _NEXT
        return _HOP * (self.weight / (self.weight + 0.5) if self.relationship == CO_OCCURS else 1)


class Path(NamedTuple):
    seed: int
    via: int
    share: float


class Ranked(NamedTuple):
    node: int
    score: float
    source: int | None


@dataclass
class Matches:
    """What a query matched directly."""

    entries: int
    mean_length: float
    by_term: list[dict[int, float]] = field(default_factory=list)
    words: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    dates: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    days: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    """How much of the query each day's entries cover between them."""
    subjects: set[int] = field(default_factory=set)
    meaning: Mapping[int, float] = field(default_factory=dict)

    def add_term(self, postings: Collection[Posting]) -> None:
        top = self._rarity(len(postings)) * (_K1 + 1)
        base, slope = _K1 * (1 - _B), _K1 * _B / self.mean_length
        weights: dict[int, float] = {}
        days: dict[int, float] = {}
        for node, times, length, subject, day in postings:
            weight = weights[node] = top * times / (times + base + slope * length)
            self.words[node] += weight
            if weight > days.get(day, 0):
                days[day] = weight
            if subject:
                self.subjects.add(node)
        for day, weight in days.items():
            self.days[day] += weight
        self.by_term.append(weights)

    def add_date(self, postings: Collection[Posting], weight: float) -> None:
        weight *= _DATE * self._rarity(len(postings))
        for posting in postings:
            self.dates[posting[0]] += weight

    def unit(self) -> float:
        """The best keyword score, or failing that the best date score. Other signals are scaled to it."""
        return max(self.words.values(), default=0) or max(self.dates.values(), default=1)

    def seeds(self, count: int) -> list[int]:
        """The best direct matches, from which activation spreads."""
        scores, meaning = dict(self.words), _MEANING * self.unit()
        for node, weight in self.dates.items():
            scores[node] = scores.get(node, 0) + weight
        for node, weight in self.meaning.items():
            scores[node] = scores.get(node, 0) + meaning * weight
        return [node for _, node in heapq.nlargest(count, zip(scores.values(), scores, strict=True))]

    def _rarity(self, matching: int) -> float:
        return math.log(1 + (max(self.entries - matching, 0) + 0.5) / (matching + 0.5))


def spread(seeds: Iterable[int], links: Iterable[Link], traits: Mapping[int, Traits]) -> dict[int, list[Path]]:
    """The live nodes within two hops of a seed, each with the share of that seed's activation that reaches it."""
    leaving: defaultdict[int, list[Link]] = defaultdict(list)
    for link in sorted(links):
        if link.start in traits and link.end in traits:
            leaving[link.start].append(link)
    paths: defaultdict[int, list[Path]] = defaultdict(list)
    for seed in seeds:
        for first in leaving.get(seed, ()):
            share = first.share(asks=bool(traits[seed].asks))
            paths[first.end].append(Path(seed, seed, share))
            for second in leaving.get(first.end, ()):
                if second.end != seed:
                    in_thread = first.relationship == second.relationship == FOLLOWS
                    further = first.share() * (_FURTHER_IN_THREAD if in_thread else second.share())
                    paths[second.end].append(Path(seed, first.end, further))
    return paths


def rank(matches: Matches, traits: Mapping[int, Traits], paths: Mapping[int, list[Path]], now: int) -> list[Ranked]:
    """The nodes of `traits`, best first, with scores between 0 and 1."""
    unit = matches.unit()
    scores: dict[int, float] = {}
    sources: dict[int, int] = {}
    for node, trait in traits.items():
        reached = paths.get(node, [])
        own = matches.words.get(node, 0) + matches.dates.get(node, 0) + unit * _MEANING * matches.meaning.get(node, 0)
        # A term counts once, wherever it is strongest, so a neighbour adds only what the node itself lacks.
        borrowed = 0.0
        for weights in matches.by_term if reached else ():
            best = max(weights.get(seed, 0) * share for seed, _, share in reached)
            borrowed += max(best - weights.get(node, 0), 0)
        nearby = max((matches.meaning.get(seed, 0) * share for seed, _, share in reached), default=0)
        borrowed += unit * _MEANING * _NEARBY_MEANING * nearby
        if own or borrowed:
            total = (own + borrowed + _SAME_DAY * matches.days.get(trait.at // DAY, 0)) / unit
            size = min((trait.length + 1) / (matches.mean_length + 1), 4) ** _LENGTH_POWER
            scores[node] = total * size * strength(trait, now) * (_SUBJECT if node in matches.subjects else 1)
        if borrowed > own:
            heat = [(matches.words.get(p.seed, 0) + unit * matches.meaning.get(p.seed, 0)) * p.share for p in reached]
            sources[node] = reached[heat.index(max(heat))].via
    # A node with no word of the query must rank below the node that led to it. Each pass settles one of the two hops.
    for _ in range(2):
        for node, source in sorted(sources.items()):
            if node not in matches.words and source in scores:
                scores[node] = min(scores[node], scores[source] * _FURTHER_IN_THREAD)
    order = sorted(scores, key=lambda node: (-scores[node], -traits[node].at, node))
    return [Ranked(node, scores[node] / (1 + scores[node]), sources.get(node)) for node in order]


def strength(traits: Traits, now: int) -> float:
    """A multiplier near 1, raised by importance and use. Disuse lowers it, but too little to hide a good match."""
    idle = max(now - max(traits.at, traits.used_at), 0)
    freshness = _FADED + (1 - _FADED) * _HALF_LIFE / (_HALF_LIFE + idle)
    return freshness * (1 + 0.05 * (traits.importance - 5)) * (1 + 0.2 * traits.uses / (traits.uses + 4))
