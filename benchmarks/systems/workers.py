"""This process only accepts and subscribes. So many `turnlog worker` processes run the turns."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from redis.asyncio import Redis

from benchmarks.service import running
from benchmarks.systems import Opened, Stores, open_system


@asynccontextmanager
async def opened(stores: Stores, count: str) -> AsyncIterator[Opened]:
    async with AsyncExitStack() as stack:
        system = await stack.enter_async_context(open_system("turnlog:no-worker", stores))
        for _ in range(int(count)):
            await stack.enter_async_context(running("worker", stores.dsn, TURNLOG_REDIS_URL=stores.redis_url))
        async with Redis.from_url(stores.redis_url) as redis, asyncio.timeout(60):
            while (await redis.info("clients"))["blocked_clients"] <= int(count):
                await asyncio.sleep(0.1)
        yield system
