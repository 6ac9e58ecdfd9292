import pytest

from tests.support.inside import sql_store
from tests.support.lifecycle import asked, converse, events_in, exported, picture
from tests.support.turns import assert_sound, until
from turnlog import ConflictError, ConversationBusyError, InvalidInputError, NotFoundError


async def searches(client, stream_id):
    return sorted(step["searchName"] for step in (await client.strategies.get(stream_id)).graph["steps"])


async def test_a_fork_shares_the_history_up_to_its_turn_and_then_goes_its_own_way(app, ada, parrot):
    _, second, _ = await converse(ada, "main", "one", "look two", "three")
    before = len(events_in(await exported(app)))
    fork = await ada.fork(second)
    [opened] = events_in(await exported(app))[before:]
    assert "look two" not in str(opened)
    assert (await ada.conversation(fork)).forked_from == second

    [own] = await converse(ada, fork, "four")
    assert parrot.last_seen == await asked(ada, fork) == ["one", "look two", "four"]
    assert "found two" in str(await app.request(own))
    await converse(ada, "main", "five")
    assert parrot.last_seen == await asked(ada, "main") == ["one", "look two", "three", "five"]

    assert await ada.fork(own, new_stream_id="deeper") == "deeper"
    await converse(ada, "deeper", "six")
    assert parrot.last_seen == await asked(ada, "deeper") == ["one", "look two", "four", "six"]
    await assert_sound(app)


async def test_what_cannot_be_forked_is_refused_and_leaves_nothing(app, ada):
    [done] = await converse(ada, "main", "one")
    running, _ = await ada.start_chat_stream("stall", "main")
    with pytest.raises(ConflictError, match="is not over"):
        await ada.fork(running)
    with pytest.raises(ConflictError, match="already a conversation 'main'"):
        await ada.fork(done, new_stream_id="main")
    with pytest.raises(InvalidInputError, match="new_stream_id is empty"):
        await ada.fork(done, new_stream_id="")
    other = app.as_user("south", "ada")
    for call in (other.fork(done), other.regenerate(done), other.edit(done, "x", fork=True), ada.fork("op_none")):
        with pytest.raises(NotFoundError):
            await call
    with pytest.raises(InvalidInputError, match="blank"):
        await ada.edit(done, " ", fork=True)
    assert len(await app.conversations()) == 1
    assert await asked(ada, await ada.fork(done)) == ["one"]


async def test_a_fork_has_the_context_as_it_then_was(app, ada, parrot):
    long = [f"{number} " + "word " * 300 for number in range(8)]
    turns = await converse(ada, "main", *long, context_size=3_000)
    summarised = parrot.last_seen
    assert "Earlier" in summarised[0]

    await converse(ada, await ada.fork(turns[1]), "early")
    assert parrot.last_seen == [*long[:2], "early"]
    late = await ada.fork(turns[-1])
    await ada.delete("main")
    await converse(ada, late, "late")
    assert parrot.last_seen == [*summarised, "late"]
    assert await asked(ada, late) == [*long, "late"]

    with pytest.raises(ConflictError, match="summary"):
        await ada.regenerate(turns[0], stream_id=late)
    await converse(ada, await ada.fork(turns[1]), "from a kept turn")
    assert parrot.last_seen == [*long[:2], "from a kept turn"]
    await converse(ada, await ada.fork(turns[-1]), "from the last")
    assert parrot.last_seen == [*summarised, "from the last"]
    await assert_sound(app)


async def test_a_fork_starts_from_a_snapshot_where_there_is_an_early_one(app, ada, parrot):
    turns = await converse(ada, "main", *map(str, range(36)))
    assert sql_store(app).load_snapshot((await ada.conversation("main")).conversation_id)
    for place in (2, 34):
        await converse(ada, await ada.fork(turns[place]), "x")
        assert parrot.last_seen == [*map(str, range(place + 1)), "x"]


async def test_the_strategy_comes_along_as_it_then_was(app, ada):
    first, second, _ = await converse(ada, "main", "step kinases", "step membrane", "step secreted", domain="strategy")
    fork = await ada.fork(second)
    assert await searches(ada, fork) == ["kinases", "membrane"]

    edited = await ada.edit(second, "step proteases", fork=True)
    await ada.wait(edited.operation_id)
    assert await searches(ada, edited.stream_id) == ["kinases", "proteases"]
    assert await searches(ada, "main") == ["kinases", "membrane", "secreted"]

    await ada.wait((await ada.regenerate(second)).operation_id)
    assert await searches(ada, "main") == ["kinases", "membrane"]
    await ada.wait((await ada.edit(first, "step essential", stream_id=fork)).operation_id)
    assert await searches(ada, fork) == ["essential"]
    await assert_sound(app)


async def test_an_edit_replaces_its_turn_and_all_after_it(app, ada, parrot):
    _, second, _ = await converse(ada, "main", "one", "two", "refuse three")
    running, _ = await ada.start_chat_stream("stall", "main")
    await until(ada, running, "assistant_delta")
    with pytest.raises(ConversationBusyError):
        await ada.edit(second, "2", on_busy="reject")
    assert await asked(ada, "main") == ["one", "two", "refuse three", "stall"]

    started = await ada.edit(second, "2", idempotency_key="k")
    assert (await ada.wait(started.operation_id)).text == "re: 2"
    assert (await ada.wait(running)).status == "cancelled"
    assert await ada.edit(second, "2", idempotency_key="k") == started
    assert parrot.last_seen == await asked(ada, "main") == ["one", "2"]
    with pytest.raises(NotFoundError, match="not among the messages"):
        await ada.regenerate(second)
    assert await asked(ada, await ada.fork(second)) == ["one", "two"]
    await assert_sound(app)


async def test_a_failed_turn_can_be_asked_again(app, ada, parrot):
    _, failed, _ = await converse(ada, "main", "one", "refuse", "three")
    await ada.wait((await ada.edit(failed, "two")).operation_id)
    assert parrot.last_seen == await asked(ada, "main") == ["one", "two"]


async def test_regenerating_keeps_the_arguments_that_are_not_given_anew(app, ada, parrot):
    arguments = {"attachments": [picture("cat")], "metadata": {"a": 1}, "temperature": 0.5, "seed": 1}
    [first] = await converse(ada, "main", "one", **arguments)
    again = await ada.regenerate(first, seed=2, fork=True, idempotency_key="k")
    assert await ada.regenerate(first, fork=True, idempotency_key="k") == again
    old, new = [await until(ada, turn, "user_message") for turn in (first, again.operation_id)]
    assert (new.text, new.metadata, new.options.temperature, new.options.seed) == ("one", {"a": 1}, 0.5, 2)
    assert new.attachments == old.attachments
    await ada.wait(again.operation_id)
    assert len(parrot.requests[-1].messages) == 1
    assert len(await ada.conversations()) == 2
    assert (
        await until(ada, (await ada.edit(first, "bare", attachments=[])).operation_id, "user_message")
    ).attachments == ()
