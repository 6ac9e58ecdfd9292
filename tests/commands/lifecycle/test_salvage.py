"""Getting all that can be read out of a damaged log."""

import asyncio
import io

import pytest
from structlog.testing import capture_logs

from tests.support.cli import turnlog
from tests.support.damage import change, damage
from tests.support.lifecycle import converse, events_in, exported
from tests.support.turns import assert_sound
from turnlog import InvalidInputError, StoreError

ADA = {"tenant_id": "north", "user_id": "ada"}
GARBAGE = b"\xff["


@pytest.mark.parametrize("state", [GARBAGE, None], ids=["garbage", "missing"])
@pytest.mark.parametrize("topic", ["user_message", "usage"])
async def test_it_has_every_event_but_the_damaged_one_and_names_that(topic, state, app, ada):
    turn, _ = await converse(ada, "main", "one", "two")
    sound = events_in(await exported(app, **ADA))
    damage(app, turn, topic, state)
    with pytest.raises(StoreError, match="--salvage"):
        await exported(app, **ADA)
    with capture_logs() as logs:
        salvaged = events_in(await exported(app, **ADA, salvage=True))
    assert salvaged == [line for line in sound if (line["aggregate"], line["type"]) != (turn, topic)]
    assert [(entry["event"], turn in entry["reason"]) for entry in logs] == [("export_met_damage", True)]
    with pytest.raises(InvalidInputError, match="Salvage its user"):
        await exported(app, "main", salvage=True)


async def test_each_user_gets_their_own_whatever_the_index_says(app, ada):
    [turn] = await converse(ada, "main", "one")
    await converse(app.as_user("north", "bob"), "side", "two")

    async def lines(user_id):
        return sorted((await exported(app, tenant_id="north", user_id=user_id, salvage=True)).splitlines())

    sound = [await lines("ada"), await lines("bob")]
    change(app, "UPDATE {aggregates} SET user_id = 'bob' WHERE aggregate_id = ?", turn)
    assert [await lines("ada"), await lines("bob")] == sound


@pytest.mark.parametrize(
    "row",
    ["topic = 'internal:erased'", "topic = 'usage'", "originator_version = 1", "originator_version = 2"],
    ids=["erased", "usage", "first tombstone", "tombstone"],
)
async def test_damage_to_what_an_erasure_left_is_gone_from_the_copy(row, app, ada, open_app, parrot):
    [turn] = await converse(ada, "main", "one")
    [erasure] = (await ada.delete("main")).erasure_ids
    await converse(ada, "other", "two")
    key = erasure if "erased" in row else turn
    change(app, f"UPDATE {{events}} SET state = ? WHERE originator_id = ? AND {row}", GARBAGE, key)
    copy = await open_app(":memory:", **parrot.arguments)
    await copy.import_(io.BytesIO(await exported(app, salvage=True)))
    await converse(copy.as_user("north", "ada"), "other", "three")
    assert parrot.last_seen == ["two", "three"]
    await assert_sound(copy)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_the_command_writes_the_file_and_says_what_it_lacks(dsn, app, ada, tmp_path):
    [turn] = await converse(ada, "main", "zanzibar")
    damage(app, turn, "usage")
    done = await asyncio.to_thread(turnlog, "export", "--salvage", "--dsn", dsn, cwd=tmp_path)
    assert "zanzibar" in done.ok().out and f"of {turn} ('usage') is damaged" in done.err
