"""How many turns each user has started in the last minute."""

import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from turnlog.adapters.http.errors import RateLimitedError
from turnlog.domain.errors import TurnlogError

_WINDOW_SECONDS = 60


class RateLimit:
    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._starts: OrderedDict[Hashable, deque[float]] = OrderedDict()
        """The user who has been quiet longest comes first."""

    @contextmanager
    def admitting(self, user: Hashable) -> Iterator[None]:
        """Count a turn, or raise `RateLimitedError`. One that is then refused for another reason is not counted."""
        if not self._per_minute:
            yield
            return
        now = self._clock()
        starts = self._recent(user, now - _WINDOW_SECONDS)
        if len(starts) >= self._per_minute:
            raise RateLimitedError(self._per_minute, max(math.ceil(starts[0] + _WINDOW_SECONDS - now), 1))
        starts.append(now)
        self._starts.move_to_end(user)
        try:
            yield
        except TurnlogError:
            with suppress(ValueError):
                starts.remove(now)
            raise

    def _recent(self, user: Hashable, since: float) -> deque[float]:
        while self._starts and not ((oldest := next(iter(self._starts.values()))) and oldest[-1] > since):
            self._starts.popitem(last=False)
        starts = self._starts.setdefault(user, deque())
        while starts and starts[0] <= since:
            starts.popleft()
        return starts
