from datetime import UTC, datetime

import pytest
from anthropic.types import Message as AnthropicMessage
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from turnlog import InvalidInputError
from turnlog.domain.conversation.message_shapes import read_messages

NOW = datetime(2026, 1, 1, tzinfo=UTC)
ASK = {"role": "user", "content": "Weather?"}
FUNCTION = {"name": "weather", "arguments": '{"city": "Oslo"}'}
CALLING = {
    "role": "assistant",
    "content": "Looking.",
    "tool_calls": [{"id": "c", "type": "function", "function": FUNCTION}],
}
USE = {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}}
ANSWER = {"role": "assistant", "content": "Rain."}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def read(*items):
    messages, left_out = read_messages(items, NOW, 64)
    return [message for _, message in messages], left_out


def gist(message):
    return message.role, message.content, [(it.name, it.arguments, it.result) for it in message.tool_calls]


SHAPES = {
    "chat completions": [ASK, CALLING, {"role": "tool", "tool_call_id": "c", "content": "wet"}, ANSWER],
    "functions": [
        ASK,
        {"role": "assistant", "content": "Looking.", "function_call": FUNCTION},
        {"role": "function", "name": "weather", "content": "wet"},
        ANSWER,
    ],
    "responses": [
        {"type": "message", "role": "user", "content": [text("Weather?", "input_text")]},
        {"type": "message", "role": "assistant", "content": [text("Looking.", "output_text")]},
        {"type": "function_call", "call_id": "c", **FUNCTION},
        {"type": "function_call_output", "call_id": "c", "output": "wet"},
        ANSWER,
    ],
    "messages": [
        {"role": "user", "content": [text("Weather?")]},
        {"role": "assistant", "content": [text("Look"), text("ing."), USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [text("wet")]}]},
        ANSWER,
    ],
    "openai's objects": [
        ASK,
        ChatCompletionMessage(**CALLING),
        {"role": "tool", "tool_call_id": "c", "content": "wet"},
        ANSWER,
    ],
    "anthropic's objects": [
        ASK,
        AnthropicMessage.construct(role="assistant", type="message", content=[text("Looking."), USE]),
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "wet"}]},
        ANSWER,
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_history(shape):
    messages, left_out = read(*SHAPES[shape])
    assert [gist(message) for message in messages] == [
        ("user", "Weather?", []),
        ("assistant", "Looking.", [("weather", {"city": "Oslo"}, "wet")]),
        ("assistant", "Rain.", []),
    ]
    assert left_out == []


def test_what_a_user_says_beside_a_result_is_a_message_and_an_error_stays_one():
    result = {"type": "tool_result", "tool_use_id": "c", "is_error": True}
    [calling, said], _ = read(
        {"role": "assistant", "content": [USE]}, {"role": "user", "content": [result, text("So?")]}
    )
    assert (calling.tool_calls[0].outcome, calling.tool_calls[0].result, said.content) == ("error", "", "So?")


def test_what_is_left_out_is_named():
    blocks = [{"type": "thinking", "thinking": "Hm"}, {"type": "server_tool_use"}, text("Rain.")]
    items = (
        {"role": "system", "content": "Be brief."},
        ASK,
        {"type": "reasoning"},
        {"role": "assistant", "content": blocks},
    )
    messages, left_out = read(*items)
    assert [message.content for message in messages] == ["Weather?", "Rain."]
    assert left_out == [(0, "system"), (2, "reasoning"), (3, "thinking"), (3, "server_tool_use")]


@pytest.mark.parametrize(
    "at", ["2025-03-01T09:00:00Z", "2025-03-01 10:00:00+01:00", "2025-03-01T09:00", 1740819600, datetime(2025, 3, 1, 9)]
)
def test_a_time_is_read_as_utc(at):
    [message], _ = read({**ASK, "at": at, "name": "ada"})
    assert (message.sent_at, message.author) == (datetime(2025, 3, 1, 9, tzinfo=UTC), "ada")


def calling(**function):
    return {"role": "assistant", "tool_calls": [{"id": "c", "function": {**FUNCTION, **function}}]}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("Hello", "is an object, not str"),
        ({"content": "Hi"}, "no role"),
        ({"role": "robot", "content": "Hi"}, "not 'robot'"),
        ({"role": "user"}, "blank"),
        ({"role": "user", "content": 7}, "not int"),
        ({"role": "user", "content": [{"type": "text", "text": None}]}, "not NoneType"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "holds no files"),
        ({"role": "user", "content": [{"type": "hologram"}]}, "'hologram'"),
        ({"role": "user", "content": [USE]}, "Only the assistant"),
        ({"role": "tool", "tool_call_id": "x", "content": "wet"}, "No tool call 'x'"),
        ({"role": "tool", "content": "wet"}, "id of a result"),
        (CALLING, "'c' has no result"),
        ({"role": "assistant", "content": [USE, USE]}, "Two tool calls"),
        (calling(arguments='{"city": '), "not JSON"),
        (calling(arguments='{"n": NaN}'), "not JSON"),
        (calling(arguments="[1]"), "not a JSON object"),
        (calling(arguments='{"a":' * 70 + "1" + "}" * 70), "max_json_depth"),
        (calling(name=""), "name is empty"),
        ({**ASK, "at": "yesterday"}, "ISO 8601"),
        ({**ASK, "at": 1740819600000}, "seconds since 1970"),
        ({**ASK, "at": "2031-01-01"}, "future"),
        ({**ASK, "author": 7}, "author is a string"),
    ],
)
def test_a_malformed_message_is_refused_with_its_index_and_the_cause(item, cause):
    with pytest.raises(InvalidInputError, match=rf"^messages\[1\]: .*{cause}"):
        read(ASK, item, ANSWER)


KEYS = st.sampled_from(
    [
        "role",
        "type",
        "content",
        "text",
        "tool_calls",
        "function",
        "function_call",
        "id",
        "call_id",
        "tool_call_id",
        "tool_use_id",
        "name",
        "arguments",
        "input",
        "output",
        "at",
        "author",
        "refusal",
    ]
)
WORDS = st.sampled_from(
    [
        "user",
        "assistant",
        "tool",
        "function",
        "text",
        "tool_use",
        "tool_result",
        "function_call",
        "function_call_output",
        "c",
        "{}",
        "",
    ]
)
JSON = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=8,
)


@given(st.sampled_from(["chat completions", "functions", "responses", "messages"]), st.integers(0, 3), KEYS, JSON)
def test_any_damage_is_read_or_refused_with_an_index(shape, place, key, value):
    items = [dict(item) for item in SHAPES[shape]]
    items[place][key] = value
    try:
        messages, _ = read(*items)
    except InvalidInputError as error:
        assert str(error).startswith("messages[")
    else:
        assert all(message.content.strip() or message.tool_calls for message in messages)


def test_a_message_with_no_time_takes_its_neighbours():
    old, later = datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC)
    messages, _ = read(ASK, {**ANSWER, "at": old}, ASK, {**ANSWER, "at": later}, ASK)
    assert [message.sent_at for message in messages] == [old, old, old, later, later]
    assert read(ASK)[0][0].sent_at is None


@pytest.mark.parametrize("between", [USE, {"type": "server_tool_use"}])
def test_texts_that_a_tool_parts_are_paragraphs(between):
    reply = {"role": "assistant", "content": [text("I will "), text("look."), between, text("Found.")]}
    result = [{"role": "tool", "tool_call_id": "c", "content": "wet"}] * (between is USE)
    assert read(reply, *result)[0][0].content == "I will look.\n\nFound."


def test_a_responses_text_may_stand_between_a_call_and_its_result():
    call, result = (
        {"type": "function_call", "call_id": "c", **FUNCTION},
        {"type": "function_call_output", "call_id": "c"},
    )
    [message], _ = read(call, {**ANSWER, "type": "message", "content": "Looking."}, {**result, "output": "wet"})
    assert gist(message) == ("assistant", "Looking.", [("weather", {"city": "Oslo"}, "wet")])


def test_reasoning_beside_the_content_is_named():
    assert read({**ANSWER, "reasoning_content": "Hm.", "audio": None, "images": []})[1] == [(0, "reasoning_content")]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"audio": {"id": "a"}}, "no files.*audio"),
        ({"images": ["AAAA"]}, "no files.*images"),
        ({"attachments": [{"file_id": "f"}]}, "no files.*attachments"),
        ({"tool_calls": [{"id": "c", "type": "custom", "custom": {}}]}, "type 'custom'"),
        ({"at": 1_700_000_000_000}, "not milliseconds"),
    ],
)
def test_what_stands_beside_the_content_is_not_dropped(more, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read({**ANSWER, **more})
