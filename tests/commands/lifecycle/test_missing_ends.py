"""A conversation that lacks its first or its last event."""

import io

import pytest

from tests.support.damage import damage
from tests.support.lifecycle import converse, exported
from tests.support.turns import assert_sound
from turnlog import StoreError
from turnlog.domain.errors import InvalidExportError


async def conversation_of(app, operation_id):
    return (await app.replay(operation_id))[0].event.conversation_id


async def test_without_its_first_event_it_runs_no_turn_for_nobody(app, ada, make_app, parrot):
    [turn] = await converse(ada, "main", "one")
    damage(app, await conversation_of(app, turn), "conversation_opened", None)
    restarted = (await make_app(**parrot.arguments)).as_user("north", "ada")
    with pytest.raises(StoreError, match=r"Event 1 of cv_\w+ is missing"):
        await restarted.start_chat_stream("two", "main")
    await restarted.delete("main")
    assert (await restarted.ask("three", "main")).text == "re: three"
    await assert_sound(app)


@pytest.mark.parametrize(("message", "kept"), [("one", ["one"]), ("refuse this", [])])
async def test_an_ended_turn_that_it_still_queues_is_named_and_a_cancel_frees_it(
    message, kept, app, ada, make_app, parrot
):
    [turn] = await converse(ada, "main", message)
    damage(app, await conversation_of(app, turn), "turn_finished", None)
    restarted = (await make_app(**parrot.arguments)).as_user("north", "ada")
    behind, _ = await restarted.start_chat_stream("two", "main")
    [problem] = (await app.verify()).problems
    assert f"turnlog cancel {turn}" in problem
    assert await restarted.cancel_chat_operation(turn) is False
    assert (await restarted.wait(behind)).text == "re: two"
    assert parrot.last_seen == [*kept, "two"]
    await assert_sound(app)


async def test_a_turn_whose_end_is_damaged_is_over(app, ada):
    [turn] = await converse(ada, "main", "one")
    damage(app, turn, "message_end")
    assert await ada.cancel_chat_operation(turn) is False


@pytest.mark.parametrize("state", [b"\xff[", None], ids=["damaged", "missing"])
async def test_an_import_refuses_a_finished_turn_that_has_lost_its_end(state, app, ada, open_app):
    turn, _ = await converse(ada, "main", "one", "two")
    damage(app, turn, "message_end", state)
    copy = await open_app(":memory:")
    with pytest.raises(InvalidExportError, match=f"{turn} is finished here, but"):
        await copy.import_(io.BytesIO(await exported(app, salvage=True)))
    assert not [item async for item in copy.events()]
