"""Threads that the first release wrote: its checkpoints have a digest of the user's messages, and nothing else."""

import hashlib
from contextlib import suppress

import pytest
from langgraph.types import Command, interrupt

from tests.adapters.langgraph import pausing
from tests.adapters.langgraph.graphs import react
from tests.adapters.langgraph.test_agent import echo, said
from turnlog import LangGraphAgent
from turnlog.domain.text import canonical_json


async def released(graph, *texts):
    for count, text in enumerate(texts, 1):
        digest = hashlib.sha256(canonical_json(list(texts[:count])).encode()).hexdigest()
        config = {"configurable": {"thread_id": "c"}, "metadata": {"turnlog_history": digest}}
        paused = [pause.id for pause in (await graph.aget_state(config)).interrupts]
        given = Command(resume=dict.fromkeys(paused, text)) if paused else {"messages": [("user", text)]}
        with suppress(ValueError):
            await graph.ainvoke(given, config)
    return LangGraphAgent(graph)


async def test_a_thread_goes_on_and_follows_an_edit(saver):
    agent = await released(react(echo, checkpointer=saver), "a", "b")
    for history in ("abc", "ax", "axy", "z"):
        assert await said(agent, *history) == "|".join(history)


@pytest.mark.parametrize(
    ("shape", "before", "now", "answer", "did"),
    [
        (pausing.one, "g", "gy", "look pay=y", ["pay=y"]),
        (pausing.one, "gy", "gn", "look pay=n", ["pay=n"]),
        (pausing.parallel, "g", "gy", "b?", ["a=y"]),
        (pausing.parallel, "gy", "gn", "b?", ["a=n"]),
        (pausing.three_in_a_node, "ga", "gab", "Town?", []),
        (pausing.nested, "gy", "gn", "x2?", ["x1=n"]),
        (pausing.nested, "ga", "gab", "x3?", []),
        (pausing.nested_with_memory, "g", "ga", "x2?", ["x1=a"]),
    ],
)
async def test_a_question_can_be_answered_and_its_answer_edited(saver, shape, before, now, answer, did):
    agent = await released(shape(saver, done := []), *before)
    done.clear()
    assert (await said(agent, *now), done) == (answer, did)


async def test_an_answer_that_failed_is_not_given_again(saver):
    graph = pausing.line(saver, count=lambda _: {"facts": [str(int(interrupt("How many?")))]}, report=pausing.report)
    assert await said(await released(graph, "go", "many"), "go", "3") == "3"
