"""A snapshot only saves time, so a damaged one is passed over and named."""

import pytest
from structlog.testing import capture_logs

from tests.support.inside import sql_store
from tests.support.lifecycle import Parrot
from tests.support.turns import assert_sound
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of

DAMAGE = {
    "cut short": "state = substr(state, 1, 40)",
    "no object": "state = '[1]'",
    "another value": "state = replace(state, 'ada', 'eve')",
    "another version": "version = version - 1",
    "past the log": "version = 9000, state = '{' || substr(state, 26)",
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("cls", [Conversation, Strategy])
async def test_it_is_ignored_and_named(make_app, cls, damage):
    parrot = Parrot()
    app = await make_app(**parrot.arguments, domain="strategy")
    await app.as_user("t", "ada").ask("step kinases", "ada's chat")
    store = sql_store(app)
    conversation_id = store.find("conversation", Owner("t", "ada"), "ada's chat")
    key = conversation_id if cls is Conversation else strategy_id_of(conversation_id)
    whole = store.load(cls, key)
    store.save_snapshot(key, whole.version, whole.snapshot(), whole.last_at)
    assert vars(store.load(cls, key)) == vars(whole)
    await assert_sound(app)
    with store.writing() as sql:
        sql.execute(f"UPDATE {{snapshots}} SET {damage}")

    with capture_logs() as logged:
        assert vars(store.load(cls, key)) == vars(whole)
    assert [(line["event"], line["aggregate_id"]) for line in logged] == [("snapshot_ignored", key)]
    [problem] = (await app.verify()).problems
    assert key in problem and "snapshot" in problem

    await app.__aexit__()
    app = await make_app(**parrot.arguments, domain="strategy")
    assert (await app.as_user("t", "ada").ask("Next", "ada's chat")).status == "completed"
    assert parrot.last_seen == ["step kinases", "Next"]
    with sql_store(app).writing() as sql:
        sql.execute("DELETE FROM {snapshots}")
    await assert_sound(app)


async def test_bytes_that_are_not_text_are_damage_too(open_app, sqlite_dsn):
    app = await open_app(sqlite_dsn)
    await app.as_user("t", "u").ask("Hello", "chat")
    key = sql_store(app).find("conversation", Owner("t", "u"), "chat")
    with sql_store(app).writing() as sql:
        sql.execute("INSERT INTO {snapshots} VALUES (?, 2, CAST(x'7bff' AS TEXT))", [key])
    assert (await (await open_app(sqlite_dsn)).as_user("t", "u").ask("Next", "chat")).status == "completed"
    assert ["snapshot is damaged" in problem for problem in (await app.verify()).problems] == [True]
