import asyncio
import base64
import hashlib
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
import redis

from tests.support.inside import owner_of, parts
from tests.support.lifecycle import (
    asked,
    converse,
    events_in,
    exported,
    files_holding,
    live_a_life,
    picture,
    tables_holding,
)
from tests.support.tally import Tally
from tests.support.turns import assert_sound, collect, crash, eventually, until
from turnlog import ConflictError, InvalidInputError, NotFoundError, StoreUnavailableError
from turnlog.commands import cancel_turn as stopping
from turnlog.commands.erasure import erase
from turnlog.commands.erasure.wipe import Wiper
from turnlog.events import TextDeltaEvent

MARK = "zanzibar"


async def test_an_erased_user_is_in_no_table_no_redis_key_and_no_byte(make_app, parrot, redis_server, dsn, tmp_path):
    arguments = {"enable_hms": True, "redis_url": redis_server.url, "projectors": [Tally()]}
    app = await make_app(**parrot.arguments, **arguments)
    bob, namesake = app.as_user("north", "bob"), app.as_user("south", "ada")
    await converse(bob, "main", "learn pet Rex", attachments=[picture("rex")])
    await converse(namesake, "main", "hello")
    client = app.as_user("north", f"user-{MARK}")
    running = await live_a_life(client, MARK)
    await assert_sound(app)
    others = [await exported(app, tenant_id="north", user_id="bob"), await exported(app, tenant_id="south")]
    [totals] = await app.usage(by=())
    assert len(tables_holding(app, MARK)) >= 12
    server = redis.Redis.from_url(redis_server.url)
    server.xadd(*server.keys(), {"events": MARK})  # As an earlier release would.
    assert MARK in repr([server.xrange(key) for key in server.scan_iter()])

    # Another process erases, and has no worker.
    operator = await make_app(worker=False, **{**arguments, "projectors": [Tally()]})
    receipt = await operator.erase(tenant_id="north", user_id=f"user-{MARK}")

    assert (receipt.conversations, receipt.turns, receipt.attachments, receipt.experiments) == (4, 13, 1, 1)
    assert (receipt.stopped_turns, receipt.kept_turns, receipt.pending) == (3, 0, ())
    assert receipt.files_overwritten == dsn.startswith("sqlite")
    file = picture(MARK).data
    for trace in (MARK, base64.b64encode(file).decode(), hashlib.sha256(file).hexdigest()):
        assert tables_holding(app, trace) == []
        assert files_holding(tmp_path, trace) == []
    assert MARK not in repr([server.xrange(key) for key in server.scan_iter()])
    server.close()
    assert others == [await exported(app, tenant_id="north", user_id="bob"), await exported(app, tenant_id="south")]
    [after] = await app.usage(by=())
    assert after.cost_usd >= totals.cost_usd and after.calls > totals.calls, "the stopped turn is billed too"
    assert {row.user_id for row in await app.usage(tenant_id="north")} == {"", "bob"}
    await eventually(lambda: not parts(app).worker.runners)
    with pytest.raises(NotFoundError):
        await collect(client, running)
    await assert_sound(app)
    await app.rebuild()
    assert await app.usage(by=()) == [after]
    assert tables_holding(app, MARK) == []
    assert [hit.text for hit in await bob.memory.recall("Rex") if hit.id == "pet"] == ["Pet: Rex"]

    await converse(client, f"stream-{MARK}", "afresh", idempotency_key=MARK)
    assert [message.text for message in parrot.requests[-1].messages] == ["afresh"]
    await assert_sound(app)


async def test_erasing_a_tenant_takes_its_shared_memory_and_no_other_tenant(app, ada, tmp_path):
    await converse(ada, "main", MARK)
    await converse(app.as_user("north", MARK), "main", "hello")
    await app.shared_memory("north").remember(f"Our office is in {MARK}")
    await converse(app.as_user("south", "ada"), "main", "hello")
    receipt = await app.erase(tenant_id="north")
    assert (receipt.conversations, receipt.memory_changes) == (2, 1)
    assert tables_holding(app, MARK) == files_holding(tmp_path, MARK) == []
    assert [view.tenant_id for view in await app.conversations()] == ["south"]
    assert [(row.tenant_id, row.calls) for row in await app.usage(by=["tenant"])] == [("north", 2), ("south", 1)]
    before = await exported(app)
    assert (await app.erase(tenant_id="north")).events == 0
    assert await exported(app) == before
    await assert_sound(app)


async def test_a_deleted_conversation_leaves_its_forks_whole_until_they_go_too(app, ada, parrot):
    await converse(ada, "main", "kept-one", attachments=[picture("kept-file")])
    [typo] = await converse(ada, "main", f"typo {MARK}", attachments=[picture(MARK)])
    second, _ = await ada.edit(typo, "kept-two", attachments=[])
    await converse(ada, "main", f"later {MARK}")
    fork = await ada.fork(second)
    [third] = await converse(ada, fork, "kept-three")
    deeper = await ada.fork(third)
    await converse(ada, fork, "only-in-fork")
    requests = [await app.request(turn) for turn in (second, third)]

    receipt = await ada.delete("main")
    assert (receipt.turns, receipt.kept_turns, receipt.attachments) == (2, 2, 1)
    assert tables_holding(app, MARK) == []
    assert await asked(ada, fork) == ["kept-one", "kept-two", "kept-three", "only-in-fork"]
    assert await asked(ada, "main") == []
    assert [await app.request(turn) for turn in (second, third)] == requests
    await assert_sound(app)

    await ada.delete(fork)
    assert tables_holding(app, "only-in-fork") == []
    await converse(ada, deeper, "four")
    assert parrot.last_seen == await asked(ada, deeper) == ["kept-one", "kept-two", "kept-three", "four"]
    assert parrot.requests[-1].messages[0].parts[0].data
    await assert_sound(app)

    assert (await ada.delete(deeper)).turns == 4
    assert tables_holding(app, "kept-") == []
    assert {event["type"] for event in events_in(await exported(app))} == {"tombstone", "usage", "erased"}
    await assert_sound(app)


async def test_a_file_that_another_conversation_has_too_stays(app, ada):
    for stream in ("a", "b"):
        [turn] = await converse(ada, stream, "see", attachments=[picture("cat")])
    assert (await ada.delete("a")).attachments == 0
    assert base64.b64encode(picture("cat").data).decode() in str(await app.request(turn))
    assert (await ada.delete("b")).attachments == 1


async def test_memory_loses_what_only_that_conversation_taught(make_app, parrot):
    app = await make_app(**parrot.arguments, enable_hms=True)
    ada = app.as_user("north", "ada")
    await converse(ada, "a", f"learn city {MARK}", "learn pet Rex", disable_rag=True)
    await converse(ada, "b", "learn pet Rex", disable_rag=True)
    assert await ada.memory.recall(MARK)
    await ada.delete("a")
    assert tables_holding(app, MARK) == []
    assert "Pet: Rex" in [hit.text for hit in await ada.memory.recall("Rex")]
    await assert_sound(app)


async def test_idle_conversations_go_and_active_ones_stay(app, ada):
    for stream in ("idle", "answered", "renamed", "edited"):
        await converse(ada, stream, "step kinases", domain="strategy")
    await converse(app.as_user("south", "bob"), "idle", "hello")
    await until(ada, (await ada.start_chat_stream("stall", "running")).operation_id, "assistant_delta")
    cutoff = datetime.now(UTC)
    await converse(ada, "answered", "again")
    await ada.rename("renamed", "New")
    await ada.strategies.undo("edited")

    assert (await app.erase(idle_since=date(2020, 1, 1))).events == 0
    assert (await app.erase(tenant_id="north", idle_since=cutoff)).conversations == 1
    assert {view.stream_id for view in await ada.conversations()} == {"answered", "renamed", "edited", "running"}
    assert (await app.erase(idle_since=cutoff, vacuum=False)).conversations == 1
    assert await app.conversations(tenant_id="south") == []
    await assert_sound(app)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_a_blank_or_missing_name_never_widens_an_erasure(app, ada):
    await converse(ada, "main", "hello")
    before = await exported(app)
    for scope in (
        {},
        {"user_id": "ada"},
        {"tenant_id": ""},
        {"tenant_id": "north", "user_id": ""},
        {"tenant_id": "north", "stream_id": "main"},
        {"tenant_id": "north", "user_id": "ada", "stream_id": ""},
        {"idle_since": date(2999, 1, 1)},
        {"idle_since": "2020-01-01"},
    ):
        with pytest.raises(InvalidInputError):
            await app.erase(**scope)
    with pytest.raises(InvalidInputError):
        await ada.delete(None)
    with pytest.raises(NotFoundError):
        await app.as_user("south", "ada").delete("main")
    assert await exported(app) == before


async def test_a_stale_process_cannot_write_to_what_was_erased(app, ada, make_app, monkeypatch):
    monkeypatch.setattr(stopping, "_PATIENCE_SECONDS", 0)
    await converse(ada, "main", MARK)
    running, _ = await ada.start_chat_stream(f"stall {MARK}", "stuck")
    await until(ada, running, "assistant_delta")
    turn, editor = (
        parts(app).worker.runners[running].buffer.turn.copy(),
        await parts(app).strategies.read(owner_of(ada), "main"),
    )
    crash(app)
    operator = await make_app(worker=False)
    watcher = asyncio.create_task(collect(operator, running))
    await operator.erase(tenant_id="north", user_id="ada")

    turn.stream(TextDeltaEvent(text=MARK))
    for stale in (turn, editor.strategy):
        with pytest.raises(ConflictError):
            await parts(app).repository.save(stale)
    with pytest.raises(NotFoundError):
        await watcher
    with pytest.raises(NotFoundError):
        await ada.rename("main", MARK)
    assert tables_holding(app, MARK) == []
    await assert_sound(app)


async def test_an_erasure_that_was_cut_off_leaves_a_sound_log_and_a_repeat_finishes(app, ada, monkeypatch):
    [turn] = await converse(ada, "main", MARK)
    for _ in range(12):
        [turn] = await converse(ada, await ada.fork(turn), MARK)
    wipes = iter([Wiper.wipe])
    with monkeypatch.context() as cut_off:
        cut_off.setattr(erase, "_MOST_A_COMMIT", 10)
        cut_off.setattr(Wiper, "wipe", lambda *arguments: next(wipes, die)(*arguments))
        with pytest.raises(StoreUnavailableError):
            await app.erase(tenant_id="north", user_id="ada")
    assert sorted([len(await asked(ada, view.stream_id)) for view in await ada.conversations()]) == [1, 2, 3]
    await assert_sound(app)
    assert (await app.erase(tenant_id="north", user_id="ada")).conversations == 3
    assert tables_holding(app, MARK) == []


async def test_no_commit_takes_more_events_than_the_limit_however_the_sizes_run(app, ada, monkeypatch):
    for stream in "abc":
        await converse(ada, stream, "one", "two", "three")
    for stream in "def":
        await converse(ada, stream, "one")
    monkeypatch.setattr(erase, "_EVENTS_A_COMMIT", 50)
    sizes, wipe = [], Wiper.wipe

    def counting(wiper, *arguments):
        before = wiper.events
        wipe(wiper, *arguments)
        sizes.append(wiper.events - before)

    monkeypatch.setattr(Wiper, "wipe", counting)
    assert (await app.erase(tenant_id="north")).events == sum(sizes) > 100
    assert max(sizes) <= 50
    await assert_sound(app)


def die(*_):
    raise StoreUnavailableError("Gone.")


@pytest.mark.slow
async def test_erasing_while_everyone_talks_harms_no_one_else(make_app, parrot):
    app, operator = await make_app(**parrot.arguments, enable_hms=True), await make_app(worker=False)
    over = asyncio.Event()

    async def talk(user, stream):
        client, said = app.as_user("north", user), []
        while not over.is_set():
            try:
                outcome = await client.ask(text := f"learn k{len(said)} {user}", stream)
                await client.fork(outcome.operation_id)
            except (NotFoundError, ConflictError):
                assert user == MARK
            else:
                assert outcome.status == "completed" or user == MARK
                said.append(text)
        return said

    talking = asyncio.gather(*(talk(user, stream) for user in ("bob", MARK) for stream in "ab"))
    victim = operator.as_user("north", MARK)
    for number in range(6):
        await eventually(lambda: asked(victim, "a"))
        await (victim.delete("a") if number % 2 else operator.erase(tenant_id="north", user_id=MARK))
    over.set()
    said, *_ = await talking
    assert await asked(app.as_user("north", "bob"), "a") == said
    await assert_sound(app)
    await operator.erase(tenant_id="north", user_id=MARK)
    assert tables_holding(app, MARK) == []
    await assert_sound(app)


async def test_a_rebuild_that_is_running_obeys_an_erasure(postgres_dsn, open_app, parrot):
    """On PostgreSQL, where a projector that is held in mid-page does not hold up the log."""
    app, held = await open_app(postgres_dsn, **parrot.arguments, projectors=[Tally()]), Tally()
    await converse(app.as_user("north", "ada"), "main", MARK)
    await converse(app.as_user("north", "bob"), "main", "hello")
    rebuilder = await open_app(postgres_dsn, worker=False, projectors=[held])
    held.proceed.clear()
    rebuilding = asyncio.create_task(rebuilder.rebuild("tally"))
    await eventually(held.entered.is_set)
    erasing = asyncio.create_task(app.erase(tenant_id="north", user_id="ada"))
    await eventually(lambda: tables_holding(app, "internal:erased"))
    held.proceed.set()
    await asyncio.gather(rebuilding, erasing)
    assert await app.query("tally", "SELECT text FROM {seen}") == [("hello",)]
    assert tables_holding(app, MARK) == []


async def test_the_receipt_says_what_could_not_be_cleared(sqlite_dsn, open_app, redis_server, tmp_path):
    app = await open_app(sqlite_dsn, model="mock", redis_url=redis_server.url)
    await converse(app.as_user("north", "ada"), "main", MARK)
    redis_server.stop()
    receipt = await app.erase(tenant_id="north")
    assert not receipt.files_overwritten
    assert ["Redis" in reason for reason in receipt.pending] == [True]


@pytest.mark.slow
async def test_a_reader_that_pins_the_write_ahead_file_is_reported_and_a_repeat_finishes(
    sqlite_dsn, open_app, tmp_path
):
    app = await open_app(sqlite_dsn, model="mock")
    await converse(app.as_user("north", "ada"), "main", MARK)
    with closing(sqlite3.connect(tmp_path / "chat.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM turnlog_events").fetchall()
        receipt = await app.erase(tenant_id="north")
    assert not receipt.files_overwritten and "reading the database" in receipt.pending[0]
    assert (await app.erase(tenant_id="north")).files_overwritten
    assert files_holding(tmp_path, MARK) == []
