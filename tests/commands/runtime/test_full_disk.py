"""The database's disk is full for a while."""

# ruff: noqa: F811

import asyncio
import random

import pytest

from tests.support.inside import parts
from tests.support.small_disk import small_disk  # noqa: F401
from tests.support.turns import assert_sound, collect, eventually, of_type, scripted, stall, until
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


async def test_a_turn_ends_once_there_is_room_for_its_end(small_disk, open_app):
    finish = asyncio.Event()
    app = await open_app(small_disk.dsn, model=scripted(["a", finish.wait, LARGE], ["Fine."]))
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream("One", "chat")
    queued, _ = await client.start_chat_stream("Two", "chat")
    await until(client, turn, "assistant_delta")
    small_disk.fill()
    finish.set()
    await eventually(parts(app).writer.trouble)
    small_disk.free()
    outcome = await client.wait(turn)
    assert (outcome.status, outcome.text == "a" + LARGE) == ("completed", True)
    assert (await client.wait(queued)).text == "Fine."
    await assert_sound(app)


@pytest.mark.parametrize("small_disk", ["postgres-staged"], indirect=True)  # There not even a small commit fits.
@pytest.mark.parametrize("room_in_time", [True, False], ids=["room in time", "no room"])
@pytest.mark.parametrize("last_step", ["end", "hand over"])
async def test_closing_on_a_full_disk_leaves_the_turn_whole(small_disk, open_app, monkeypatch, last_step, room_in_time):
    monkeypatch.setattr("turnlog.commands.runtime.worker._HANDOVER_SECONDS", 30 if room_in_time else 0.2)
    finish = asyncio.Event()
    model = scripted(["Old.", finish.wait if last_step == "end" else stall])
    leaving = await open_app(small_disk.dsn, model=model, lease_seconds=1)
    turn, _ = await leaving.as_user("t", "u").start_chat_stream("One", "chat")
    await until(leaving, turn, "assistant_delta")
    writer = parts(leaving).writer
    small_disk.fill()
    if last_step == "end":
        finish.set()
        await eventually(writer.trouble)
    closing = asyncio.create_task(leaving.__aexit__())
    await eventually(writer.trouble)
    if not room_in_time:
        await asyncio.wait_for(closing, 30)
    small_disk.free()
    await asyncio.wait_for(closing, 30)
    app = await open_app(small_disk.dsn, model=scripted(["New."]))
    assert (await app.as_user("t", "u").wait(turn)).text == ("Old." if room_in_time and last_step == "end" else "New.")
    assert (await app.as_user("t", "u").ask("Next", "chat")).status == "completed"
    await assert_sound(app)
