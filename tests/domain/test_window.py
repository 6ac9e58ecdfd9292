from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.content import Message, ToolCallPart, ToolResultPart, text_message
from turnlog.domain.text import clip, estimate_tokens
from turnlog.domain.window import Exchange, Window


def exchange(name, result_sizes):
    messages = [text_message("user", f"question {name}")]
    for step, size in enumerate(result_sizes):
        call = f"{name}-{step}"
        messages.append(Message(role="assistant", parts=(ToolCallPart(id=call, name="t"),)))
        messages.append(Message(role="tool", parts=(ToolResultPart(tool_call_id=call, result="r" * size),)))
    return Exchange.of(name, messages)


sizes = st.lists(st.integers(0, 20_000), max_size=4)


@given(st.integers(-50, 6_000), st.lists(sizes, max_size=6), sizes, st.sampled_from([None, "s" * 900]))
def test_any_room_keeps_calls_with_results_and_the_newest_message(room, earlier, own, summary):
    history = [exchange(f"old{n}", item) for n, item in enumerate(earlier)]
    messages, tokens = Window(room, summary, history, exchange("new", own)).fit()
    assert [message.text for message in messages if message.role == "user"][-1] == "question new"
    assert messages[0].role == "user"
    calls = [call.id for message in messages for call in message.tool_calls]
    assert calls == [part.tool_call_id for message in messages if message.role == "tool" for part in message.parts]
    assert Exchange.of("", messages).tokens(10**9) <= tokens <= max(room, 120)


def test_a_message_that_is_too_long_by_itself_costs_no_history():
    window = Window(100, None, [exchange("old", [])], Exchange.of("new", [text_message("user", "x" * 1_000)]))
    assert window.to_summarise() == 0


@given(st.text("aé語😀", max_size=3_000), st.integers(48, 500))
def test_clipped_text_of_one_script_fits(text, tokens):
    text = text[:1] * len(text)
    assert estimate_tokens(clip(text, tokens)) <= tokens
