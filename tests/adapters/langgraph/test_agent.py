import asyncio
import json
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

from tests.adapters.langgraph.graphs import Model, calls, parallel_script, react, usage
from tests.support.guards import CARD, GUARDS, leaks
from tests.support.lifecycle import exported
from turnlog import Attachment, Turnlog
from turnlog.adapters.langgraph import LangGraphAgent
from turnlog.commands.agent.context import TurnContext
from turnlog.domain.content import text_message
from turnlog.domain.errors import ConfigurationError


def echo(messages):
    yield "|".join(message.text for message in messages[1:] if message.type != "ai")


def chain(state=MessagesState, checkpointer=None, **nodes):
    graph = StateGraph(state).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile(checkpointer=checkpointer)


def speaking(text, **config):
    async def node(state):
        return {"messages": [await Model(script=lambda _: [text, usage()]).ainvoke(state["messages"], config)]}

    return node


async def said(agent, *texts):
    """The answer to the last of a conversation's user messages, with no store."""

    async def history():
        return [text_message("user", text) for text in texts]

    context = TurnContext(conversation_id="c", message=texts[-1], history=history)
    return "".join([event.text async for event in agent.run(context) if event.type == "assistant_delta"])


async def test_a_graphs_turn_is_logged_and_billed_without_its_state(dsn):
    async with Turnlog(dsn, agent=LangGraphAgent(react(parallel_script))) as app:
        client = app.as_user(tenant_id="t", user_id="u")
        outcome = await client.ask("Double 2 and 3")
        events = [item.event for item in await app.replay(outcome.operation_id)]

    assert (outcome.status, outcome.text) == ("completed", "Let me see.\n\nIt is 4 and 6.")
    assert sorted((e.tool_call_id, e.outcome) for e in events if e.type == "tool_call_end") == [
        ("a", "ok"),
        ("b", "error"),
        ("c", "ok"),
    ]
    assert [(u.model, u.input_tokens) for u in outcome.usage] == [("openai/gpt-4o", 1000)] * 2
    assert outcome.cost_usd > 0
    assert [event for event in events if event.type == "extension"] == []
    assert "SECRET PROMPT" not in repr(events)


@pytest.mark.parametrize("checkpointer", [lambda: None, InMemorySaver], ids=["log", "checkpointer"])
async def test_a_graph_sees_each_message_of_its_own_conversation_once(dsn, checkpointer):
    agent = LangGraphAgent(react(echo, checkpointer=checkpointer()))
    async with Turnlog(dsn, agent=agent, system_prompt="Be brief.") as app:
        north, south = (app.as_user(tenant_id=name, user_id="u") for name in ("north", "south"))
        await north.ask("one", stream_id="main")
        assert (await south.ask("other", stream_id="main")).text == "Be brief.|other"
        assert (await north.ask("two", stream_id="main")).text == "Be brief.|one|two"


async def test_a_cancel_stops_the_graph_and_the_next_message_succeeds(dsn):
    running, stopped = asyncio.Event(), asyncio.Event()

    @tool
    async def nap() -> str:
        """Never ends."""
        running.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    def script(messages):
        if messages[-1].text == "sleep":
            yield from calls(("n", "nap", {}))
        else:
            yield " ".join(message.type for message in messages)

    async with Turnlog(dsn, agent=LangGraphAgent(react(script, [nap], checkpointer=InMemorySaver()))) as app:
        client = app.as_user(tenant_id="t", user_id="u")
        operation_id, stream_id = await client.start_chat_stream("sleep")
        events = []
        async for item in client.subscribe(operation_id):
            events.append(item.event)
            if item.event.type == "tool_call_start":
                await running.wait()
                await client.cancel_chat_operation(operation_id)
        await stopped.wait()
        assert [event.outcome for event in events if event.type == "tool_call_end"] == ["unknown"]
        assert events[-1].status == "cancelled"
        assert (await client.ask("again", stream_id=stream_id)).text == "system human ai tool human"


async def test_a_retry_takes_back_only_the_failed_calls_text(dsn):
    tries = []

    def flaky(messages):
        tries.append(1)
        yield "Wrong" if len(tries) == 1 else "Right."
        if len(tries) == 1:
            raise ConnectionError

    async def second(state):
        return {"messages": [await Model(script=flaky).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node("first", speaking("First.")).add_edge(START, "first")
    graph.add_node(second, retry_policy=RetryPolicy(initial_interval=0, jitter=False)).add_edge("first", "second")
    async with Turnlog(dsn, agent=LangGraphAgent(graph.compile())) as app:
        assert (await app.as_user(tenant_id="t", user_id="u").ask("go")).text == "First.\n\nRight."


async def test_an_attachment_reaches_the_graph(dsn):
    graph = chain(only=lambda state: {"messages": [AIMessage(json.dumps(state["messages"][-1].content))]})
    async with Turnlog(dsn, agent=LangGraphAgent(graph)) as app:
        outcome = await app.as_user(tenant_id="t", user_id="u").ask("See", attachments=[Attachment(b"GIF89a")])
    assert json.loads(outcome.text) == [
        {"type": "image", "base64": "R0lGODlh", "mime_type": "image/gif"},
        {"type": "text", "text": "See"},
    ]


async def test_a_checkpointed_thread_follows_an_edit():
    agent = LangGraphAgent(react(echo, checkpointer=InMemorySaver()))
    for history in (["a"], ["a", "b"], ["a", "c"], ["a", "c", "d"], ["z"], ["z", "y"]):
        assert await said(agent, *history) == "|".join(history)


async def test_an_interrupt_asks_and_the_next_message_answers():
    def confirm(state):
        return {"messages": [AIMessage(f"You said {interrupt('Sure?')}.")]}

    agent = LangGraphAgent(chain(checkpointer=InMemorySaver(), confirm=confirm))
    assert await said(agent, "pay") == "Sure?"
    assert await said(agent, "pay", "yes") == "You said yes."
    assert await said(agent, "pay", "yes", "more") == "Sure?"


async def test_only_the_chosen_models_speak():
    graph = chain(route=speaking("billing"), note=speaking("noted", tags=["nostream"]), reply=speaking("Hello."))
    assert await said(LangGraphAgent(graph), "hi") == "billing\n\nHello."
    assert await said(LangGraphAgent(graph, nodes=["reply"]), "hi") == "Hello."


async def test_a_model_inside_a_tool_does_not_speak():
    @tool
    async def consult() -> str:
        """Asks another model."""
        return (await Model(script=lambda _: ["inner"]).ainvoke("?")).text

    def script(messages):
        yield from (f"It said {messages[-1].text}.",) if messages[-1].type == "tool" else calls(("c", "consult", {}))

    assert await said(LangGraphAgent(react(script, [consult])), "hi") == "It said inner."


async def test_a_graph_with_a_state_of_its_own_gets_its_input_and_the_context():
    class State(TypedDict):
        question: str

    async def reply(state, config: RunnableConfig):
        where = config["configurable"]
        await Model(
            script=lambda _: [f"{state['question']} {where['turnlog'].conversation_id} {where['tone']}"]
        ).ainvoke("?")

    agent = LangGraphAgent(
        chain(State, reply=reply),
        input=lambda ctx, messages: {"question": ctx.message},
        config={"configurable": {"tone": "dry"}},
    )
    assert await said(agent, "why") == "why c dry"


def test_a_graph_that_is_not_compiled_is_refused():
    with pytest.raises(ConfigurationError, match="compile"):
        LangGraphAgent(StateGraph(MessagesState))


def test_a_bare_graph_is_refused_with_the_remedy():
    with pytest.raises(ConfigurationError, match=r"LangGraphAgent\(graph\)"):
        Turnlog(":memory:", agent=chain(one=speaking("Hi")))


async def test_options_that_a_graph_does_not_get_are_reported():
    async with Turnlog(":memory:", agent=LangGraphAgent(chain(one=speaking("Hi")))) as app:
        client = app.as_user("t", "u")

        async def notices(**options):
            operation_id, _ = await client.start_chat_stream("Go", **options)
            return [item.event.message async for item in client.subscribe(operation_id) if item.event.type == "notice"]

        assert await notices(disabled_tools=[], disable_rag=True) == []
        [notice] = await notices(temperature=0, disabled_tools=["refund"])
        assert "temperature, disabled_tools" in notice


@pytest.mark.parametrize("checkpointer", [lambda: None, InMemorySaver], ids=["log", "checkpointer"])
async def test_a_graph_sees_each_added_message_once(make_app, checkpointer):
    def script(messages):
        yield "|".join(message.text for message in messages[1:] if "|" not in message.text)

    client = (await make_app(agent=LangGraphAgent(react(script, checkpointer=checkpointer())))).as_user("t", "u")
    await client.add_message("s", "old")
    await client.ask("one", "s")
    await client.add_message("s", "a person", role="assistant")
    assert (await client.ask("two", "s")).text == "old|one|a person|two"
    await client.add_message("s", "aside")
    assert (await client.ask("three", "s")).text == "old|one|a person|two|aside|three"


async def test_a_trigger_does_not_answer_the_question_that_a_graph_asked_the_user(make_app):
    answers = []

    async def confirm(state):
        answers.append(interrupt("Refund it?"))

    client = (await make_app(agent=LangGraphAgent(chain(checkpointer=InMemorySaver(), confirm=confirm)))).as_user(
        "t", "u"
    )
    await client.ask("Refund", "s")
    await client.wait((await client.trigger("s", "The export has finished.")).operation_id)
    await client.ask("yes", "s")
    assert answers == ["yes"]


async def test_a_guard_covers_both_copies_of_a_graphs_question(make_app):
    async def confirm(state):
        interrupt(f"Charge {CARD}?")

    app = await make_app(agent=LangGraphAgent(chain(checkpointer=InMemorySaver(), confirm=confirm)), **GUARDS)
    assert (await app.as_user("t", "u").ask("Pay")).text == "Charge [card]?"
    assert not leaks(await exported(app))
