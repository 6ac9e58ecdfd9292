import json
import subprocess
import sys
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.callbacks import adispatch_custom_event
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import tool
from langgraph.prebuilt import InjectedState
from langgraph.types import RetryPolicy

from tests.adapters.langgraph.graphs import calls, parallel_script, react
from turnlog.adapters.langgraph.transpiler import EventTranspiler, GraphRun
from turnlog.domain.events.turn import ExtensionEvent


async def transpiled(raw):
    return [item.event async for item in EventTranspiler().transpile(raw)]


async def run(graph):
    return await transpiled(graph.astream_events({"messages": [("user", "go")]}, version="v2"))


def of(events, kind):
    return [event for event in events if event.type == kind]


def text(events, kind="assistant_delta"):
    return "".join(event.text for event in of(events, kind))


def asking(*wanted):
    def script(messages):
        yield from ("done",) if messages[-1].type == "tool" else calls(*wanted)

    return script


@pytest.mark.parametrize("streams", [True, False])
async def test_parallel_tools_keep_the_models_ids_and_one_may_raise(streams):
    events = await run(react(parallel_script, streams=streams))

    assert {e.tool_call_id: (e.tool_name, e.arguments) for e in of(events, "tool_call_start")} == {
        "a": ("double", {"number": 2}),
        "b": ("explode", {"why": "no fuel"}),
        "c": ("double", {"number": 3}),
    }
    assert sorted((e.tool_call_id, e.result, e.outcome) for e in of(events, "tool_call_end")) == [
        ("a", "4", "ok"),
        ("b", "ValueError: no fuel", "error"),
        ("c", "6", "ok"),
    ]
    assert text(events) == "Let me see.It is 4 and 6."
    assert text(events, "thinking_delta") == "Use tools."
    assert [
        (u.attempt, u.model, u.input_tokens, u.cache_read_tokens, u.cache_write_tokens) for u in of(events, "usage")
    ] == [
        (1, "gpt-4o", 1000, 900, 60),
        (2, "gpt-4o", 1000, 900, 60),
    ]
    assert [e.model for e in of(events, "message_start")] == ["gpt-4o"]
    assert (events[-1].type, events[-1].stop_reason) == ("message_end", "stop")
    assert "SECRET PROMPT" not in repr(events)


async def test_a_calls_fragments_carry_its_id():
    deltas = of(await run(react(parallel_script)), "tool_call_delta")
    assert json.loads("".join(d.args_delta for d in deltas if d.tool_call_id == "c")) == {"number": 3}


async def test_a_call_of_a_tool_that_does_not_exist_ends_in_an_error():
    events = await run(react(asking(("x", "nothing", {"a": 1}))))
    assert [(e.tool_call_id, e.tool_name) for e in of(events, "tool_call_start")] == [("x", "nothing")]
    assert [(e.tool_call_id, e.outcome) for e in of(events, "tool_call_end")] == [("x", "error")]


async def test_bad_arguments_do_not_quote_the_injected_state():
    @tool
    def peek(number: int, state: Annotated[dict, InjectedState]) -> str:
        """Reads the state."""

    (result,) = of(await run(react(asking(("x", "peek", {"other": 1})), [peek])), "tool_call_end")
    assert result.result == "Invalid arguments: number: Field required"


async def test_an_id_that_the_provider_uses_again_is_made_unique():
    def script(messages):
        done = sum(message.type == "tool" for message in messages)
        yield from ("done",) if done == 2 else calls(("call_0", "double", {"number": done + 1}))

    events = await run(react(script))
    assert [(e.tool_call_id, e.result) for e in of(events, "tool_call_end")] == [("call_0", "2"), ("call_0_2", "4")]


async def test_twin_calls_get_their_own_results_whichever_runs_first():
    asked = [{"id": call_id, "name": "roll", "args": {}} for call_id in "ab"]
    raw = [{"event": "on_chat_model_end", "run_id": "m", "data": {"output": {"content": "", "tool_calls": asked}}}]
    for call_id in "ba":
        raw.append({"event": "on_tool_start", "name": "roll", "run_id": call_id * 2, "data": {"input": {}}})
        output = {"content": call_id.upper(), "tool_call_id": call_id}
        raw.append({"event": "on_tool_end", "name": "roll", "run_id": call_id * 2, "data": {"output": output}})
    events = await transpiled(raw)
    assert sorted(e.tool_call_id for e in of(events, "tool_call_start")) == ["a", "b"]
    assert [(e.tool_call_id, e.result) for e in of(events, "tool_call_end")] == [("b", "B"), ("a", "A")]


async def test_a_retried_model_call_supersedes_its_text():
    tries = []

    def script(messages):
        tries.append(1)
        if len(tries) == 1:
            yield "The total is"
            raise ConnectionError
        yield "It comes to 12."

    events = await run(react(script, retry_policy=RetryPolicy(initial_interval=0, jitter=False)))
    shown = [getattr(e, "text", e.type) for e in events if e.type in ("assistant_delta", "attempt_superseded")]
    assert shown == ["The total is", "attempt_superseded", "It comes to 12."]


async def test_a_custom_event_keeps_its_name():
    @tool
    async def work() -> str:
        """Reports."""
        await adispatch_custom_event("progress", {"done": 1})
        return "ok"

    assert ExtensionEvent(name="progress", payload={"done": 1}) in await run(react(asking(("x", "work", {})), [work]))


@pytest.mark.parametrize(
    "chunk",
    [
        AIMessageChunk("b", additional_kwargs={"reasoning_content": "a"}),
        AIMessageChunk([{"type": "reasoning", "reasoning": "a"}, "b"]),
        AIMessageChunk([{"type": "reasoning", "summary": [{"type": "summary_text", "text": "a"}]}, "b"]),
        {"content": [{"type": "thinking", "thinking": "a"}, {"type": "text", "text": "b"}]},
    ],
)
async def test_reasoning_is_found_wherever_a_provider_puts_it(chunk):
    events = await transpiled([{"event": "on_chat_model_stream", "run_id": "m", "data": {"chunk": chunk}}])
    assert [(event.type, event.text) for event in events] == [("thinking_delta", "a"), ("assistant_delta", "b")]


class Hostile:
    def __str__(self):
        raise RuntimeError


LOOP = {}
LOOP["self"] = LOOP


@pytest.mark.parametrize(
    "raw",
    [
        None,
        "text",
        {},
        Hostile(),
        {"event": 7},
        {"event": "on_something_new", "data": {"loop": LOOP, "nan": float("nan"), 1: b"\xff", "s": "\ud800"}},
        {"event": "on_chat_model_stream"},
        {"event": "on_chat_model_stream", "data": None},
        {"event": "on_chat_model_stream", "data": {"chunk": None}},
        {"event": "on_chat_model_stream", "data": {"chunk": {"content": 7}}},
        {"event": "on_chat_model_stream", "data": {"chunk": {"content": [{"type": "hologram"}]}}},
        {"event": "on_chat_model_end", "data": {"output": None}},
        {"event": "on_tool_start"},
        {"event": "on_tool_end", "data": {}},
    ],
    ids=lambda raw: ascii(raw)[:60] if isinstance(raw, dict) else type(raw).__name__,
)
async def test_what_is_unknown_or_malformed_becomes_one_extension(raw):
    (event,) = await transpiled([raw])
    assert event.type == "extension"
    json.dumps(event.model_dump(), allow_nan=False, ensure_ascii=False).encode()


KEYS = "chunk output input content tool_calls tool_call_chunks id name args index tool_call_id usage_metadata error"
VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["", "a", "b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)
KINDS = ["chat_model_start", "chat_model_stream", "chat_model_end", "tool_start", "tool_end", "tool_error", "chain_end"]
RAW = st.fixed_dictionaries(
    {
        "event": st.sampled_from([f"on_{kind}" for kind in KINDS]),
        "run_id": st.sampled_from("rs"),
        "name": st.just("t"),
        "data": VALUES,
    }
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(RAW, max_size=8))
def test_whatever_comes_a_call_starts_once_and_before_its_one_result(stream):
    graph_run, started, ended = GraphRun(), set(), set()
    for event in (event for raw in stream for event in graph_run.feed(raw)):
        if event.type == "tool_call_start":
            assert event.tool_call_id not in started
            started.add(event.tool_call_id)
        elif event.type == "tool_call_end":
            assert event.tool_call_id in started - ended
            ended.add(event.tool_call_id)


def test_the_transpiler_imports_no_langgraph():
    code = "import sys, turnlog.adapters.langgraph.transpiler; print([m for m in sys.modules if m.startswith('lang')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
