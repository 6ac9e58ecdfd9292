"""The database fails over to a copy that is behind, and the processes run on. Only the lost commits are lost."""

# ruff: noqa: F811

import asyncio
import io
from contextlib import suppress
from typing import ClassVar

import pytest
from structlog.testing import capture_logs

from tests.support.failover import database  # noqa: F401
from tests.support.inside import parts, sql_store
from tests.support.lifecycle import Parrot
from tests.support.turns import assert_sound, collect, eventually, said, scripted, stall, until
from turnlog import ConflictError, NotFoundError, UnavailableError, tool
from turnlog.projections.ports import Projector, Table
from turnlog.testing import ToolCall


@pytest.fixture
def start(database, open_app):
    async def start(**arguments):
        app = await open_app(database.dsn, **arguments)
        return app, app.as_user("t", "u")

    return start


@pytest.fixture
def unwatched(monkeypatch):
    """Nothing looks for lost commits in the background, so a commit has to find them itself."""
    monkeypatch.setattr("turnlog.commands.erasure.watch._EVERY_SECONDS", 3_600)
    monkeypatch.setattr("turnlog.commands.runtime.lost_commits._EVERY_SECONDS", 3_600)
    monkeypatch.setattr("turnlog.projections.engine.live.TICK_SECONDS", 3_600)


@pytest.fixture
def assert_goes_on(open_app):
    async def check(app):
        assert (await app.as_user("t", "u").ask("Next", "chat")).status == "completed"
        await assert_sound(app)
        exported = await app.export(to=(file := io.BytesIO()))
        copy = await open_app(":memory:", worker=False)
        assert (await copy.import_(io.BytesIO(file.getvalue()))).added == exported

    return check


async def asked(client, stream_id="chat"):
    return [message.text for message in await client.messages(stream_id) if message.role == "user"]


async def test_a_conversation_goes_on_from_what_is_left(database, start, unwatched, assert_goes_on):
    parrot = Parrot()
    app, client = await start(**parrot.arguments)
    await client.ask("one", "chat")
    database.lag()
    lost = [await client.ask(text, "chat") for text in ("two", "three", "four")]
    database.fail_over()
    with capture_logs() as logged:
        await client.ask("five", "chat")
    assert parrot.last_seen == await asked(client) == ["one", "five"]
    assert [line["event"] for line in logged if line["log_level"] == "warning"] == ["commits_lost"]
    with pytest.raises(NotFoundError):
        await client.fork(lost[0].operation_id)
    await assert_goes_on(app)


async def test_the_stream_id_of_a_lost_conversation_is_free_again(database, start, unwatched, assert_goes_on):
    app, client = await start()
    database.lag()
    await client.ask("lost", "chat", idempotency_key="once")
    database.fail_over()
    await client.ask("again", "chat", idempotency_key="once")
    assert await asked(client) == ["again"]
    await assert_goes_on(app)


async def test_other_events_at_the_same_versions_are_not_taken_for_ours(database, start, unwatched, assert_goes_on):
    parrot = Parrot()
    app, client = await start(**parrot.arguments)
    await client.ask("one", "chat")
    database.lag()
    await client.ask("lost", "chat")
    database.fail_over()
    other, others_client = await start(**parrot.arguments)
    parts(app).worker.accepting = False
    await others_client.ask("elsewhere", "chat")
    await other.__aexit__()
    parts(app).worker.accepting = True
    await client.ask("last", "chat")
    assert parrot.last_seen == ["one", "elsewhere", "last"]
    await assert_goes_on(app)


async def test_a_turn_that_ran_twice_is_remembered_as_the_log_has_it(database, start, unwatched, assert_goes_on):
    _, sender = await start(worker=False)
    turn, _ = await sender.start_chat_stream("one", "chat")
    database.lag()
    app, client = await start(model=(model := scripted(["Lost."])), system_prompt="Ours")
    await client.wait(turn)
    await client.ask("two", "chat")  # It reads the first turn into the caches.
    parts(app).worker.accepting = False
    database.fail_over()
    other, others_client = await start(model=scripted(["Kept."]), system_prompt="Theirs")
    await others_client.wait(turn)
    await others_client.ask("three", "chat")
    await other.__aexit__()
    await sender.start_chat_stream("four", "chat")
    parts(app).worker.accepting = True
    await client.ask("five", "chat")
    assert said(model.requests[2])[:2] == [("user", "one"), ("assistant", "Kept.")]
    await assert_goes_on(app)


async def test_a_request_is_not_logged_as_a_patch_on_a_lost_one(database, start, unwatched, assert_goes_on):
    _, sender = await start(worker=False)
    turn, _ = await sender.start_chat_stream("one", "chat")
    database.lag()
    app, client = await start(system_prompt="Ours")
    await client.wait(turn)
    parts(app).worker.accepting = False
    database.fail_over()
    other, others_client = await start(system_prompt="Theirs")
    await others_client.wait(turn)
    await other.__aexit__()
    parts(app).worker.accepting = True
    await assert_goes_on(app)


@pytest.mark.parametrize("silent", [False, True], ids=["it writes", "it is silent"])
async def test_a_running_turn_that_lost_events_starts_again_from_the_log(database, start, assert_goes_on, silent):
    lagging, failed_over = asyncio.Event(), asyncio.Event()
    model = scripted(["a", lagging.wait, "b", stall if silent else failed_over.wait, "c"], ["Again."])
    app, client = await start(model=model, lease_seconds=1)
    _, elsewhere = await start(worker=False)
    turn, _ = await client.start_chat_stream("one", "chat")
    streams = [source.subscribe(turn) for source in (client, elsewhere)]
    waits = [asyncio.create_task(source.wait(turn)) for source in (client, elsewhere)]
    await read_up_to(streams, "a")
    database.lag()
    lagging.set()
    await read_up_to(streams, "b")
    with capture_logs() as logged:
        database.fail_over()
        failed_over.set()
        async with asyncio.timeout(60):
            for stream in streams:
                with pytest.raises(ConflictError, match="from its start"):
                    await anext(stream)
            assert [outcome.text for outcome in await asyncio.gather(*waits)] == ["Again."] * 2
    assert {line["event"] for line in logged} & {"turn_lost_events", "turn_taken_over"} == {"turn_lost_events"}
    assert [event.text for event in await collect(elsewhere, turn) if event.type == "assistant_delta"] == [
        "a",
        "Again.",
    ]
    await assert_goes_on(app)


async def test_a_claim_that_is_under_way_starts_no_turn_ahead_of_its_queue(database, start, assert_goes_on):
    _, sender = await start(worker=False)
    _, second = [(await sender.start_chat_stream(text, "chat")).operation_id for text in ("one", "two")]
    database.lag()
    app, client = await start(model=(model := scripted(["Lost."], ["Kept."], ["Fine."])), lease_seconds=1)
    repository = parts(app).repository
    save = repository.save

    async def save_after_a_failover(turn):
        if turn.id == second:
            repository.save = save
            database.fail_over()
        await save(turn)

    repository.save = save_after_a_failover
    await eventually(lambda: repository.save == save)
    assert (await asyncio.wait_for(client.wait(second), 60)).text == "Fine."
    assert said(model.requests[2]) == [("user", "one"), ("assistant", "Kept."), ("user", "two")]
    await assert_goes_on(app)


async def read_up_to(streams, text):
    async with asyncio.timeout(60):
        for stream in streams:
            while getattr((await anext(stream)).event, "text", None) != text:
                pass


async def test_a_turn_that_is_lost_altogether_stops_and_its_subscribers_are_told(database, start, assert_goes_on):
    stopped = asyncio.Event()

    @tool
    async def work() -> None:
        """Never ends."""
        try:
            await stall()
        finally:
            stopped.set()

    app, client = await start(model=scripted([ToolCall("work", {})], ["Fine."]), tools=[work])
    _, elsewhere = await start(worker=False)
    database.lag()
    turn, _ = await client.start_chat_stream("one", "chat")
    readers = [asyncio.create_task(collect(source, turn, after)) for source in (client, elsewhere) for after in (0, 99)]
    await asyncio.gather(*(until(source, turn, "tool_call_start") for source in (client, elsewhere)))
    await eventually(lambda: parts(app).worker.runners[turn].buffer.turn.open_calls)
    database.fail_over()
    assert [type(error) for error in await asyncio.gather(*readers, return_exceptions=True)] == [NotFoundError] * 4
    await eventually(lambda: not parts(app).worker.runners)
    await assert_goes_on(app)


async def test_a_subscriber_that_lost_nothing_goes_on(database, start):
    go_on = asyncio.Event()
    _, client = await start(model=scripted(["a", go_on.wait, "b"], ["Lost."]))
    _, elsewhere = await start(worker=False)
    turn, _ = await client.start_chat_stream("one", "chat")
    reader = asyncio.create_task(collect(elsewhere, turn))
    await until(elsewhere, turn, "assistant_delta")
    database.lag()
    for _ in range(3):
        await elsewhere.wait((await client.start_chat_stream("lost", "other")).operation_id)
    database.fail_over()
    go_on.set()
    assert [event.text for event in await reader if event.type == "assistant_delta"] == ["a", "b"]


class Titles(Projector):
    name = "titles"
    types = frozenset({"conversation_renamed"})
    tables: ClassVar = {"titles": Table("title TEXT")}

    def apply(self, sql, events):
        sql.insert("titles", ["title"], [(logged.event.title,) for logged in events])


async def test_a_read_model_does_not_skip_positions_that_are_used_again(database, start, unwatched, monkeypatch):
    monkeypatch.setattr("turnlog.projections.engine.follower._SAVE_SECONDS", 3_600)
    app, client = await start(projectors=[Titles()])
    await client.ask("one", "chat")
    assert await app.query("titles", "SELECT title FROM {titles}") == []
    database.lag()
    for _ in range(6):  # PostgreSQL's sequence goes on from up to 32 past the copy's last position.
        await client.ask("lost", "chat")
    assert await app.query("titles", "SELECT title FROM {titles}") == []
    database.fail_over()
    await client.rename("chat", "Kept")
    assert await app.query("titles", "SELECT title FROM {titles}") == [("Kept",)]
    assert (await client.ask("Next", "chat")).status == "completed"
    await assert_sound(app)


async def test_a_page_that_was_read_before_the_failover_is_not_folded_after_it(database, start, unwatched, monkeypatch):
    app, client = await start(projectors=[Titles()])
    await client.ask("one", "chat")
    assert await app.query("titles", "SELECT title FROM {titles}") == []
    database.lag()
    await client.rename("chat", "Lost")
    page = sql_store(app).page

    def page_and_fail_over(*arguments, **options):
        found = page(*arguments, **options)
        monkeypatch.setattr(sql_store(app), "page", page)
        database.fail_over()
        return found

    monkeypatch.setattr(sql_store(app), "page", page_and_fail_over)
    with suppress(UnavailableError):
        await app.query("titles", "SELECT title FROM {titles}")
    await client.rename("chat", "Kept")
    assert await app.query("titles", "SELECT title FROM {titles}") == [("Kept",)]
    assert (await client.ask("Next", "chat")).status == "completed"
    await assert_sound(app)


async def test_a_lost_erasure_is_named_and_can_be_made_again(database, start, assert_goes_on):
    app, client = await start()
    eraser, _ = await start(worker=False)
    secret = (await client.ask("secret", "chat")).operation_id
    database.lag()
    for _ in range(5):
        await client.ask("lost", "other")
    await eraser.erase(tenant_id="t", user_id="u", stream_id="chat")
    await parts(app).erasures.catch_up()
    with capture_logs() as logged:
        database.fail_over()
        await client.ask("It is back", "chat")
        await eventually(lambda: any("erasure" in line.get("advice", "") for line in logged))
    await eraser.erase(tenant_id="t", user_id="u", stream_id="chat")
    await eventually(lambda: secret not in parts(app).history._exchanges)
    await assert_goes_on(app)
