"""Changes JSON lines so that they stay JSON. Nearly every change of bytes would stop at the JSON parser."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from turnlog.domain.text import nests_deeper_than

_ODD = (
    *("null", "true", "false", "0", "1", "2", "-1", "-0.0", "0.5", "1e-7", "1e22", "1e999", "NaN", "[]", "{}"),
    *(str(2**31), str(2**63), str(-(10**30)), '""', '" "', r'"\u0000"', r'"\ud83d"', r'"\ude00"', r'"\u2028é😀"'),
    *("[" * depth + "]" * depth for depth in (70, 300)),
)
_DEEPEST = 400

Place = tuple[Any, Any]
"""A list or an object, and an index or a key in it."""


def mutate(values: list[Any], words: Sequence[str], mutate_text: Callable[[str], str], chance: random.Random) -> None:
    """Make one change in place. Each line is one of `values`."""
    if nests_deeper_than(values, _DEEPEST):
        return
    places = list(_places(values))
    holder, key = chance.choice(places)
    other_holder, other_key = chance.choice(places)
    other = json.loads(json.dumps(other_holder[other_key]))
    word = chance.choice(words or [""])
    match chance.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key] = other
        case 2:
            holder[key] = word
        case 3 if isinstance(holder, dict):
            holder[chance.choice([word, str(other_key)])] = other
        case 3:
            holder.insert(key, other)
        case 4 if isinstance(holder[key], str):
            holder[key] = mutate_text(holder[key])
        case 5:
            line = values.pop(chance.randrange(len(values)))
            for _ in range(chance.randrange(3)):
                values.insert(chance.randint(0, len(values)), line)
        case _:
            holder[key] = json.loads(chance.choice(_ODD))


def _places(holder: Any) -> Iterator[Place]:
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])
