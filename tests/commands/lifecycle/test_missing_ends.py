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


@pytest.mark.parametrize(("subject", "tenant_id"), [(None, None), (None, "north"), ("main", None)])
async def test_an_export_names_a_finished_turn_that_has_lost_its_end(app, ada, subject, tenant_id):
    turn, _ = await converse(ada, "main", "one", "two")
    damage(app, turn, "message_end", None)
    with pytest.raises(StoreError, match=f"The last event of {turn} is missing"):
        await app.export(subject, tenant_id=tenant_id, to=io.BytesIO())


@pytest.mark.parametrize("state", [b"\xff[", None], ids=["damaged", "missing"])
@pytest.mark.parametrize("begun_there", [False, True], ids=["new", "imported before"])
async def test_an_import_refuses_a_finished_turn_that_has_lost_its_end(state, begun_there, make_app, open_app, parrot):
    idle, copy = await make_app(worker=False), await open_app(":memory:", worker=False)
    turn, _ = await idle.as_user("north", "ada").start_chat_stream("one", "main")
    if begun_there:
        await copy.import_(io.BytesIO(await exported(idle)))
    before = [item async for item in copy.events()]
    await (await make_app(**parrot.arguments)).as_user("north", "ada").wait(turn)
    whole = await exported(idle)
    damage(idle, turn, "message_end", state)
    with pytest.raises(InvalidExportError, match=f"{turn} is finished here, but"):
        await copy.import_(io.BytesIO(await exported(idle, salvage=True)))
    assert [item async for item in copy.events()] == before
    await copy.import_(io.BytesIO(whole))
    await assert_sound(copy)
