"""A parser under test, and the promise that all of them share: time grows in step with the input."""

import json
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, AnyStr

_SMALL, _LARGE = 10_000, 40_000
_WORST_RATIO = 10
"""Four times the input takes 4 times as long if the work is linear, and 16 times if it is quadratic."""
_NOTICEABLE_SECONDS = 0.05
"""For the large input. Below it, the ratio is noise."""


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    """Raises if a promise is broken. What it does follows from the input alone, so that a finding can be repeated."""
    seeds: Callable[[], Iterable[bytes]]
    words: Sequence[str] = ()
    """For the fuzzer to insert. Coverage can't lead it to what only a regular expression looks for."""
    is_json_lines: bool = False


def check_growth(check: Callable[[bytes], None], data: bytes) -> None:
    """Repeat a few bytes or a line of the input many times, and compare the CPU time at two sizes."""
    chance = random.Random(data)
    start = chance.randrange(len(data))
    stop = start + chance.choice([1, 1, 2, 3, 5, 8])
    if chance.random() < 0.3:
        start, stop = data.rfind(b"\n", 0, start) + 1, data.find(b"\n", start) + 1 or len(data)
    piece = data[start:stop]
    # Whole fours, or the two inputs might differ in kind: only one of an even length can be UTF-16.
    count = 4 * max(_SMALL // len(piece) // 4, 1)

    def seconds(size: int) -> float:
        began = time.process_time()
        check(data[:start] + piece * (count * size // _SMALL) + data[start:])
        return time.process_time() - began

    # Three times over, since a garbage collection can slow any one run.
    if all((large := seconds(_LARGE)) > _NOTICEABLE_SECONDS and large > _WORST_RATIO * seconds(_SMALL) for _ in "123"):
        raise AssertionError(f"Time grows faster than the input as {piece!r} is repeated after {data[:start]!r}")


def chance_of(data: bytes) -> random.Random:
    """For a check's own choices. Repeating a part of the input leaves it the same, so that times can be compared."""
    return random.Random(bytes(sorted(set(data))))


def cut(whole: AnyStr, chance: random.Random) -> list[AnyStr]:
    """In pieces of about one size, which is anything from 1 to all of it."""
    own = random.Random(chance.random())  # A longer input must not change the check's later choices.
    places = own.sample(range(len(whole)), len(whole) // own.choice([1, 2, 5, 20, 100]))
    return [whole[start:stop] for start, stop in pairwise([0, *sorted(places), len(whole)]) if start < stop]


def to_lines(values: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(value)}\n" for value in values).encode()


def from_lines(data: bytes) -> list[Any]:
    """The lines that are JSON, as leniently as Python and so the providers' SDKs read it."""
    values = []
    for line in data.splitlines():
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError):
            continue
    return values
