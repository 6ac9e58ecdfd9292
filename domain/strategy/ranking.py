"""Finding searches by keywords."""

import math
import re
from collections.abc import Sequence

from turnlog.domain.strategy.parameters import Search

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_NAME_WEIGHT = 3
_SHORTEST_PREFIX = 4
_MOST_WORDS = 50


def rank_searches(query: str, searches: Sequence[Search]) -> list[Search]:
    """Those that match any word, best first. A rare word counts for more, and so does one in the name."""
    wanted = sorted(_words(query))[:_MOST_WORDS]
    if not wanted:
        return list(searches)
    texts = [(_words(f"{search.name} {search.display_name}"), _words(search.summary)) for search in searches]
    scores = [math.inf if search.name.casefold() == query.strip().casefold() else 0.0 for search in searches]
    for word in wanted:
        hits = [_NAME_WEIGHT if _has(name, word) else int(_has(summary, word)) for name, summary in texts]
        rarity = math.log(1 + len(searches) / max(sum(map(bool, hits)), 1))
        scores = [score + hit * rarity for score, hit in zip(scores, hits, strict=True)]
    order = sorted(range(len(searches)), key=lambda index: (-scores[index], len(searches[index].name)))
    return [searches[index] for index in order if scores[index]]


def _words(text: str) -> set[str]:
    """`GenesByGoTerm` is four words, and a plural is its singular."""
    words = (word.casefold() for word in _WORD.findall(text))
    return {word.removesuffix("s") if len(word) > 3 else word for word in words}


def _has(words: set[str], wanted: str) -> bool:
    return wanted in words or (len(wanted) >= _SHORTEST_PREFIX and any(word.startswith(wanted) for word in words))
