"""What all users of the WDK sites share in one application: connections, and the lists of searches."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

import httpx2
from cachetools import TTLCache

from turnlog.adapters.wdk.backend import WdkBackend
from turnlog.adapters.wdk.searches import SearchLists
from turnlog.adapters.wdk.sites import PORTAL, SiteAddress
from turnlog.adapters.wdk.transport import Transport, WdkTimeouts, new_client

_PORTAL_SLOWNESS = 4
_LIST_LIFE_SECONDS = 3600
_LISTS_KEPT = 64


class WdkService:
    def __init__(self, timeouts: WdkTimeouts) -> None:
        self._timeouts = timeouts
        self._lists: SearchLists = TTLCache(_LISTS_KEPT, _LIST_LIFE_SECONDS)
        self._client: httpx2.AsyncClient | None = None
        self._opening = asyncio.Lock()

    def open(self, site: SiteAddress, token: Callable[[], Awaitable[str | None]]) -> WdkBackend:
        timeouts = self._timeouts
        if site.id == PORTAL:
            timeouts = replace(timeouts, timeout=timeouts.timeout * _PORTAL_SLOWNESS)
        return WdkBackend(site, Transport(self._shared_client, site.service, token, timeouts), self._lists)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def _shared_client(self) -> httpx2.AsyncClient:
        async with self._opening:
            self._client = self._client or await asyncio.to_thread(new_client)
            return self._client
