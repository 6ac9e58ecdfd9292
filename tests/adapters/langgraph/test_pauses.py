import asyncio
import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.adapters.langgraph import pausing
from tests.adapters.langgraph.chat import Chat
from tests.adapters.langgraph.pausing import SHAPES, line, report, step
from tests.adapters.langgraph.test_stops import sent_apart
from turnlog import LangGraphAgent, Turnlog

THREAD = {"configurable": {"thread_id": "alone"}}


async def alone(shape):
    """LangGraph by itself, one answer at a time: each run's message, what it did, and its question or last text."""
    done, runs = [], []
    graph, message, given = shape(InMemorySaver(), done), "go", {"messages": [("user", "go")]}
    while True:
        output = await graph.ainvoke(given, THREAD)
        state = await graph.aget_state(THREAD)
        raised = {pause.id for pause in output.get("__interrupt__", ())}
        asked = next((pause for pause in state.interrupts if pause.id in raised), None)
        text = asked.value if asked else "" if state.next else output["messages"][-1].text
        runs.append((message, sorted(done), text))
        done.clear()
        if not state.next:
            return runs
        message = f"answer{len(runs)}"
        given = Command(resume={asked.id: message}) if asked else None


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_graph_pauses_and_goes_on_as_in_langgraph_alone(chat_with, saver, shape):
    done = []
    chat, runs = await chat_with(shape(saver, done)), await alone(shape)
    for message, did, text in runs:
        assert (await chat.say(message), sorted(done)) == (text, did)
        [end] = await chat.events("message_end")
        assert end.stop_reason == ("end_turn" if message == runs[-1][0] else "interrupt")
        done.clear()
    assert await chat.say("again") == runs[0][2]
    assert sorted(done) == runs[0][1]


@pytest.mark.parametrize("shape", SHAPES)
async def test_an_edited_or_regenerated_answer_finds_the_graph_as_it_was(chat_with, saver, shape):
    done = []
    chat = await chat_with(shape(saver, done))
    for message, did, text in await alone(shape):
        await chat.say("wrong")
        done.clear()
        assert (await chat.edit(message), sorted(done)) == (text, did)
        done.clear()
        assert (await chat.regenerate(), sorted(done)) == (text, did)
    assert "wrong" not in await chat.say(*(message for message, _, _ in await alone(shape)))
    assert chat.last.status == "completed"


@pytest.mark.parametrize("shape", SHAPES)
async def test_an_edit_goes_back_past_later_answers(chat_with, saver, shape):
    done = []
    chat, (_, second, *rest) = await chat_with(shape(saver, done)), await alone(shape)
    await chat.say("go", "wrong")
    first_answer = chat.last
    await chat.say(*["wrong"] * (len(rest) + 1))
    chat.last = first_answer
    for number, (message, did, text) in enumerate([second, *rest]):
        done.clear()
        assert (await (chat.say if number else chat.edit)(message), sorted(done)) == (text, did)


async def test_a_pause_outlives_a_restart(dsn, saver):
    done = []
    for message, did, text in await alone(pausing.nested):
        async with Turnlog(dsn, agent=LangGraphAgent(pausing.nested(saver, done))) as app:
            await (chat := Chat(app)).say("wrong")
            done.clear()
            assert (await chat.edit(message), sorted(done)) == (text, did)


async def test_a_fork_asks_again_and_leaves_its_parents_question_open(chat_with, saver):
    chat = await chat_with(pausing.one(saver, []))
    await chat.say("go")
    fork = await chat.client.fork(chat.last.operation_id)
    assert [(await chat.client.ask(text, fork)).text for text in ("no", "no")] == ["Sure?", "look pay=no"]
    assert await chat.say("yes") == "look pay=yes"


async def test_only_the_question_that_is_asked_is_announced(chat_with, saver):
    chat = await chat_with(pausing.parallel(saver, []))
    await chat.say("go")
    assert [(event.name, event.payload["value"]) for event in await chat.events("extension")] == [("interrupt", "a?")]


async def test_a_pause_does_not_depend_on_the_stored_answer(chat_with, saver):
    chat = await chat_with(pausing.three_in_a_node(saver, []), on_output=lambda ctx, text: text.upper())
    assert await chat.say("go", "a", "b", "c") == "FORM=A=B=C LOOK"


async def test_a_resumed_graph_does_not_repeat_its_last_answer(chat_with, saver):
    options = {"interrupt_after": ["report"]}
    chat = await chat_with(line(saver, options=options, look=step([], "look"), report=report, pay=step([], "pay")))
    assert [await chat.say("go"), await chat.say("on")] == ["look", ""]


async def test_the_host_may_change_the_state_at_a_breakpoint(chat_with, saver):
    graph, threads = pausing.after(saver, []), []
    chat = await chat_with(graph, input=lambda ctx, messages: threads.append(ctx.conversation_id) or {"facts": []})
    await chat.say("go")
    await graph.aupdate_state({"configurable": {"thread_id": threads[0]}}, {"facts": ["checked"]})
    assert await chat.say("on", "on") == "checked look pay"


async def test_parallel_tools_that_ask_are_answered_one_by_one(chat_with, saver):
    done = []

    @tool("double")
    def refund(number: int) -> str:
        """Asks first."""
        done.append(f"refund={interrupt('Refund?')}")
        return done[-1]

    @tool("nap")
    def delete() -> str:
        """Asks first."""
        done.append(f"delete={interrupt('Delete the account?')}")
        return done[-1]

    chat = await chat_with(sent_apart(saver, [refund, delete]))
    assert [await chat.say("go"), await chat.say("yes")] == ["Refund?", "Delete the account?"]
    await chat.client.add_message("s", "aside")
    assert await chat.say("no") == "refund=yes|delete=no"
    assert await chat.say("thanks") == "refund=yes|delete=no"
    assert done == ["refund=yes", "delete=no"]


def as_json(ctx, messages):
    return Command(resume=json.loads(ctx.message)) if ctx.message.startswith("{") else {"messages": messages}


def wants_an_object(saver, done):
    def pay(state):
        if state["messages"][-1].text == "go":
            return {"facts": [f"paid{interrupt('How much?')['amount']}"]}
        return {}

    return line(saver, look=step(done, "look"), pay=pay, report=report)


async def test_input_gives_the_answer(chat_with, saver):
    chat = await chat_with(wants_an_object(saver, []), input=as_json)
    assert await chat.say("go", '{"amount": 5}') == "look paid5"
    assert await chat.edit('{"amount": 6}') == "look paid6"
    assert await chat.say("hello") == "look paid6"


@pytest.mark.parametrize("value", [{}, False, {"a": 1}])
async def test_inputs_answer_goes_to_the_question_that_was_asked(chat_with, saver, value):
    async def given(ctx, messages):
        return {"messages": messages} if ctx.message == "go" else Command(resume=value, update={"facts": ["seen"]})

    done = []
    chat = await chat_with(pausing.parallel(saver, done), input=given)
    assert await chat.say("go", "first") == "b?"
    assert done == ["look", "quiet", f"a={value}"]
    assert "seen" in await chat.say("second", "third")


async def test_input_may_answer_by_id(chat_with, saver):
    graph = pausing.sent(saver, [])

    async def given(ctx, messages):
        state = await graph.aget_state({"configurable": {"thread_id": ctx.conversation_id}})
        return Command(resume={pause.id: "all" for pause in state.interrupts}) if state.next else {"facts": []}

    assert await (await chat_with(graph, input=given)).say("go", "yes") == "a=all b=all c=all"


async def test_an_input_that_gives_state_leaves_the_answer_to_the_message(chat_with, saver):
    chat = await chat_with(pausing.one(saver, []), input=lambda ctx, messages: {"facts": [ctx.message]})
    assert await chat.say("go", "yes") == "go look pay=yes"


async def test_input_may_steer_at_a_breakpoint(chat_with, saver):
    def given(ctx, messages):
        return {"messages": messages} if ctx.message == "go" else Command(update={"facts": [ctx.message]})

    assert await (await chat_with(pausing.after(saver, []), input=given)).say("go", "x", "y") == "look pay x y"


async def test_a_question_stays_open_after_an_answer_that_failed(chat_with, saver):
    done = []
    chat = await chat_with(wants_an_object(saver, done), input=as_json)
    await chat.say("go", '{"sum": 5}')
    assert chat.last.status == "failed"
    assert (await chat.say('{"amount": 5}'), done) == ("look paid5", ["look"])


@pytest.mark.parametrize("second", ["hello", '{"sum": 6}'])
async def test_a_question_whose_answers_keep_failing_is_dropped(chat_with, saver, second):
    chat = await chat_with(wants_an_object(saver, []), input=as_json)
    await chat.say("go", "five")
    assert chat.last.status == "failed"
    assert (await chat.say(second), chat.last.status) == ("look", "completed")
    assert [notice.code for notice in await chat.events("notice")] == ["question_dropped"]


def hangs_once(saver, done, reached):
    async def pay(state):
        answer = interrupt("Sure?")
        if not reached.is_set():
            reached.set()
            await asyncio.Event().wait()
        return {"facts": [f"pay={answer}"]}

    return line(saver, look=step(done, "look"), pay=pay, report=report)


async def test_an_answer_that_was_stopped_is_not_acted_on_later(chat_with, saver):
    chat = await chat_with(hangs_once(saver, [], reached := asyncio.Event()))
    await chat.say("go")
    started = await chat.start("yes")
    await reached.wait()
    await chat.stop(started)
    assert [await chat.say("wait"), await chat.say("no")] == ["Sure?", "look pay=no"]


async def test_an_answer_that_was_stopped_can_be_edited(chat_with, saver):
    chat = await chat_with(hangs_once(saver, done := [], reached := asyncio.Event()))
    await chat.say("go")
    started = await chat.start("yes")
    await reached.wait()
    await chat.stop(started)
    assert (await chat.edit("no"), done) == ("look pay=no", ["look"])


async def test_another_worker_takes_over_a_resume(dsn, chat_with, saver):
    graph = hangs_once(saver, done := [], reached := asyncio.Event())
    async with Turnlog(dsn, agent=LangGraphAgent(graph), drain_seconds=0) as app:
        await (chat := Chat(app)).say("go")
        started = await chat.start("yes")
        await reached.wait()
    assert (await (await chat_with(graph)).ended(started), done) == ("look pay=yes", ["look"])


@pytest.mark.parametrize("shape", [pausing.parallel, pausing.before])
async def test_a_pause_survives_triggers_and_added_messages(chat_with, saver, shape):
    done = []
    chat, runs = await chat_with(shape(saver, done)), await alone(shape)
    for message, did, text in runs[:-1]:
        assert await chat.say(message) == text
        await chat.client.add_message("s", "aside")
        assert (await chat.trigger("The export has finished."), sorted(done)) == (text, did)
        await chat.client.add_message("s", "a person", role="assistant")
        done.clear()
    assert await chat.say(runs[-1][0]) == runs[-1][2]


async def test_what_came_during_a_pause_reaches_the_graph_once_when_it_next_starts(chat_with, saver):
    def node(state):
        if state["messages"][-1].text == "go":
            interrupt("Sure?")
            return {}
        heard = ["note" if "exported" in m.text else m.text for m in state["messages"] if "|" not in m.text]
        return {"messages": [AIMessage("|".join(heard))]}

    chat = await chat_with(line(saver, node=node))
    await chat.say("go")
    await chat.client.add_message("s", "aside")
    await chat.trigger("exported")
    assert await chat.say("yes", "one") == "go|aside|note|one"
    assert await chat.say("two") == "go|aside|note|one|two"
