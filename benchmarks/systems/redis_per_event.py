"""A Redis stream for each turn with an XADD for each event, and a PostgreSQL row that the other events update."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from psycopg_pool import AsyncConnectionPool
from redis.asyncio import Redis

from benchmarks.systems import Opened, Stores
from benchmarks.workload import Turn, tool_result

_UPSERT = """INSERT INTO operations VALUES (%s, %s, 1)
    ON CONFLICT (id) DO UPDATE SET last_event = excluded.last_event, events = operations.events + 1"""


@asynccontextmanager
async def opened(stores: Stores) -> AsyncIterator[Opened]:
    redis: Any = Redis.from_url(stores.redis_url, max_connections=10_000, socket_timeout=120)
    async with redis, AsyncConnectionPool(stores.dsn, min_size=10, kwargs={"autocommit": True}, open=False) as pool:
        async with pool.connection() as connection:
            await connection.execute("CREATE TABLE operations (id TEXT PRIMARY KEY, last_event TEXT, events INTEGER)")

        async def produce(key: str, turn: Turn) -> None:
            async def emit(kind: str, **data: object) -> None:
                await redis.xadd(key, {"type": kind, "data": json.dumps(data)})
                if kind != "delta":
                    async with pool.connection() as connection:
                        await connection.execute(_UPSERT, (key, kind))

            await emit("user_message", text=turn.message)
            async for delta in turn.deltas(0):
                await emit("delta", text=delta)
            await emit("tool_call_start", number=turn.number)
            await emit("tool_call_end", result=tool_result(turn.number))
            async for delta in turn.deltas(1):
                await emit("delta", text=delta)
            await emit("usage", input_tokens=60, output_tokens=200)
            await emit("end")

        async def subscribe(key: str, turn: Turn) -> None:
            cursor, fields = "0", {}
            while fields.get(b"type") != b"end":
                for _, entries in await redis.xread({key: cursor}, block=60_000):
                    for cursor, fields in entries:  # noqa: B007
                        if fields[b"type"] == b"delta":
                            turn.saw(json.loads(fields[b"data"])["text"])

        async def run(turn: Turn) -> None:
            key = uuid.uuid4().hex
            await asyncio.gather(produce(key, turn), subscribe(key, turn))

        try:
            yield Opened(run)
        finally:
            await redis.flushall()
