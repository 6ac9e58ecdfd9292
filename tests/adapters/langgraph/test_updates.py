"""The host calls `update_state` while a question is open."""

import pytest
from langchain_core.tools import tool
from langgraph.graph import END
from langgraph.types import Command, interrupt

from tests.adapters.langgraph import pausing
from tests.adapters.langgraph.graphs import react
from tests.adapters.langgraph.pausing import line, report, step
from tests.adapters.langgraph.test_pauses import alone, as_json, wants_an_object
from tests.adapters.langgraph.test_stops import script


@pytest.fixture
def hosted(chat_with):
    """A chat whose `update` is the host's `update_state`."""

    async def start(graph, **arguments):
        thread = {}
        chat = await chat_with(
            graph, before_model_call=lambda ctx: thread.update(thread_id=ctx.conversation_id), **arguments
        )

        async def update(values=(("facts", ["checked"]),), as_node=None):
            await graph.aupdate_state({"configurable": thread}, values and dict(values), as_node)

        chat.update = update
        return chat

    return start


async def notices(chat):
    return [notice.code for notice in await chat.events("notice")]


@pytest.mark.parametrize(
    "shape", [pausing.one, pausing.three_in_a_node, pausing.parallel, pausing.deltas, pausing.sent, pausing.before]
)
@pytest.mark.parametrize("triggered", [False, True])
async def test_each_answer_reaches_its_question_and_nothing_is_done_twice(hosted, saver, shape, triggered):
    done = []
    chat, (first, *rest) = await hosted(shape(saver, done)), await alone(shape)
    asked = await chat.say(first[0])
    for message, did, text in rest:
        done.clear()
        await chat.update()
        if triggered:
            assert await chat.trigger("exported") == asked
            await chat.update()
        asked = await chat.say(message)
        words = [word for word in asked.split() if word != "checked"]
        assert (words, sorted(done), await notices(chat)) == (text.split(), did, [])
    assert "checked" in asked


async def test_later_answers_need_no_further_update(hosted, saver):
    chat = await hosted(pausing.parallel(saver, []))
    await chat.say("go", "1")
    await chat.update()
    assert await chat.say("wrong") == "c?"
    assert await chat.edit("2") == "c?"
    assert await chat.say("3") == "a=1 b=2 c=3 checked look quiet"


async def test_input_gives_the_answer_and_may_fail_once(hosted, saver):
    chat = await hosted(wants_an_object(saver, done := []), input=as_json)
    await chat.say("go")
    await chat.update()
    await chat.say("five")
    assert (await chat.say('{"amount": 5}'), done) == ("checked look paid5", ["look"])


async def test_input_may_answer_by_id(hosted, saver):
    graph = pausing.sent(saver, [])

    async def given(ctx, messages):
        state = await graph.aget_state({"configurable": {"thread_id": ctx.conversation_id}})
        answers = {pause.id: "all" for pause in state.interrupts}
        return Command(resume=answers, update={"facts": ["seen"]}) if state.next else {"facts": []}

    chat = await hosted(graph, input=given)
    await chat.say("go")
    await chat.update()
    assert await chat.say("yes") == "a=all b=all c=all checked seen"


async def test_a_tool_that_asked_gets_the_answer(hosted, saver):
    @tool
    def nap() -> str:
        """Asks first."""
        return f"nap={interrupt('Sure?')}"

    chat = await hosted(react(script, [nap], checkpointer=saver))
    await chat.say("nap")
    await chat.update({"messages": []})
    assert await chat.say("yes") == "nap=yes"
    assert len(await chat.events("tool_call_start")) == len(await chat.events("tool_call_end"))


async def test_a_question_that_the_update_changed_is_asked_anew(hosted, saver):
    def pay(state):
        return {"facts": ["pay=" + interrupt(f"Pay for {len(state['facts'])}?")]}

    chat = await hosted(line(saver, look=step([], "look"), pay=pay, report=report))
    assert await chat.say("go") == "Pay for 1?"
    await chat.update()
    assert (await chat.say("yes"), await notices(chat)) == ("Pay for 2?", ["question_dropped"])
    assert await chat.say("no") == "checked look pay=no"


async def test_an_answer_does_not_go_to_the_next_node_if_the_host_has_answered(hosted, saver):
    chat = await hosted(line(saver, pay=step([], "pay", "Sure?"), wipe=step([], "wipe", "Sure?"), report=report))
    await chat.say("go")
    await chat.update(as_node="pay")
    assert [await chat.say("yes"), await chat.say("no")] == ["Sure?", "checked wipe=no"]


async def test_the_host_may_end_the_pause(hosted, saver):
    chat = await hosted(pausing.one(saver, done := []))
    await chat.say("go")
    await chat.update(None, END)
    assert (await chat.say("yes"), done) == ("Sure?", ["look", "look"])


def asks_twice(saver, memory=None, *, in_one_node=False):
    nodes = {"a": step([], "a", "Sure?", "Sure?")} if in_one_node else {n: step([], n, "Sure?") for n in "ab"}
    return line(saver, look=step([], "look"), inner=line(memory, **nodes), report=report)


async def test_a_subgraphs_first_question_gets_its_answer(hosted, saver):
    chat = await hosted(asks_twice(saver))
    await chat.say("go")
    await chat.update()
    assert await chat.say("1", "2") == "a=1 b=2 checked look"


@pytest.mark.parametrize(("in_one_node", "facts"), [(False, "a=2 b=3"), (True, "a=2=3")])
async def test_a_subgraph_that_starts_again_does_not_take_a_later_questions_answer(hosted, saver, in_one_node, facts):
    chat = await hosted(asks_twice(saver, in_one_node=in_one_node))
    await chat.say("go", "1")
    await chat.update()
    assert (await chat.say("meant for the second"), await notices(chat)) == ("Sure?", ["question_dropped"])
    assert await chat.say("2", "3") == f"{facts} checked look"


async def test_a_subgraph_with_a_memory_goes_on(hosted, saver):
    chat = await hosted(asks_twice(saver, True))
    await chat.say("go", "1")
    await chat.update()
    assert await chat.say("2") == "a=1 b=2 checked look"
