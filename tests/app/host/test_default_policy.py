import asyncio

import pytest

from tests.support.strict_provider import StrictProvider
from tests.support.turns import eventually, of_type, said, scripted, stall
from turnlog.host import SendCancelledError, SendError

SENTENCES = [f"This is sentence number {number}, and it is long enough. " for number in range(4)]
HELLO = [("user", "Hi"), ("assistant", "Hello")]


async def test_a_chat_is_remembered_spoken_and_can_be_repeated(make_rig):
    rig = await make_rig(fast=scripted(["Hello"]))
    await rig.type("/repeat", "Hi", "/repeat")
    assert rig.screen.lines == ["There is no answer to repeat.", "Hello"]
    assert await rig.heard() == ["Hello", "Hello"]
    assert await (await make_rig()).history() == HELLO


async def test_a_tier_is_chosen_for_good_or_for_one_message(make_rig):
    rig = await make_rig(fast=scripted(["fast"]), deep=scripted(["deep"]))
    await rig.type("1", "/deep 2", "3", "/deep", "4", "/fast 5", "6")
    answers = [content for role, content in await rig.history() if role == "assistant"]
    assert answers == ["fast", "deep", "fast", "deep", "fast", "deep"]


async def test_no_clip_of_a_rolled_back_turn_starts_afterwards(make_rig):
    async def first_clip():
        await eventually(lambda: rig.sound.started)

    rig = await make_rig(fast=scripted([*SENTENCES, first_clip, ValueError("broken")], ["Hello"]))
    rig.sound.gate = asyncio.Event()
    with pytest.raises(SendError):
        await rig.type("Fails")
    rig.sound.gate.set()
    assert await rig.heard() == [SENTENCES[0].strip()]
    await rig.type("Hi")
    assert await rig.history() == HELLO


@pytest.mark.parametrize(("streamed", "kept"), [(["Hello"], HELLO), ([], [])])
async def test_a_stopped_answer_is_kept_as_far_as_it_was_seen(make_rig, streamed, kept):
    model = scripted([*streamed, stall])
    rig = await make_rig(fast=model)
    chat = asyncio.create_task(rig.type("Hi"))
    await eventually(lambda: model.requests and len(of_type(rig.screen.events, "assistant_delta")) == len(streamed))
    await rig.host.stop_sends()
    with pytest.raises(SendCancelledError):
        await chat
    assert await rig.history() == kept and await rig.heard() == []


async def test_compact_puts_a_summary_in_place_of_the_history(make_rig):
    model = scripted(["Hello"], ["We said hello"], ["Yes"])
    await (await make_rig(fast=model)).type("Hi", "/compact")
    await (await make_rig(fast=model)).type("Still there?")
    sent = " ".join(text for _, text in said(model.requests[2]))
    assert said(model.requests[1])[:2] == HELLO
    assert "We said hello" in sent and "Hi" not in sent and sent.endswith("Still there?")


async def test_a_failed_compact_keeps_the_history(make_rig):
    rig = await make_rig(fast=scripted(["Hello"], ["Half a summary", ValueError("broken")], [" "]))
    await rig.type("Hi")
    with pytest.raises(SendError):
        await rig.type("/compact")
    await rig.type("/compact")
    assert rig.screen.lines == ["The model gave no summary, so the history stays."]
    assert await rig.history() == HELLO


@pytest.mark.parametrize("wire", ["anthropic", "chat"])
async def test_a_history_beyond_the_models_window_can_still_be_used_and_the_user_is_told(make_rig, wire):
    with StrictProvider(max_prompt_chars=20_000) as provider:
        model = provider.model(wire)
        rig = await make_rig(fast=model)
        for number in range(20):
            rig.host.remember("user", f"Question {number}: " + "word " * 400)
            rig.host.remember("assistant", "Yes")
        await rig.type("Hi", "/compact")
        await model.aclose()
    assert rig.screen.lines == ["History compacted."] and len(await rig.history()) == 1
    assert [notice.code for notice in of_type(rig.screen.events, "notice")] == ["history_left_out"] * 2


async def test_clear_lasts(make_rig):
    await (await make_rig()).type("Hi", "/clear")
    assert await (await make_rig()).history() == []


async def test_voice_and_speed_reach_the_engine_and_wrong_ones_change_nothing(make_rig):
    rig = await make_rig(fast=scripted(["Hello"]))
    await rig.type("/voice F2", "/speed 1.5", "/speed 2.1", "/speed nan", "/speed quick", "/voicetest M1 M2", "Hi")
    await rig.heard()
    assert [clip[1:] for clip in rig.sound.started] == [("M1", 1.5), ("M2", 1.5), ("F2", 1.5)]
    assert rig.screen.lines.count("The speed must be a number from 0.7 to 2.0.") == 3


async def test_help_names_every_command_and_a_mistyped_one_is_not_sent(make_rig):
    rig = await make_rig()
    await rig.type("/help", "/claer", "/etc/hosts is what?")
    listed = {line.split()[0] for line in rig.screen.lines[0].splitlines()}
    commands = "/reload /repeat /clear /compact /fast /deep /voice /speed /voicetest /help /quit"
    assert listed == set(commands.split())
    assert rig.screen.lines[1] == "Unknown command /claer. Try /help."
    assert [text for role, text in await rig.history() if role == "user"] == ["/etc/hosts is what?"]
