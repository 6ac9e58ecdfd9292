"""How much each user may ask of one server process."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from cachetools import TTLCache

from turnlog.adapters.http.config import HttpConfig
from turnlog.adapters.http.errors import RateLimitedError
from turnlog.adapters.http.fair_share import FairShare
from turnlog.domain.errors import TurnlogError

_WINDOW_SECONDS = 60


class UserLimits:
    """Shared by all of an application's routers."""

    def __init__(self, config: HttpConfig) -> None:
        self.turns = RateLimit(config.turns_per_minute, "turns a minute (turns_per_minute)")
        self.writes = RateLimit(config.writes_per_minute, "changes a minute (writes_per_minute)")
        self.subscriptions = Slots(config.max_subscriptions, "open event streams (max_subscriptions)")
        self.fair_share = FairShare(config.tenant_bytes_per_second)


class RateLimit:
    def __init__(self, per_minute: int, what: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._limit = f"{per_minute:,} {what}"
        self._clock = clock
        self._starts: TTLCache[Hashable, deque[float]] = TTLCache(math.inf, _WINDOW_SECONDS, clock)
        """When each user's recent requests came. A user who sends none for a minute is forgotten."""

    @contextmanager
    def admitting(self, user: Hashable) -> Iterator[None]:
        """Count a request, or raise `RateLimitedError`. One that is then refused for another reason is not counted."""
        if not self._per_minute:
            yield
            return
        now = self._clock()
        starts = self._starts.get(user, deque[float]())
        while starts and starts[0] <= now - _WINDOW_SECONDS:
            starts.popleft()
        if len(starts) >= self._per_minute:
            raise RateLimitedError(self._limit, max(math.ceil(starts[0] + _WINDOW_SECONDS - now), 1))
        starts.append(now)
        self._starts[user] = starts
        try:
            yield
        except TurnlogError:
            with suppress(ValueError):
                starts.remove(now)
            raise


class Slots:
    def __init__(self, per_user: int, what: str) -> None:
        self.open: Counter[Hashable] = Counter()
        self._per_user = per_user
        self._limit = f"{per_user:,} {what}"

    @contextmanager
    def holding(self, user: Hashable) -> Iterator[None]:
        """Hold one of the user's slots, or raise `RateLimitedError`."""
        if 0 < self._per_user <= self.open[user]:
            raise RateLimitedError(self._limit, 1)
        self.open[user] += 1
        try:
            yield
        finally:
            self.open[user] -= 1
            if not self.open[user]:
                del self.open[user]
