import asyncio
from collections import defaultdict

import pytest
from langchain_core.messages import AIMessageChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

from tests.adapters.langgraph.graphs import Model, double
from turnlog.streaming import EventTranspiler


class Order:
    """Lets the branches of a graph take numbered steps in turn."""

    def __init__(self):
        self._taken = defaultdict(asyncio.Event)
        self._taken[0].set()

    def wait(self, number):
        return self._taken[number - 1].wait()

    def took(self, number):
        self._taken[number].set()

    def speaker(self, *tries):
        """A node whose model gives `{step: piece}`, with one such dict for each try."""
        left = list(tries)

        def script(_):
            for number, piece in left.pop(0).items():
                yield self.wait(number)
                try:
                    if isinstance(piece, Exception):
                        raise piece
                    yield piece
                finally:
                    self.took(number)

        async def node(state):
            return {"messages": [await Model(script=script).ainvoke("?")]}

        return node


def together(*nodes):
    graph = StateGraph(MessagesState)
    for number, node in enumerate(nodes):
        graph.add_node(f"n{number}", node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
        graph.add_edge(START, f"n{number}")
    return graph.compile()


def weather():
    order = Order()
    return together(order.speaker({1: "Su", 3: "nn", 6: "y"}), order.speaker({2: "Cl", 4: "ea", 5: "r"}))


async def test_each_speakers_text_is_whole(chat_with):
    assert await (await chat_with(weather())).say("go") == "Sunny\n\nClear"


async def test_the_transpiler_keeps_speakers_apart_too():
    raw = weather().astream_events({"messages": []}, version="v2")
    events = [item.event async for item in EventTranspiler().transpile(raw)]
    assert "".join(event.text for event in events if event.type == "assistant_delta") == "SunnyClear"


async def test_speakers_in_nested_graphs_are_whole(chat_with):
    order = Order()
    inner = together(order.speaker({2: "Cl", 5: "ear"}), together(order.speaker({3: "Wa", 6: "rm"})))
    chat = await chat_with(together(order.speaker({1: "Su", 4: "nny"}), inner))
    assert await chat.say("go") == "Sunny\n\nClear\n\nWarm"


async def test_reasoning_is_whole(chat_with):
    def thought(text):
        return AIMessageChunk([{"type": "thinking", "thinking": text, "index": 0}])

    order = Order()
    first, second = {1: thought("a"), 3: thought("b"), 5: "One"}, {2: thought("x"), 4: thought("y"), 6: "Two"}
    chat = await chat_with(together(order.speaker(first), order.speaker(second)))
    assert await chat.say("go") == "One\n\nTwo"
    assert "".join(event.text for event in await chat.events("thinking_delta")) == "abxy"


async def test_the_first_speaker_is_not_held_back(chat_with):
    order = Order()
    chat = await chat_with(together(order.speaker({1: "Su", 4: "nny"}), order.speaker({2: "Clear"})))
    await chat.until(started := await chat.start("go"), "assistant_delta")
    order.took(3)
    assert await chat.ended(started) == "Sunny\n\nClear"


@pytest.mark.parametrize(
    ("steady", "flaky"),
    [
        ({1: "Su", 5: "nny"}, [{2: "Wrong", 3: ConnectionError()}, {4: "Cl", 6: "ear"}]),
        ({2: "Su", 5: "nny"}, [{1: "Wrong", 3: ConnectionError()}, {4: "Cl", 6: "ear"}]),
    ],
    ids=["waiting", "speaking"],
)
async def test_a_retry_in_one_branch_costs_the_other_no_text(chat_with, steady, flaky):
    order = Order()
    chat = await chat_with(together(order.speaker(steady), order.speaker(*flaky)))
    assert await chat.say("go") == "Sunny\n\nClear"


async def test_another_branchs_tool_is_logged_at_once_and_splits_no_text(chat_with):
    order = Order()

    async def work(state):
        await order.wait(2)
        await double.ainvoke({"number": 2})

    chat = await chat_with(together(order.speaker({1: "Su", 3: "nny"}), work))
    await chat.until(started := await chat.start("go"), "tool_call_end")
    order.took(2)
    assert await chat.ended(started) == "Sunny"
