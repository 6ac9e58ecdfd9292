"""How many turns each user has started in the last minute."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from cachetools import TTLCache

from turnlog.adapters.http.errors import RateLimitedError
from turnlog.domain.errors import TurnlogError

_WINDOW_SECONDS = 60


class RateLimit:
    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._starts: TTLCache[Hashable, deque[float]] = TTLCache(math.inf, _WINDOW_SECONDS, clock)
        """When each user's recent turns started. A user who starts none for a minute is forgotten."""

    @contextmanager
    def admitting(self, user: Hashable) -> Iterator[None]:
        """Count a turn, or raise `RateLimitedError`. One that is then refused for another reason is not counted."""
        if not self._per_minute:
            yield
            return
        now = self._clock()
        starts = self._starts.get(user, deque[float]())
        while starts and starts[0] <= now - _WINDOW_SECONDS:
            starts.popleft()
        if len(starts) >= self._per_minute:
            raise RateLimitedError(self._per_minute, max(math.ceil(starts[0] + _WINDOW_SECONDS - now), 1))
        starts.append(now)
        self._starts[user] = starts
        try:
            yield
        except TurnlogError:
            with suppress(ValueError):
                starts.remove(now)
            raise
