"""A turn that is edited or regenerated takes back what it taught."""

from tests.support.memory import assert_rebuild_agrees, fact
from turnlog.commands.memory.consolidator import Consolidator


async def texts(memory):
    return sorted(entry.text for entry in await memory.list())


async def edit(chat, client, outcome, message, *ops, **options):
    chat.ops = ops
    await client.wait((await client.edit(outcome.operation_id, message, **options)).operation_id)


async def test_an_edit_takes_back_what_its_turn_and_the_later_ones_taught(app, ada, chat):
    await chat.say(ada, "so", fact("city", "Porto"), stream_id="other")
    await chat.say(ada, "so", fact("job", "nurse"), stream_id="main")
    wrong = await chat.say(ada, "so", fact("dog", "Rex"), fact("city", "Porto"), stream_id="main")
    await chat.say(ada, "We drove north to a shelter last spring", fact("job", "pilot"), stream_id="main")
    assert len(await texts(ada.memory)) == 4

    await edit(chat, ada, wrong, "My dog", fact("dog", "Max"))
    assert "Rex" not in chat.requests[-1].messages[-1].text
    for _ in range(2):
        assert await texts(ada.memory) == ["City: Porto", "Dog: Max", "Job: nurse"]
        assert [step.text for step in await ada.memory.history("dog")] == ["Dog: Max"]
        await assert_rebuild_agrees(app)
        await app.rebuild("memory")
    await ada.delete("main")
    assert await texts(ada.memory) == ["City: Porto"]
    await assert_rebuild_agrees(app)


async def test_a_regenerated_answer_takes_back_the_first_one_s_ops(ada, chat):
    first = await chat.say(ada, "so", fact("cat", "Rex"))
    assert await texts(ada.memory) == ["Cat: Rex"]
    chat.ops = [fact("dog", "Rex")]
    await ada.wait((await ada.regenerate(first.operation_id)).operation_id)
    assert await texts(ada.memory) == ["Dog: Rex"]


async def test_an_edit_in_a_fork_leaves_what_the_parent_taught(app, ada, chat):
    told = await chat.say(ada, "so", fact("dog", "Rex"))
    await edit(chat, ada, told, "so", fork=True)
    await edit(chat, ada, told, "so", stream_id=await ada.fork(told.operation_id))
    assert await texts(ada.memory) == ["Dog: Rex"]
    await assert_rebuild_agrees(app)


async def test_a_job_that_was_under_way_does_not_bring_an_edited_turn_back(app, ada, chat, monkeypatch):
    decide, decided = Consolidator._decide, []

    async def decide_then_edit(*arguments):
        events = await decide(*arguments)
        if not decided:
            decided.extend(events)
            await edit(chat, ada, told, "so", disable_rag=True)
        return events

    async def hold(*_):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(Consolidator, "_settle_all", hold)
        patch.setattr(Consolidator, "_decide", decide_then_edit)
        told = await chat.say(ada, "so", fact("dog", "Rex"))
        assert await texts(ada.memory) == []
    assert decided[0].text == "Dog: Rex"
    await assert_rebuild_agrees(app)
