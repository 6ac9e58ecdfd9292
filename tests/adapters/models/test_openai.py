from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.strict_provider import Call, HttpError, Raw, Thinking
from tests.support.strict_provider.attempts import HELLO, attempt, chat_stream
from turnlog.adapters.models.openai import OpenAIModel
from turnlog.adapters.models.openai.think_tags import ThinkTags
from turnlog.commands.ports.model import ModelRequest, ToolSpec
from turnlog.domain.errors import ModelError
from turnlog.domain.events.turn import NoticeEvent
from turnlog.domain.options import TurnOptions

TOOLS = [ToolSpec("add", "Adds.", {"type": "object"})]
OFFICIAL, OTHER = "https://api.openai.com/v1", "http://127.0.0.1:9/v1"


def fragment(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def prepare(name, base_url, tools=(), **options):
    """Preparing does no I/O, so no address is reached."""
    model = OpenAIModel(name, api_key="key", base_url=base_url)
    return model.prepare(ModelRequest("", [HELLO], tools, TurnOptions(**options)))


def parted(chunks):
    tags = ThinkTags()
    pieces = [piece for chunk in chunks for piece in tags.feed(chunk)] + list(tags.flush())
    return tuple("".join(p.text for p in pieces if p.is_reasoning == wanted) for wanted in (True, False))


@pytest.mark.parametrize(
    ("said", "reasoning", "text"),
    [
        ("<think>count legs</think>Eight, and 3 < 8", "count legs", "Eight, and 3 < 8"),
        ("\n<think>a < b</think>\n\n  code", "a < b", "  code"),
        ("<think>never closed</thi", "never closed</thi", ""),
        ("Models write <think>x</think>.", "", "Models write <think>x</think>."),
        ("\n <thin", "", "\n <thin"),
    ],
)
def test_think_tags_are_parted_at_every_cut(said, reasoning, text):
    for cut in range(len(said) + 1):
        assert parted([said[:cut], said[cut:]]) == (reasoning, text)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", "\n", " ", "a"]), max_size=12))
def test_chunking_never_changes_what_is_reasoning(pieces):
    said = "".join(pieces)
    assert parted(pieces) == parted([said]) == parted(said)


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning_content": "hm"}, {"content": "144"}],
        [{"reasoning": "hm", "reasoning_content": "hm"}, {"content": "144", "reasoning": None}],
        [{"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]}, {"content": "144"}],
        [
            {"content": [{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "1"}]},
            {"content": "44"},
        ],
    ],
)
async def test_every_vendors_reasoning_is_kept_apart(provider, connect, deltas):
    provider.queue(chat_stream(*deltas))
    done = await attempt(connect("chat"))
    assert (done.reasoning, done.text) == ("hm", "144")


@pytest.mark.parametrize(
    "deltas",
    [
        [fragment("add", '{"a":1}', id="x"), fragment("mul", '{"a":2}', id="y")],
        [fragment("add", '{"a":1}', id="x", index=0), fragment("mul", '{"a":2}', id="y", index=0)],
        [fragment("add", '{"a":1}'), fragment("mul", '{"a"'), fragment(None, ":2}")],
        [fragment("add", {"a": 1}, id="x", index=0), fragment("mul", {"a": 2}, id="x", index=1)],
        [fragment("a", id="x", index=0), fragment("dd", '{"a":1}', index=0), fragment("mul", '{"a":2}', index=1)],
        [
            fragment("add", '{"a"', id="x", index=0),
            fragment("add", ":1}", id="x", index=0),
            fragment("mul", '{"a":2}', index=1),
        ],
        [
            fragment("add", '{"a"', id="x", index=0),
            fragment("", ":1}", id="z", index=0),
            fragment("mul", '{"a":2}', index=1),
        ],
        [fragment("add", '{"a"', id="x"), fragment("mul", '{"a":2}', id="y"), fragment(None, ":1}", id="x")],
    ],
    ids=["no index", "one index", "neither", "one id", "name in pieces", "repeats", "new ids", "alternating by id"],
)
async def test_every_vendors_fragments_make_the_same_two_calls(provider, connect, deltas):
    provider.queue(chat_stream(*deltas))
    done = await attempt(connect("chat"))
    calls = done.message.tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("add", {"a": 1}), ("mul", {"a": 2})]
    assert calls[0].id != calls[1].id and done.reply.stop_reason == "tool_use"


async def test_signed_reasoning_goes_back_to_the_model_that_wrote_it(provider, connect):
    detail, signature = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "t"}}
    pieces = [{"reasoning": text, "reasoning_details": [detail | {"text": text}]} for text in ("h", "m")]
    call = fragment("add", "{}", id="add:0", extra_content=signature)
    provider.queue(chat_stream(*pieces, {"reasoning_details": [detail | {"signature": "s"}]}, call))
    model = connect("chat", "vendor/model")
    history = [HELLO, *(await attempt(model)).with_results]
    await attempt(model, *history)
    await attempt(model, *history, system="Changed.")
    same, changed = (request.messages[2] for request in provider.requests[1:])
    assert same["reasoning_details"] == [detail | {"text": "hm", "signature": "s"}]
    assert (same["tool_calls"][0]["id"], same["tool_calls"][0]["extra_content"]) == ("add:0", signature)
    assert "reasoning_details" not in changed


async def test_usage_alone_ends_a_stream_but_usage_beside_text_does_not(provider, connect):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4, "cost": 0.00007159}
    running = b'data: {"choices": [{"delta": {"content": "Hal"}}], "usage": {"prompt_tokens": 9}}\n\ndata: [DONE]\n\n'
    provider.queue(chat_stream(fragment("add", "", id="0"), finish=None, usage=usage), Raw(running))
    model = connect("chat")
    done = await attempt(model)
    assert (done.reply.stop_reason, done.counts.cache_read_tokens) == ("tool_use", 4)
    assert done.counts.cost_usd == Decimal("0.00007159")
    with pytest.raises(ModelError, match="before the answer was complete"):
        await attempt(model)


async def test_a_refusal_in_its_own_field_is_reported(provider, connect):
    provider.queue(chat_stream({"refusal": "I can't"}, {"refusal": " help."}))
    done = await attempt(connect("chat"))
    assert (done.reply.stop_reason, done.of(NoticeEvent)[0].message) == ("refusal", "I can't help.")


@pytest.mark.parametrize(
    ("name", "base_url", "effort", "endpoint"),
    [
        ("gpt-6-sol", OFFICIAL, None, "input"),
        ("gpt-5.4", OFFICIAL, None, "input"),
        ("gpt-4.1", OFFICIAL, None, "messages"),
        ("gpt-6-sol", OTHER, None, "messages"),
        ("gpt-6-sol", OTHER, "high", "input"),
        ("gpt-6.3-astra", OTHER, None, "input"),
        ("openai/gpt-oss-120b", OTHER, "high", "messages"),
        ("deepseek-reasoner", OTHER, "high", "messages"),
    ],
)
def test_the_endpoint_is_one_that_takes_tools(name, base_url, effort, endpoint):
    assert endpoint in prepare(name, base_url, TOOLS, reasoning_effort=effort).body


@pytest.mark.parametrize("name", ["gpt-5.4", "gpt-5.6-luna", "gpt-6-sol", "gpt-6-astra", "gpt-6.1-sol"])
async def test_tools_work_behind_a_proxy_at_the_first_attempt(provider, connect, name):
    model = connect("chat", name, api="auto")
    for effort in (None, "none", "high"):
        provider.queue([Thinking("hm"), Call("add")])
        first = await attempt(model, tools=TOOLS, reasoning_effort=effort)
        await attempt(model, HELLO, *first.with_results, tools=TOOLS, reasoning_effort=effort)
    assert provider.rejections == []


@pytest.mark.parametrize(
    ("name", "refusal", "wires"),
    [
        ("my-alias", HttpError(400, "Please use /v1/responses instead."), ["chat", "responses"]),
        ("gpt-5.5", HttpError(404, "No such route."), ["responses", "chat"]),
    ],
)
async def test_a_refused_endpoint_is_changed_for_the_retry(provider, connect, name, refusal, wires):
    model = connect("chat", name, api="auto")
    provider.queue(refusal)
    with pytest.raises(ModelError) as raised:
        await attempt(model, tools=TOOLS, reasoning_effort="high")
    await attempt(model, tools=TOOLS, reasoning_effort="high")
    assert raised.value.retryable and [request.wire for request in provider.requests] == wires


@pytest.mark.parametrize(
    ("name", "base_url", "options", "sent", "noticed"),
    [
        ("gpt-4.1", OFFICIAL, {"temperature": 0, "seed": 0}, {"temperature": 0, "seed": 0}, None),
        ("gpt-4.1", OFFICIAL, {"response_tokens": 9}, {"max_completion_tokens": 9}, None),
        ("gpt-4.1", OFFICIAL, {"reasoning_effort": "high"}, {}, "reasoning_effort"),
        ("deepseek-chat", "https://api.deepseek.com", {"response_tokens": 9}, {"max_tokens": 9}, None),
        ("qwen3", OTHER, {"reasoning_effort": "low", "reasoning_budget": 9}, {"reasoning_effort": "low"}, "budget"),
        ("gpt-6-sol", OFFICIAL, {"temperature": 1}, {}, "temperature"),
        ("gpt-6-sol", OFFICIAL, {"seed": 1, "response_tokens": 99}, {"max_output_tokens": 99}, "seed"),
        (
            "gpt-6-sol",
            OTHER,
            {"temperature": 1, "reasoning_effort": "none"},
            {"temperature": 1, "reasoning_effort": "none"},
            None,
        ),
        (
            "gpt-6-astra",
            OFFICIAL,
            {"reasoning_effort": "none"},
            {"reasoning": {"effort": "low", "summary": "auto"}},
            "none",
        ),
    ],
)
def test_an_option_is_obeyed_or_reported(name, base_url, options, sent, noticed):
    prepared, plain = prepare(name, base_url, **options), prepare(name, base_url)
    assert prepared.body == plain.body | sent
    assert [noticed in notice for notice in prepared.notices] == ([True] if noticed else [])


async def test_commentary_and_the_final_answer_do_not_run_together(provider, connect):
    provider.queue(["I will look it up.", "It is Paris."])
    done = await attempt(connect("responses"))
    assert done.text == done.message.text == "I will look it up.\n\nIt is Paris."
