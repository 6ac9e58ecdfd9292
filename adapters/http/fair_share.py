"""Paces a tenant's large requests while another tenant uses the same process.

Megabytes take the event loop, the interpreter's lock and the log's writer for longer than a small request should wait.
So each tenant has a budget of bytes, which refills at a steady rate. Small requests neither spend it nor wait for it.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from turnlog.adapters.http.errors import RateLimitedError
from turnlog.domain.owner import Owner

FREE_BYTES = 64 * 2**10
"""Of each body, and of each piece of an answer."""
COMPANY_SECONDS = 5
"""How long a tenant counts as using the process after a request."""
_BUDGET_SECONDS = 30
"""A full budget holds this long a refill. It is also the most that a tenant can owe."""
_LONGEST_WAIT_SECONDS = 45
"""Under the minute after which proxies give up on an answer."""
_SEARCH_BYTES_A_SECOND = 2 * 2**20
_FORGOTTEN_SECONDS = 2 * _BUDGET_SECONDS

Clock = Callable[[], float]


class _Budget:
    def __init__(self, rate: int, clock: Clock) -> None:
        self.queue = asyncio.Lock()
        self._rate, self._clock = rate, clock
        self._even_at = -math.inf
        """When it was or will be at zero, by refilling alone."""

    def spend(self, size: int, *, may_owe: bool) -> None:
        now = self._clock()
        even_at = max(self._even_at, now - _BUDGET_SECONDS) + size / self._rate
        self._even_at = min(even_at, now + _BUDGET_SECONDS * may_owe)

    @property
    def owed_seconds(self) -> float:
        return self._even_at - self._clock()


class FairShare:
    def __init__(self, bytes_per_second: int, clock: Clock = time.monotonic) -> None:
        self._rate, self._clock = bytes_per_second, clock
        self._present: TTLCache[str, bool] = TTLCache(math.inf, COMPANY_SECONDS, clock)
        self._budgets: TTLCache[str, _Budget] = TTLCache(math.inf, _FORGOTTEN_SECONDS, clock)
        self._costly: TTLCache[tuple[Owner, str], bool] = TTLCache(math.inf, _FORGOTTEN_SECONDS, clock)
        """Each user and route whose request lately turned out to be large, so that the next is expected to be."""

    async def admit(self, owner: Owner, route: str, declared: int) -> None:
        """Wait for the budget if the request is large or likely to be, and spend what its body declares.

        Raises `RateLimitedError` if that takes too long.
        """
        self._present[owner.tenant_id] = True
        if not self._rate or (declared <= FREE_BYTES and (owner, route) not in self._costly):
            return
        tenant, budget = owner.tenant_id, self._budget(owner.tenant_id)
        least = 0
        if budget.owed_seconds > 0:
            least = FREE_BYTES  # Those that wait go one by one, since what an answer costs is only known afterwards.
            if declared <= FREE_BYTES:
                self._costly[owner, route] = True  # Or waiting long enough would pass for being cheap.
        try:
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS), budget.queue:
                while (seconds := budget.owed_seconds) > 0 and self._has_company(tenant):
                    await asyncio.sleep(min(seconds, 0.5))
                self._spend(tenant, max(declared - FREE_BYTES, least))
        except TimeoutError:
            limit = f"{self._rate:,} bytes a second for a tenant's large requests (tenant_bytes_per_second)"
            raise RateLimitedError(limit, _BUDGET_SECONDS) from None

    def refund(self, owner: Owner, declared: int) -> None:
        """For a body that never came."""
        if self._rate and declared > FREE_BYTES:
            self._spend(owner.tenant_id, FREE_BYTES - declared)

    def count(self, owner: Owner, route: str, size: int) -> None:
        """Spend for something whose size was not declared, such as an answer."""
        if self._rate and size > FREE_BYTES:
            self._costly[owner, route] = True
            self._spend(owner.tenant_id, size - FREE_BYTES)

    @contextmanager
    def searching(self, owner: Owner, route: str) -> Iterator[None]:
        """A search reads much and answers little, so it is counted by its time."""
        began = self._clock()
        try:
            yield
        finally:
            self.count(owner, route, int((self._clock() - began) * _SEARCH_BYTES_A_SECOND))

    def _spend(self, tenant: str, size: int) -> None:
        self._budget(tenant).spend(size, may_owe=self._has_company(tenant))

    def _budget(self, tenant: str) -> _Budget:
        budget = self._budgets[tenant] = self._budgets.get(tenant) or _Budget(self._rate, self._clock)
        return budget

    def _has_company(self, tenant: str) -> bool:
        return len(self._present) > (tenant in self._present)
