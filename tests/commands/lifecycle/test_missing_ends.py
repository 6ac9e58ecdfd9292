"""A conversation that lacks its first or its last event."""

import pytest

from tests.support.damage import damage
from tests.support.lifecycle import converse
from tests.support.turns import assert_sound
from turnlog import StoreError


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


async def test_an_ended_turn_that_it_still_queues_is_named_and_a_cancel_frees_it(app, ada, make_app, parrot):
    [turn] = await converse(ada, "main", "one")
    damage(app, await conversation_of(app, turn), "turn_finished", None)
    restarted = (await make_app(**parrot.arguments)).as_user("north", "ada")
    behind, _ = await restarted.start_chat_stream("two", "main")
    [problem] = (await app.verify()).problems
    assert f"turnlog cancel {turn}" in problem
    assert await restarted.cancel_chat_operation(turn) is False
    assert (await restarted.wait(behind)).text == "re: two"
    assert parrot.last_seen == ["one", "two"]
    await assert_sound(app)
