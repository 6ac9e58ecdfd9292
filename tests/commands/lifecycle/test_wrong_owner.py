"""The index and a first event disagree. Nothing that was not asked for is erased, exported or given to another."""

import hashlib
import io

import pytest
from structlog.testing import capture_logs

from tests.support.damage import change, damage
from tests.support.inside import parts, sql_store
from tests.support.lifecycle import asked, converse, exported, files_holding, tables_holding
from tests.support.turns import assert_sound
from turnlog import NotFoundError, StoreError
from turnlog.commands.erasure.purge import Purger

MARK = "zanzibar"


@pytest.fixture
def bob(app):
    return app.as_user("north", "bob")


def conversation_of(app, turn):
    return sql_store(app).identity(turn).conversation_id


def garble(app, aggregate_id, right, wrong):
    with parts(app).store.admin.reading() as rows:
        [row] = rows.stored(aggregate_id, 1, 1)
    assert right in row.state
    damage(app, aggregate_id, row.topic, row.state.replace(right, wrong))


@pytest.mark.parametrize("way", ["delete", "import"])
async def test_anothers_turn_that_the_index_puts_in_the_conversation_stays(way, app, ada, bob, open_app):
    [own], [other] = await converse(ada, "main", "one"), await converse(bob, "side", MARK)
    copy = await open_app(":memory:")
    await copy.import_(io.BytesIO(await exported(app)))
    await copy.as_user("north", "ada").delete("main")
    change(app, "UPDATE {aggregates} SET conversation_id = ? WHERE aggregate_id = ?", conversation_of(app, own), other)
    with pytest.raises(StoreError, match=f"The index has {other} wrong"):
        await exported(app, "main")
    with capture_logs() as logs:
        await (ada.delete("main") if way == "delete" else app.import_(io.BytesIO(await exported(copy))))
    assert await asked(bob, "side") == [MARK]
    assert [other in repr(entry) for entry in logs if entry["event"] == "erasure_met_damage"] == [True]
    await converse(bob, "side", "more")
    await assert_sound(app)


async def test_anothers_conversation_that_the_index_gives_to_the_user_is_not_found(app, ada, bob):
    await converse(bob, "side", MARK)
    change(app, "UPDATE {aggregates} SET user_id = 'ada' WHERE kind = 'conversation'")
    with pytest.raises(NotFoundError):
        await ada.delete("side")
    await converse(bob, "side", "more")
    assert await asked(bob, "side") == [MARK, "more"]
    await assert_sound(app)


@pytest.mark.parametrize("action", ["DELETE FROM {aggregates}", "UPDATE {aggregates} SET user_id = ''"])
async def test_the_turns_of_a_conversation_that_the_index_lost_are_not_taken_for_leftovers(action, app, ada):
    await converse(ada, "main", "one")
    [turn] = await converse(ada, "other", MARK)
    change(app, f"{action} WHERE aggregate_id = ?", conversation_of(app, turn))
    assert (await ada.delete("main")).turns == 1
    await converse(ada, "other", "more")
    assert await asked(ada, "other") == [MARK, "more"]
    await assert_sound(app)


@pytest.mark.parametrize("erased", ["bob", "eve"])
async def test_a_conversation_whose_first_event_names_another_user_stays_with_its_turns(erased, app, ada, bob):
    [turn] = await converse(ada, "main", MARK)
    await converse(bob, "side", "one")
    garble(app, conversation := conversation_of(app, turn), b'"ada"', b'"bob"')
    await app.erase(tenant_id="north", user_id=erased)
    assert sql_store(app).identity(conversation).user_id == "ada"
    assert (await ada.delete("main")).turns == 1
    await assert_sound(app)


async def test_a_third_users_erasure_does_not_decide_whose_a_memory_is(app, ada, bob):
    await ada.memory.remember(f"I was born in {MARK}")
    await converse(bob, "side", "one")
    with sql_store(app).reading() as sql:
        [(key,)] = sql.rows("SELECT aggregate_id FROM {aggregates} WHERE kind = 'memory' AND user_id = 'ada'")
    garble(app, key, b'"ada"', b'"bob"')
    await app.erase(tenant_id="north", user_id="eve")
    assert sql_store(app).identity(key).user_id == "ada"


async def test_a_garbled_stream_id_does_not_hide_the_conversation_from_its_erasure(app, ada):
    [turn] = await converse(ada, "main", MARK)
    garble(app, conversation_of(app, turn), b'"main"', b'"mbin"')
    await app.erase(tenant_id="north", user_id="ada", stream_id="main")
    assert tables_holding(app, MARK) == []
    await assert_sound(app)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_overwritten_files_do_not_keep_the_digest_of_the_names(app, ada, tmp_path):
    await converse(ada, "main", "one")
    assert (await app.erase(tenant_id="north", user_id="ada", stream_id="main")).files_overwritten
    assert files_holding(tmp_path, hashlib.sha256(b'["north","ada","main"]').hexdigest()) == []


@pytest.mark.parametrize("stream_id", [None, "mbin"])
async def test_anothers_erasure_does_not_rename_a_conversation_after_its_garbled_event(stream_id, app, ada):
    await converse(app.as_user("south", "eve"), "mbin", "hers")
    [turn] = await converse(ada, "main", MARK)
    garble(app, conversation_of(app, turn), b'"main"', b'"mbin"')
    await app.erase(tenant_id="south", user_id="eve", stream_id=stream_id)
    await app.erase(tenant_id="north", user_id="ada", stream_id="main")
    assert not tables_holding(app, MARK)


async def test_a_part_whose_event_names_no_real_conversation_goes_with_the_one_that_the_index_names(make_app, parrot):
    app = await make_app(**parrot.arguments, enable_hms=True)
    ada = app.as_user("north", "ada")
    [turn] = await converse(ada, "main", f"learn pet {MARK}")
    assert await ada.memory.list()
    conversation_id = conversation_of(app, turn)
    with parts(app).store.admin.reading() as rows:
        found = rows.live(rows.belonging_to([conversation_id]))
    [memory] = [key for key, row in found.items() if row.identity.kind == "memory"]
    garble(app, memory, conversation_id.encode(), b"cv_garbled")
    await ada.delete("main")
    assert not tables_holding(app, MARK)


@pytest.mark.parametrize("indexed_as", ["ada", "bob"])
async def test_an_imports_erasure_leaves_a_fork_its_turns(indexed_as, app, ada, bob, open_app):
    [turn], _ = await converse(ada, "main", "one"), await converse(bob, "side", "other")
    copy = await open_app(":memory:")
    await copy.import_(io.BytesIO(await exported(app)))
    await copy.as_user("north", "ada").delete("main")
    await ada.fork(turn, new_stream_id="fork")
    change(app, "UPDATE {aggregates} SET user_id = ? WHERE aggregate_id = ?", indexed_as, conversation_of(app, turn))
    for _ in range(2):
        await app.import_(io.BytesIO(await exported(copy)))
        assert (await asked(ada, "fork"), await asked(ada, "main")) == (["one"], [])
    await assert_sound(app)
    await ada.delete("fork")
    assert not tables_holding(app, "re: one")


async def test_a_cut_off_erasure_finishes_though_the_index_had_to_be_mended_first(app, ada, bob, monkeypatch):
    _, [other] = await converse(ada, "main", MARK), await converse(bob, "side", "other")
    names = {"tenant_id": "north", "user_id": "ada", "stream_id": "main"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Purger, "purge", lambda *_, **__: 1 / 0)
        await app.erase(**names)
    change(app, "DELETE FROM {aggregates} WHERE aggregate_id = ?", other)
    assert (await app.erase(**names)).erasure_ids
    await assert_sound(app)
