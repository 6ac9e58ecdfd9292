"""The `eventsourcing` library used plainly, with one `save` for each event."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from benchmarks.systems import Opened, Stores
from benchmarks.workload import Turn, tool_result


class Chat(Aggregate):
    @event("Happened")
    def add(self, kind: str, text: str) -> None:
        self.last = kind


def _environment(stores: Stores) -> dict[str, str]:
    if not stores.on_postgres:
        return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": stores.dsn, "SQLITE_LOCK_TIMEOUT": "60"}
    url = urlsplit(stores.dsn)
    parts = {"DBNAME": url.path[1:], "HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": "none"}
    return {"PERSISTENCE_MODULE": "eventsourcing.postgres", **{f"POSTGRES_{k}": str(v) for k, v in parts.items()}}


@asynccontextmanager
async def opened(stores: Stores) -> AsyncIterator[Opened]:
    application: Application[Any] = Application(_environment(stores))

    async def run(turn: Turn) -> None:
        chat = Chat()

        async def save(kind: str, text: str = "") -> None:
            chat.add(kind, text)
            await asyncio.to_thread(application.save, chat)

        await save("user_message", turn.message)
        for part in (0, 1):
            async for delta in turn.deltas(part):
                await save("delta", delta)
                turn.saw(delta)
            await save("usage" if part else "tool_call_start")
            await (save("end") if part else save("tool_call_end", tool_result(turn.number)))

    try:
        yield Opened(run)
    finally:
        application.close()
