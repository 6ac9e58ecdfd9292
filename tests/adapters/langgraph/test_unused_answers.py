"""A turn that ends before the graph runs leaves the graph's pause as it was."""

import asyncio

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from tests.adapters.langgraph import pausing
from tests.adapters.langgraph.test_agent import said
from tests.adapters.langgraph.test_pauses import alone, as_json, hangs_once, wants_an_object
from turnlog import LangGraphAgent


class Stall:
    """A callback that hangs once after `arm`."""

    def __init__(self):
        self.reached = None

    def arm(self):
        self.reached = asyncio.Event()
        return self.reached

    async def hook(self, ctx):
        if self.reached and not self.reached.is_set():
            self.reached.set()
            await asyncio.Event().wait()

    async def input(self, ctx, messages):
        await self.hook(ctx)
        return {"messages": messages}

    async def stop(self, chat, starting):
        reached = self.arm()
        started = await starting
        await reached.wait()
        await chat.stop(started)


@pytest.mark.parametrize("shape", [pausing.one, pausing.nested, pausing.before])
@pytest.mark.parametrize("where", ["hook", "input"])
async def test_a_pause_survives_turns_that_are_stopped_before_the_graph(chat_with, saver, shape, where):
    done, stall = [], Stall()
    callback = {"before_model_call": stall.hook} if where == "hook" else {"input": stall.input}
    chat, (first, *rest) = await chat_with(shape(saver, done), **callback), await alone(shape)
    await chat.say(first[0])
    for message, did, text in rest:
        done.clear()
        await stall.stop(chat, chat.start("typo"))
        await stall.stop(chat, chat.start("typo"))
        assert (await chat.say(message), sorted(done)) == (text, did)


async def test_a_correction_that_interrupts_a_typo_answers_the_question(chat_with, saver):
    stall = Stall()
    chat = await chat_with(pausing.one(saver, done := []), before_model_call=stall.hook)
    await chat.say("go")
    reached = stall.arm()
    await chat.start("yse")
    await reached.wait()
    outcome = await chat.client.ask("yes", "s", on_busy="interrupt")
    assert (outcome.text, done) == ("look pay=yes", ["look", "pay=yes"])


async def test_a_stop_while_the_resume_is_being_recorded_keeps_the_pause(chat_with, saver):
    stall, put = Stall(), saver.aput

    async def slow_put(*arguments):
        saved = await put(*arguments)
        await stall.hook(None)
        return saved

    saver.aput = slow_put
    chat = await chat_with(pausing.one(saver, done := []))
    await chat.say("go")
    await stall.stop(chat, chat.start("yse"))
    assert (await chat.say("yes"), done) == ("look pay=yes", ["look", "pay=yes"])


async def test_a_stopped_retry_of_an_answer_that_failed_keeps_the_pause(chat_with, saver):
    stall = Stall()
    chat = await chat_with(wants_an_object(saver, done := []), input=as_json, before_model_call=stall.hook)
    await chat.say("go", "five")
    await stall.stop(chat, chat.start("five"))
    assert (await chat.say('{"amount": 5}'), done) == ("look paid5", ["look"])


async def test_the_graph_later_gets_a_stopped_triggers_note_but_no_stopped_answer(chat_with, saver):
    def node(state):
        if state["messages"][-1].text == "go":
            interrupt("Sure?")
            return {}
        return {
            "messages": [AIMessage("|".join("note" if "exported" in m.text else m.text for m in state["messages"]))]
        }

    stall = Stall()
    chat = await chat_with(pausing.line(saver, node=node), before_model_call=stall.hook)
    await chat.say("go")
    await stall.stop(chat, chat.client.trigger("s", "exported"))
    await stall.stop(chat, chat.start("yse"))
    assert await chat.say("yes", "one") == "go|note|one"


async def test_an_answer_whose_worker_died_in_the_graph_ends_the_pause(saver):
    agent = LangGraphAgent(hangs_once(saver, [], reached := asyncio.Event()))
    await said(agent, "go")
    unfinished = asyncio.create_task(said(agent, "go", "yes"))
    await reached.wait()
    try:
        assert await said(agent, "go", "yes", "hello") == "Sure?"
    finally:
        unfinished.cancel()
        await asyncio.wait([unfinished])
