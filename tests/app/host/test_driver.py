import asyncio
import random

import pytest

from tests.support.guards import CARD, GUARDS, leaks
from tests.support.lifecycle import exported
from tests.support.strict_provider import WIRES, Fail, StrictProvider, Text
from tests.support.turns import assert_sound, eventually, of_type, said, scripted, stall
from turnlog import InvalidInputError, LimitError, Refused
from turnlog.events import ThinkingDeltaEvent
from turnlog.host import Host, SendCancelledError, SendError
from turnlog.testing import ToolCall

HI = [{"role": "user", "content": "Hi"}]
FIRST, SECOND = "This first sentence is long enough to be spoken. ", "And so is this one, which follows it. "


async def test_a_send_is_billed_and_replayable_but_is_not_history(make_rig):
    model = scripted([ThinkingDeltaEvent(text="Hmm"), "Hello"])
    rig = await make_rig(model=model, system_prompt="The application's")
    await rig.client.ask("Earlier", stream_id="s")
    assert isinstance(rig.host, Host)
    assert await rig.host.send([{"role": "system", "content": "The policy's"}, *HI]) == ("Hello", "Hmm")
    assert (model.requests[1].system, said(model.requests[1])) == ("The policy's", [("user", "Hi")])
    assert await rig.history() == [("system", "The application's"), ("user", "Earlier"), ("assistant", "Hello")]
    assert [row.calls for row in await rig.client.usage()] == [2]
    assert [item.event.text for item in of_type(await rig.app.replay("s"), "user_message")] == ["Earlier", "Hi"]
    assert rig.screen.events == []
    await assert_sound(rig.app)


async def test_each_tier_has_its_own_model(make_rig):
    rig = await make_rig(fast=scripted(["Quick"]), deep=scripted(["Thorough"]))
    assert [(await rig.host.send(HI, tier))[0] for tier in ("deep", "fast")] == ["Thorough", "Quick"]


async def test_sends_may_run_at_once(make_rig):
    rig = await make_rig(fast=scripted(["Quick"]), deep=scripted(["Thorough"]))
    assert await asyncio.gather(rig.host.send(HI), rig.host.send(HI, "deep")) == [("Quick", ""), ("Thorough", "")]


async def test_a_sentence_is_passed_on_while_the_answer_still_streams(make_rig):
    segments, heard = [], asyncio.Event()

    async def on_segment(segment):
        segments.append(segment)
        heard.set()

    rig = await make_rig(fast=scripted([ThinkingDeltaEvent(text="Not for the ear."), FIRST, "And ", heard.wait, "so"]))
    content, _ = await rig.host.send_stream(HI, "fast", on_segment)
    assert [segment.strip() for segment in segments] == [FIRST.strip(), "And so"] and "".join(segments) == content


async def test_a_send_may_use_the_applications_tools(make_rig):
    def today() -> str:
        """The day of the week."""
        return "Monday"

    model = scripted([ToolCall("today", {})], ["It is Monday"])
    rig = await make_rig(fast=model, tools=[today])
    assert (await rig.host.send(HI))[0] == "It is Monday"
    assert model.requests[1].messages[-1].parts[0].result == "Monday"


async def test_a_budget_holds_for_sends_too(make_rig):
    def refuse(context):
        raise Refused("Over budget")

    with pytest.raises(SendError, match="Over budget"):
        await (await make_rig(before_model_call=refuse)).host.send(HI)


async def test_a_stopped_send_gives_what_there_was(make_rig):
    rig = await make_rig(fast=scripted(["So far", stall]))
    send = asyncio.create_task(rig.host.send_stream(HI))
    await eventually(lambda: of_type(rig.screen.events, "assistant_delta"))
    await rig.host.stop_sends()
    with pytest.raises(SendCancelledError) as stopped:
        await send
    assert stopped.value.content == "So far" and rig.host.stop_sends() is None


async def test_waiting_clips_of_a_retried_attempt_are_dropped(make_rig):
    with StrictProvider([Text(FIRST, SECOND, "More"), Fail()], "The retry.") as provider:
        model = provider.model("anthropic")
        rig = await make_rig(fast=model)
        rig.sound.gate = asyncio.Event()
        rig.host.speak("Playing.")
        await eventually(lambda: rig.sound.started)
        assert await rig.host.send_stream(HI, "fast", rig.host.speak) == ("The retry.", "")
        await model.aclose()
    rig.sound.gate.set()
    assert await rig.heard() == ["Playing.", "The retry."]


async def test_ordinary_turns_and_remembered_messages_are_one_history(make_rig):
    model = scripted(["Noted"])
    rig = await make_rig(model=model)
    rig.host.remember("user", "One")
    rig.host.remember("assistant", "Two")
    await rig.host.saved()
    await rig.client.ask("Three", stream_id="s")
    assert said(model.requests[0]) == [("user", "One"), ("assistant", "Two"), ("user", "Three")]
    assert await rig.history() == [*said(model.requests[0]), ("assistant", "Noted")]
    rig.host.forget()
    assert rig.host.last_answer() == "Two" and len(await rig.history()) == 2


@pytest.mark.parametrize("wire", WIRES)
async def test_a_history_may_start_with_a_greeting(make_rig, wire):
    with StrictProvider() as provider:
        rig = await make_rig(model=provider.model(wire))
        rig.host.remember("assistant", "Welcome!")
        assert await rig.host.send([*rig.host.context(), *HI]) == ("OK.", "")
        assert (await rig.client.ask("Hi", stream_id="s")).text == "OK."
    assert ["Welcome!" in received.text for received in provider.requests] == [True, True]


async def test_replay_still_shows_what_was_forgotten(make_rig):
    rig = await make_rig()
    rig.host.remember("user", "Cleared")
    rig.host.clear()
    rig.host.remember("user", "Forgotten")
    rig.host.forget()
    assert await rig.history() == []
    remembered = of_type(await rig.app.replay("s"), "message_remembered")
    assert [item.event.content for item in remembered] == ["Cleared", "Forgotten"]


async def test_forget_drops_its_own_message_and_not_a_newer_one_from_elsewhere(make_rig):
    mine, other = await make_rig(), await make_rig()
    for rig, text in ((mine, "Mine"), (other, "Theirs")):
        rig.host.remember("user", text)
        await rig.host.saved()
    mine.host.forget()
    assert await mine.history() == [("user", "Theirs")]


async def test_after_any_changes_the_log_holds_what_the_policy_saw(make_rig):
    rig, chance = await make_rig(), random.Random(8)
    host = rig.host
    changes = [
        lambda text: host.remember(chance.choice(["user", "assistant"]), text),
        lambda text: host.forget(),
        lambda text: host.clear(),
        host.compact,
    ]
    for turn in range(30):
        for step, change in enumerate(chance.choices(changes, [8, 4, 1, 1], k=chance.randint(1, 6))):
            change(f"text {turn}.{step}")
        seen = [(message["role"], message["content"]) for message in host.context()]
        assert await rig.history() == seen
    assert await (await make_rig()).history() == seen
    await assert_sound(rig.app)


async def test_wrong_calls_are_refused_and_store_nothing(make_rig):
    rig = await make_rig(max_message_chars=10)
    for context in ("Hi", [], [{"role": "tool", "content": "x"}], [{"role": "user"}], [{"role": "user", "content": 1}]):
        with pytest.raises(InvalidInputError, match="context"):
            await rig.host.send(context)
    with pytest.raises(InvalidInputError, match="fast or deep"):
        await rig.host.send(HI, "slow")
    with pytest.raises(InvalidInputError, match="role"):
        rig.host.remember("tool", "x")
    with pytest.raises(LimitError, match="max_message_chars"):
        rig.host.remember("user", "x" * 11)
    with pytest.raises(InvalidInputError, match=r"0\.7 to 2\.0"):
        rig.host.speak("Hi", None, 2.1)
    await rig.host.saved()
    assert [logged async for logged in rig.app.events()] == []


async def test_the_guards_cover_what_a_policy_remembers_and_sends(make_rig):
    rig = await make_rig(scripted([f"You said {CARD}."]), **GUARDS)
    await rig.type(f"Mine is {CARD}")
    assert (await rig.history())[-2:] == [("user", "Mine is [card]"), ("assistant", "You said [card].")]
    assert not leaks(await exported(rig.app))


async def test_a_message_of_which_a_guard_leaves_nothing_is_not_remembered(make_rig):
    rig = await make_rig(on_input=lambda ctx, text: "")
    rig.host.remember("user", "Hi")
    with pytest.raises(Refused, match="Nothing is left"):
        await rig.host.saved()
