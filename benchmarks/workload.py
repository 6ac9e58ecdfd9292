"""Workload W: a 100-byte message, 100 deltas, a tool call with a 1 KB result, and 100 more deltas."""

import asyncio
import itertools
import random
import time
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

DELTAS = 100
PACE_SECONDS = 0.02
PACED_TURN_SECONDS = 2 * DELTAS * PACE_SECONDS
LATE_MS = 150
"""A system keeps up while 99% of deltas are seen this soon."""
MOST_OVERRUN_SECONDS = 1
"""It could keep its deltas prompt by starting turns or tools late."""
_DELTA_SIZE = 4
_SENTENCE = 40
_BANK = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz     ", k=100_000))
_live: "WeakValueDictionary[str, Turn]" = WeakValueDictionary()
_numbers = itertools.count()


def speak_in_sentences() -> None:
    """For this process. The usual text has no full stop, so a guard would get it at once and cost next to nothing."""
    global _BANK
    _BANK = "".join(f"{_BANK[start : start + _SENTENCE - 5]}end. " for start in range(0, len(_BANK), _SENTENCE))


def _text(number: int, part: int, size: int) -> str:
    start = (number * 7_919 + part * 31_337) % (len(_BANK) - size)
    return _BANK[start : start + size]


def tool_result(number: int) -> str:
    return _text(number, 2, 1_024)


class Turn:
    """What the model says follows from the message, so a model in another process says the same."""

    def __init__(self, number: int, *, paced: bool = False, pause: float = 0) -> None:
        """`pause` is the seconds that the model takes before its first token."""
        self.number, self.paced, self._pause = number, paced, pause
        self.message = f"{number} {_text(number, 3, 100)}"[:100]
        self.delays: list[float] = []
        """From when each paced delta was due until the subscriber had it."""
        self.frames = 0
        self.first_token_seconds = 0.0
        """From when it was really sent, which a timer's rounding puts after it was due."""
        self._first_sent = 0.0
        self._texts = [_text(number, part, DELTAS * _DELTA_SIZE) for part in (0, 1)]
        self._due: list[float] = []
        self._seen = ""
        _live[self.message] = self

    @staticmethod
    def fresh(*, paced: bool = False, pause: float = 0) -> "Turn":
        return Turn(next(_numbers), paced=paced, pause=pause)

    @staticmethod
    def of(message: str) -> "Turn":
        return _live.get(message) or Turn(int(message.partition(" ")[0]))

    async def deltas(self, part: int) -> AsyncIterator[str]:
        """A provider does not wait for its reader, so paced deltas fall due by the clock from the call's start."""
        text, due = self._texts[part], time.monotonic() + (0 if part else self._pause)
        for start in range(0, len(text), _DELTA_SIZE):
            if self.paced:
                due += PACE_SECONDS
                self._due.append(due)
                await asyncio.sleep(due - time.monotonic())
                self._first_sent = self._first_sent or time.monotonic()
            else:
                await asyncio.sleep(0)
            yield text[start : start + _DELTA_SIZE]

    def saw(self, text: str) -> None:
        self._seen += text
        if self.paced:
            self.frames += 1
            now = time.monotonic()
            self.first_token_seconds = self.first_token_seconds or now - self._first_sent
            self.delays += [now - due for due in self._due[len(self.delays) : len(self._seen) // _DELTA_SIZE]]

    def delays_between(self, start: float, end: float) -> list[float]:
        """Of the deltas that fell due in that time."""
        return [delay for due, delay in zip(self._due, self.delays, strict=True) if start <= due < end]

    def check(self) -> None:
        if self._seen != "".join(self._texts):
            raise AssertionError(f"The subscriber of turn {self.number} got the wrong text: {self._seen!r}")
