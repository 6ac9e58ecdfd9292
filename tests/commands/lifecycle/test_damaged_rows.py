"""What each kind of damage costs. `test_any_damaged_row.py` tries every row."""

import io
from datetime import UTC, datetime

import pytest

from tests.support.damage import change, damage
from tests.support.inside import sql_store
from tests.support.lifecycle import asked, converse, exported, picture, tables_holding
from tests.support.turns import assert_sound, said, until
from turnlog import StoreError

MARK = "zanzibar"
REQUEST = "internal:model_request"


async def requests_of(app, operation_id):
    return [item.event for item in await app.replay(operation_id) if item.event.type == "model_request"]


@pytest.mark.parametrize(
    "state",
    [b"\xff[", b"[1,1,{}]", b"[1,9,{}]", None, b'[1,1,{"attempt":1,"digest":"","base":"nowhere"}]',
     b'[1,1,{"attempt":1,"digest":"","patch":{"messages":{"list":[[0,1,0]]},"x":7}}]'],
    ids=["garbage", "no fields", "newer", "missing", "wrong base", "wrong patch"],
)  # fmt: skip
async def test_after_a_damaged_request_the_next_is_logged_whole(state, app, ada, make_app, parrot):
    _, last = await converse(ada, "main", "one", "two")
    damage(app, last, REQUEST, state)
    restarted = await make_app(**parrot.arguments)
    outcome = await restarted.as_user("north", "ada").ask("three", "main")
    assert (outcome.text, parrot.last_seen) == ("re: three", ["one", "two", "three"])
    assert [request.base for request in await requests_of(app, outcome.operation_id)] == [None]
    assert "re: two" in str(await app.request(outcome.operation_id))
    assert any(last in problem for problem in (await app.verify()).problems)
    await ada.delete("main")
    await assert_sound(app)


@pytest.mark.parametrize("state", [b"\xff[", None], ids=["garbage", "missing"])
async def test_the_process_that_logged_a_damaged_request_logs_the_next_whole_too(state, app, ada):
    _, last = await converse(ada, "main", "one", "two")
    damage(app, last, REQUEST, state)
    [turn] = await converse(ada, "main", "three")
    assert [request.base for request in await requests_of(app, turn)] == [None]
    assert "re: two" in str(await app.request(turn))


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
@pytest.mark.parametrize("purpose", ["summary", "answer"])
async def test_a_summary_is_not_taken_for_an_answer_when_a_request_is_damaged(purpose, app, ada, make_app, parrot):
    for number in range(9):
        [turn] = await converse(ada, "main", f"{number} " + "word " * 100, context_size=1_000)
        if len(requests := await requests_of(app, turn)) > 1:
            break
    assert [request.purpose for request in requests] == ["summary", "answer"]
    fork = await ada.fork(turn)
    await converse(ada, fork, "next")
    right = said(parrot.requests[-1])
    [version] = [item.version for item in await app.replay(turn) if getattr(item.event, "purpose", "") == purpose]
    change(app, "UPDATE {events} SET state = ? WHERE originator_id = ? AND originator_version = ?", b"", turn, version)
    await converse((await make_app(**parrot.arguments)).as_user("north", "ada"), "main", "next")
    assert said(parrot.requests[-1]) == right


async def test_a_damaged_bill_is_dropped_and_named_and_the_rest_stays(app, ada):
    first, _ = await converse(ada, "main", MARK, "two")
    damage(app, first, "usage", f'[1,1,{{"model":"{MARK}'.encode())
    receipt = await app.erase(tenant_id="north")
    assert receipt.pending == () and [first in sentence for sentence in receipt.damage] == [True]
    assert tables_holding(app, MARK) == []
    await app.rebuild("usage")
    assert [(row.calls, row.input_tokens) for row in await app.usage(by=())] == [(1, 10)]
    await converse(ada, "main", "afresh")
    await assert_sound(app)


@pytest.mark.parametrize("part", ["turn", "strategy"])
async def test_a_users_own_delete_finds_a_part_that_the_index_has_lost(part, app, ada):
    await converse(ada, "main", "step kinases", domain="strategy")
    await converse(ada, "main", MARK)
    change(app, "DELETE FROM {aggregates} WHERE kind = ?", part)
    await ada.delete("main")
    assert tables_holding(app, MARK) == tables_holding(app, "kinases") == []
    await converse(ada, "main", "afresh")
    await assert_sound(app)


async def test_a_conversation_that_the_index_lost_goes_with_its_user_though_its_name_is_taken(app, ada, make_app):
    await converse(ada, "main", MARK)
    change(app, "DELETE FROM {aggregates} WHERE kind = 'conversation'")
    await converse((await make_app()).as_user("north", "ada"), "main", MARK)
    for scope in ({"tenant_id": "north", "user_id": "ada"}, {}):
        with pytest.raises(StoreError, match="index"):
            await exported(app, **scope)
    assert (await app.erase(tenant_id="north", user_id="ada")).conversations == 2
    assert tables_holding(app, MARK) == []
    await assert_sound(app)


async def test_read_models_that_were_folded_from_a_wrong_index_keep_nothing(app, ada):
    await converse(ada, MARK, "hello")
    change(app, "UPDATE {aggregates} SET conversation_id = 'garbage' WHERE kind = 'conversation'")
    await app.rebuild()
    await app.erase(tenant_id="north", user_id="ada", vacuum=False)
    assert tables_holding(app, MARK) == tables_holding(app, "unpurged") == []
    await converse(ada, MARK, "afresh")
    await assert_sound(app)


async def test_a_garbled_name_in_a_first_event_does_not_hide_it_from_its_owners_erasure(app, ada):
    await converse(ada, "main", MARK)
    with sql_store(app).reading() as sql:
        [(key, state)] = sql.rows("SELECT originator_id, state FROM {events} WHERE topic = 'user_message'")
    damage(app, key, "user_message", state.replace(b'"ada"', b'"adq"'))
    await app.erase(tenant_id="north", user_id="ada")
    assert tables_holding(app, MARK) == []


async def test_a_large_file_is_found_by_its_first_bytes(app, ada):
    await converse(ada, "main", "see", attachments=[picture(MARK * 200)])
    change(app, "UPDATE {aggregates} SET user_id = 'bob' WHERE kind = 'attachment'")
    assert (await app.erase(tenant_id="north", user_id="bob")).attachments == 0
    assert (await app.erase(tenant_id="north", user_id="ada")).attachments == 1
    await assert_sound(app)


async def test_a_damaged_message_holds_back_only_the_files_that_its_request_names(app, ada):
    await converse(ada, "main", "see", attachments=[picture("cat"), picture("dog")])
    [other] = await converse(ada, "other", "see", attachments=[picture("dog")])
    damage(app, other, "user_message")
    receipt = await ada.delete("main")
    assert (receipt.attachments, receipt.pending) == (1, ())


async def test_an_unfinished_turn_that_is_damaged_is_erased_and_the_others_are_stopped(app, ada):
    waiting = await ada.ask(f"refund {MARK}", "waiting")
    running, _ = await ada.start_chat_stream(f"stall {MARK}", "running")
    await until(ada, running, "assistant_delta")
    damage(app, waiting.operation_id, "user_message")
    assert (await app.erase(tenant_id="north", user_id="ada")).stopped_turns == 2
    assert (await app.usage(by=()))[0].calls == 2 and tables_holding(app, MARK) == []
    await assert_sound(app)


async def test_a_damaged_last_event_is_dated_by_the_next_in_the_log(app, ada):
    for stream_id in ("idle", "active"):
        await converse(ada, stream_id, "hello")
    await ada.rename("idle", "Old")
    await converse(ada, "between", "hello")
    cutoff = datetime.now(UTC)
    await ada.rename("active", "New")
    await asked(ada, "active")
    change(app, "UPDATE {events} SET state = ? WHERE topic = 'conversation_renamed'", b"\xff")
    assert (await app.erase(idle_since=cutoff)).conversations == 2
    assert [view.stream_id for view in await ada.conversations()] == ["active"]


async def test_an_export_with_a_gap_is_refused_and_replaces_no_file(app, ada, open_app, tmp_path):
    [turn] = await converse(ada, "main", "one")
    await converse(app.as_user("north", "bob"), "side", "two")
    await app.export(to=(path := tmp_path / "all.jsonl"))
    good = path.read_bytes()
    damage(app, turn, "assistant_delta", None)
    for subject in (None, "main", turn):
        with pytest.raises(StoreError, match=rf"Event \d+ of {turn} is missing"):
            await app.export(subject, to=path)
    assert path.read_bytes() == good
    await exported(app, tenant_id="north", user_id="bob")
    await ada.delete("main")
    copy = await open_app(":memory:")
    await copy.import_(io.BytesIO(await exported(app)))
    assert await copy.usage() == await app.usage()
    await assert_sound(copy)


async def test_a_conversations_export_does_not_leave_out_a_turn_that_the_index_has_lost(app, ada):
    turn, _ = await converse(ada, "main", "one", "two")
    change(app, "DELETE FROM {aggregates} WHERE aggregate_id = ?", turn)
    with pytest.raises(StoreError, match=f"The index has {turn} wrong"):
        await exported(app, "main")
    assert turn.encode() in await exported(app)


@pytest.mark.parametrize("way", ["erase", "delete"])
async def test_a_turn_with_no_row_in_the_index_and_no_first_event_goes_with_its_conversation(way, app, ada):
    turn, _ = await converse(ada, "main", MARK, "two")
    change(app, "DELETE FROM {aggregates} WHERE aggregate_id = ?", turn)
    damage(app, turn, "user_message")
    receipt = await (app.erase(tenant_id="north", user_id="ada") if way == "erase" else ada.delete("main"))
    assert (receipt.turns, receipt.pending, tables_holding(app, MARK)) == (2, (), [])
    assert turn in receipt.damage[0]
    await converse(ada, "main", "afresh")
    await assert_sound(app)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "cell", ["originator_version = 'x'", "state = CAST(x'ff41' AS TEXT)", "topic = CAST(x'ff41' AS TEXT)"]
)
async def test_a_cell_that_only_sqlite_would_take_is_damage_like_any_other(cell, app, ada):
    turn, _ = await converse(ada, "main", MARK, "two")
    change(app, f"UPDATE {{events}} SET {cell} WHERE originator_id = ? AND originator_version = 3", turn)
    assert any(turn in problem for problem in (await app.verify()).problems)
    with pytest.raises(StoreError, match=turn):
        await exported(app)
    assert MARK.encode() in await exported(app, salvage=True)
    receipt = await app.erase(tenant_id="north", user_id="ada")
    assert (receipt.pending, receipt.files_overwritten, tables_holding(app, MARK)) == ((), True, [])
    await converse(ada, "main", "afresh")
    await assert_sound(app)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_a_row_that_was_restored_by_hand_as_text_is_exported(app, ada):
    await converse(ada, "main", "one")
    sound = await exported(app)
    change(app, "UPDATE {events} SET state = CAST(state AS TEXT) WHERE topic = 'user_message'")
    assert await exported(app) == sound
