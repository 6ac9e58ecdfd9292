from tests.support.memory import assert_rebuild_agrees, fact, logged
from turnlog.commands.memory.consolidator import Consolidator


async def texts(memory):
    return sorted(entry.text for entry in await memory.list())


async def test_erasing_a_conversation_erases_what_was_learned_only_from_it(app, ada, chat):
    quiet = {"disable_rag": True}
    await chat.say(ada, "so", fact("city", "Porto"), fact("job", "nurse"), stream_id="kept")
    gone = (fact("dog", "Rex"), fact("city", "Porto", street="Almada"), fact("job", "pilot"))
    await chat.say(ada, "We drove north to a shelter last spring", *gone, stream_id="gone", **quiet)
    await ada.memory.remember("Likes tea")
    assert len(await texts(ada.memory)) == 5
    await app.erase(tenant_id="north", user_id="ada", stream_id="gone")
    for _ in range(2):
        assert await texts(ada.memory) == ["City: Porto", "Job: nurse", "Likes tea"]
        assert [step.stream_id for step in await ada.memory.history("city")] == ["kept"]
        assert await ada.memory.recall("Rex shelter Almada pilot") == []
        await assert_rebuild_agrees(app)
        await app.rebuild("memory")
    assert sorted(event.text for event in logged(app, "graph_node_created")) == [
        "City: Porto",
        "Job: nurse",
        "Likes tea",
    ]


async def test_a_job_that_was_under_way_does_not_bring_an_erased_turn_back(app, ada, chat, monkeypatch):
    decide, decided = Consolidator._decide, []

    async def decide_then_erase(*arguments):
        decided.extend(await decide(*arguments))
        await app.erase(tenant_id="north", user_id="ada", stream_id="gone")
        return decided

    async def hold(*_):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(Consolidator, "_settle_all", hold)
        patch.setattr(Consolidator, "_decide", decide_then_erase)
        await chat.say(ada, "so", fact("dog", "Rex"), stream_id="gone")
        assert await texts(ada.memory) == []
    assert decided[0].text == "Dog: Rex"
    assert logged(app, "graph_node_created") == []
    await assert_rebuild_agrees(app)


async def test_a_user_takes_their_own_entries_and_a_tenant_the_shared_ones(app, ada):
    bob = app.as_user("north", "bob").memory
    for memory, text in ((ada.memory, "ada's"), (bob, "bob's"), (app.shared_memory("north"), "ours")):
        await memory.remember(text)
    await app.erase(tenant_id="north", user_id="ada")
    assert (await texts(ada.memory), await texts(bob)) == (["ours"], ["bob's", "ours"])
    await app.erase(tenant_id="north")
    assert await texts(bob) == []
    await assert_rebuild_agrees(app)
