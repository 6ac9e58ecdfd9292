"""A DBOS workflow whose model steps write each delta to a durable stream."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS

from benchmarks.systems import Opened, Stores
from benchmarks.workload import Turn, tool_result


@DBOS.step()
async def call_model(message: str, part: int) -> str:
    text = ""
    async for delta in Turn.of(message).deltas(part):
        await DBOS.write_stream_async("answer", delta)
        text += delta
    return text


@DBOS.step()
async def lookup(message: str) -> str:
    return tool_result(Turn.of(message).number)


@DBOS.workflow()
async def chat(message: str) -> str:
    text = await call_model(message, 0)
    await lookup(message)
    text += await call_model(message, 1)
    await DBOS.close_stream_async("answer")
    return text


async def run(turn: Turn) -> None:
    handle = await DBOS.start_workflow_async(chat, turn.message)
    # On SQLite it polls, once a second by default, which would be all that one turn at a time measured.
    async for delta in DBOS.read_stream_async(handle.workflow_id, "answer", polling_interval_sec=0.05):
        turn.saw(delta)
    await handle.get_result()


@asynccontextmanager
async def opened(stores: Stores) -> AsyncIterator[Opened]:
    url = stores.dsn if stores.on_postgres else f"sqlite:///{stores.dsn}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "enable_otlp": False})
    DBOS.launch()
    try:
        yield Opened(run)
    finally:
        DBOS.destroy()
