"""Paces a tenant's large requests while other tenants keep the same process busy.

Megabytes take the event loop, the interpreter's lock and the log's writer for longer than a small request should wait.
So each tenant has a budget of bytes, which refills at a steady rate. A request costs its size, scaled by how many of
the others' requests it could delay. Small requests cost nothing and never wait.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from cachetools import TTLCache

from turnlog.adapters.http.errors import RateLimitedError
from turnlog.adapters.http.lines import Lines
from turnlog.domain.owner import Owner
from turnlog.domain.right_of_way import give_up_the_right

FREE_BYTES = 64 * 2**10
"""Of the size of each body, search and piece of an answer."""
_BUSY_REQUESTS_A_SECOND = 20
"""Of other tenants. From this rate on, a request costs its whole size."""
TRAFFIC_SECONDS = 5
"""That rate is measured over this long."""
_BUDGET_SECONDS = 30
"""A full budget holds this long a refill. It is also the most that one request costs."""
_LONGEST_WAIT_SECONDS = 20
_LONGEST_REST_A_COST = 1 / 2
"""So the rests alone leave a tenant twice its rate."""
_CHEAP_SECONDS = 1
"""Requests that cost less have a line of their own, so that a long message need not wait for a file's rest."""
_MODEST_SHARE = 1 / 8
"""A user who asks for no more than this part of the tenant's budget never waits for it."""
_SENT_BYTES_A_BYTE = 4
"""Sending a file takes about a quarter of the CPU time that taking it in did."""
_SEARCH_BYTES_A_SECOND = 2 * 2**20
_FORGOTTEN_SECONDS = 4 * _BUDGET_SECONDS
"""By then any debt is paid, and the budget is full again."""

Clock = Callable[[], float]


class _Traffic:
    """The requests that were lately let in."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._requests: deque[tuple[float, str]] = deque()
        self._counts = Counter[str]()

    def add(self, tenant: str) -> None:
        self._requests.append((self._clock(), tenant))
        self._counts[tenant] += 1

    def beside(self, tenant: str) -> float:
        """How busy the other tenants keep the process, from 0 to 1."""
        while self._requests and self._requests[0][0] <= self._clock() - TRAFFIC_SECONDS:
            _, earlier = self._requests.popleft()
            self._counts[earlier] -= 1
            if not self._counts[earlier]:
                del self._counts[earlier]
        return min((len(self._requests) - self._counts[tenant]) / TRAFFIC_SECONDS / _BUSY_REQUESTS_A_SECOND, 1)


class _Budgets:
    """Budgets that are counted in seconds of their refill."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._even_at: TTLCache[object, float] = TTLCache(math.inf, _FORGOTTEN_SECONDS, clock)

    def owed(self, whose: object) -> float:
        """Negative while some of it is left."""
        return max(self._even_at.get(whose, -math.inf) - self._clock(), -_BUDGET_SECONDS)

    def spend(self, whose: object, seconds: float, most_owed: float = math.inf) -> None:
        self._even_at[whose] = self._clock() + min(self.owed(whose) + seconds, most_owed)


class FairShare:
    def __init__(self, bytes_per_second: int, clock: Clock = time.monotonic) -> None:
        self._rate, self._clock = bytes_per_second, clock
        self._traffic = _Traffic(clock)
        self._tenants = _Budgets(clock)
        self._users = _Budgets(clock)
        """What each user has asked for, granted or not."""
        self._unpaid: TTLCache[tuple[Owner, str], int] = TTLCache(math.inf, _FORGOTTEN_SECONDS, clock)
        """The size of an answer is only known afterwards, so the user's next request to that route pays for it."""
        self._lines = Lines(_LONGEST_WAIT_SECONDS)

    async def admit(self, owner: Owner, route: str, body_bytes: int) -> float:
        """Wait until the tenant can afford the request, and give its cost.

        Raises `RateLimitedError` at once if that would take too long.
        """
        if not self._rate:
            return 0
        tenant = owner.tenant_id
        size = max(body_bytes - FREE_BYTES, 0) + self._unpaid.get((owner, route), 0)
        cost = min(size * self._traffic.beside(tenant) / self._rate, _BUDGET_SECONDS)
        start = self._clock() + (self._reserve(owner, cost) if cost else 0)
        self._unpaid.pop((owner, route), None)
        self._traffic.add(tenant)
        while (seconds := start - self._clock()) > 0 and self._traffic.beside(tenant):
            await asyncio.sleep(min(seconds, 0.5))
        return cost

    async def take_turn(self, owner: Owner, cost: float, line: str = "") -> Callable[[], None]:
        """What a full budget lets in at once still runs one at a time. Gives what ends this request's turn."""
        line = line or ("cheap" if cost < _CHEAP_SECONDS else "dear")
        try:
            return await self._lines.take_turn((owner.tenant_id, line), cost * _LONGEST_REST_A_COST)
        except TimeoutError:
            raise self._refusal(_LONGEST_WAIT_SECONDS) from None

    def refund(self, owner: Owner, cost: float) -> None:
        """For a request that never ran."""
        self._tenants.spend(owner.tenant_id, -cost)

    def count(self, owner: Owner, route: str, size: int) -> None:
        """For a piece of an answer."""
        self._charge_later(owner, route, size // _SENT_BYTES_A_BYTE)

    @asynccontextmanager
    async def searching(self, owner: Owner, route: str) -> AsyncIterator[None]:
        """A search reads much and answers little, so it is counted by its time, and even the first takes its turn."""
        give_up_the_right()
        with ExitStack() as after:
            if self._rate and self._traffic.beside(owner.tenant_id):
                after.callback(await self.take_turn(owner, 0, "searches"))
            began = self._clock()
            try:
                yield
            finally:
                self._charge_later(owner, route, int((self._clock() - began) * _SEARCH_BYTES_A_SECOND))

    def _reserve(self, owner: Owner, cost: float) -> float:
        """Take a place behind the tenant's earlier requests, and give the seconds until it comes."""
        # One request can leave the line too long for its own user's next, but then not for another user's first.
        longest_line = _LONGEST_WAIT_SECONDS + _BUDGET_SECONDS
        longest = _LONGEST_WAIT_SECONDS if self._users.owed(owner) > 0 else longest_line
        self._users.spend(owner, cost / _MODEST_SHARE, most_owed=_BUDGET_SECONDS)
        wait = self._tenants.owed(owner.tenant_id) if self._users.owed(owner) > 0 else 0
        if wait > longest:
            raise self._refusal(wait - _LONGEST_WAIT_SECONDS)
        self._tenants.spend(owner.tenant_id, cost, most_owed=longest_line + _BUDGET_SECONDS)
        return wait

    def _refusal(self, seconds: float) -> RateLimitedError:
        limit = f"{self._rate:,} bytes a second for a tenant's large requests (tenant_bytes_per_second)"
        return RateLimitedError(limit, math.ceil(seconds))

    def _charge_later(self, owner: Owner, route: str, size: int) -> None:
        if self._rate and size > FREE_BYTES:
            self._unpaid[owner, route] = self._unpaid.get((owner, route), 0) + size - FREE_BYTES
