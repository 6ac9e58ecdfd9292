import asyncio

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send

from tests.adapters.langgraph.graphs import Model, calls, double, react

LOST = "The tool was interrupted, and may or may not have taken effect."


@tool
async def nap() -> str:
    """Never ends."""
    await asyncio.Event().wait()


def script(messages):
    """Refuses a call with no result, as a provider does."""
    for place, message in enumerate(messages):
        wanted = sorted(call["id"] for call in getattr(message, "tool_calls", ()))
        assert sorted(getattr(m, "tool_call_id", "") for m in messages[place + 1 :][: len(wanted)]) == wanted
    if messages[-1].text == "go":
        yield from calls(("a", "double", {"number": 2}), ("b", "nap", {}))
    elif messages[-1].text == "nap":
        yield from calls(("a", "nap", {}))
    else:
        yield "|".join(message.text for message in messages if message.type == "tool")


def in_one_node(saver):
    return react(script, [double, nap], checkpointer=saver)


def with_tools(saver, node, route):
    async def think(state):
        return {"messages": [await Model(script=script).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", node).add_edge(START, "think")
    graph.add_conditional_edges("think", lambda state: route(state["messages"][-1].tool_calls) or END)
    return graph.add_edge("tools", "think").compile(checkpointer=saver)


def sent_apart(saver, tools=(double, nap)):
    def route(wanted):
        return [Send("tools", {"messages": [AIMessage("", tool_calls=[call])]}) for call in wanted]

    return with_tools(saver, ToolNode(list(tools)), route)


def called_by_hand(saver):
    async def run(call):
        result = await {"double": double, "nap": nap}[call["name"]].ainvoke(call["args"])
        return ToolMessage(str(result), tool_call_id=call["id"])

    async def node(state):
        return {"messages": await asyncio.gather(*map(run, state["messages"][-1].tool_calls))}

    return with_tools(saver, node, lambda wanted: wanted and "tools")


@pytest.mark.parametrize("shape", [in_one_node, sent_apart, called_by_hand])
async def test_a_stop_keeps_the_result_of_the_tool_that_had_finished(chat_with, saver, shape):
    chat = await chat_with(shape(saver))
    await chat.until(started := await chat.start("go"), "tool_call_end")
    await chat.stop(started)
    assert await chat.say("well?") == f"4|{LOST}"
    assert await chat.regenerate() == f"4|{LOST}"
    await chat.until(started := await chat.start("nap"), "tool_call_start")
    await chat.stop(started)
    assert await chat.say("and now?") == f"4|{LOST}|{LOST}"


async def test_a_turn_that_was_stopped_in_the_queue_costs_the_graph_no_state(chat_with, saver):
    chat = await chat_with(in_one_node(saver))
    await chat.until(started := await chat.start("go"), "tool_call_end")
    await chat.stop(await chat.start("never run"))
    await chat.stop(started)
    assert await chat.say("well?") == f"4|{LOST}"


async def test_the_next_message_works_after_a_worker_died_among_its_tools(chat_with, saver, monkeypatch):
    async def died(*_, **__):
        pass

    chat = await chat_with(sent_apart(saver))
    with monkeypatch.context() as patch:  # A killed process saves nothing on its way out.
        patch.setattr("turnlog.adapters.langgraph.thread.Thread.leave", died)
        await chat.until(started := await chat.start("go"), "tool_call_end")
        await chat.stop(started)
    assert await chat.say("well?") in (f"4|{LOST}", f"{LOST}|{LOST}")
