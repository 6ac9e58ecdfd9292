"""The database's disk is really full for a while."""

# ruff: noqa: F811

import asyncio
import random

import pytest

from tests.support.inside import parts
from tests.support.small_disk import small_disk  # noqa: F401
from tests.support.turns import assert_sound, collect, eventually, of_type, scripted, until
from turnlog import StoreFullError, tool
from turnlog.testing import ToolCall

# Too much for the room that is left in pages which exist, even when compressed.
LARGE = random.Random(0).randbytes(90_000).hex()


async def test_a_finished_tools_result_is_kept_and_a_new_message_is_refused(small_disk, open_app):
    finish, runs = asyncio.Event(), []

    @tool
    async def pay() -> str:
        """Not safe to run twice."""
        runs.append(await finish.wait())
        return LARGE * 30

    app = await open_app(small_disk.dsn, model=scripted([ToolCall("pay", {})], ["Paid."]), tools=[pay])
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream("Pay", "chat")
    reader = asyncio.create_task(collect(client, turn))
    await until(client, turn, "tool_call_start")
    small_disk.fill()
    finish.set()
    await eventually(parts(app).writer.trouble)
    assert not (await app.status()).ready
    with pytest.raises(StoreFullError):
        for _ in range(100):  # SQLite's write-ahead file has room for a few.
            await asyncio.wait_for(client.start_chat_stream(LARGE, "chat"), 20)
    small_disk.free()
    events = await reader
    [result] = of_type(events, "tool_call_end")
    assert (result.outcome, result.result == LARGE * 30, runs, events[-1].status) == ("ok", True, [True], "completed")
    assert (await client.ask("Next", "chat")).status == "completed"
    assert (await app.status()).ready
    await assert_sound(app)
