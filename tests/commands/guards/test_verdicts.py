"""What each guard is given, and what becomes of a refusal or a failure."""

import asyncio
import logging
import sys
import threading

import pytest

from tests.support.guards import CARD, GUARDS, leaks, redact
from tests.support.lifecycle import Parrot, exported
from tests.support.turns import assert_sound, collect, crash, of_type, scripted, stall, until
from turnlog import ConfigurationError, GuardError, LimitError, Refused, Turnlog, tool
from turnlog.domain.errors import ModelError
from turnlog.events import ToolCallStartEvent, ToolResultEvent
from turnlog.testing import ToolCall


@tool
def wallet() -> str:
    """Look in the wallet."""
    return CARD


def raising(kind):
    async def guard(ctx, text):
        raise kind(text)

    return guard


def sync_raising(ctx, text):
    raise StopIteration(text)


async def hanging(ctx, text):
    await stall()


BROKEN = {
    **{
        kind.__name__: raising(kind)
        for kind in (ValueError, asyncio.CancelledError, KeyboardInterrupt, GeneratorExit, ModelError)
    },
    "exit": lambda ctx, text: sys.exit(text),
    "StopIteration": sync_raising,
    "None": lambda ctx, text: None,
    "True": lambda ctx, text: True,
    "bytes": lambda ctx, text: text.encode(),
    "hangs": hanging,
}
broken = pytest.mark.parametrize("guard", BROKEN.values(), ids=BROKEN)


@pytest.fixture(autouse=True)
def no_leak_in_the_log(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert not leaks([record.getMessage() for record in caplog.get_records("call")])


@broken
async def test_a_broken_input_guard_stores_nothing(make_app, guard):
    app = await make_app(on_input=guard, guard_timeout_seconds=0.3)
    client, before = app.as_user("t", "u"), await exported(app)
    for attempt in (client.ask(CARD), client.add_message("s", CARD), client.trigger("s", CARD)):
        with pytest.raises(GuardError, match="on_input") as caught:
            await attempt
        assert not leaks(caught.value) and caught.value.__context__ is None
    assert await exported(app) == before


@broken
async def test_a_broken_result_guard_withholds_the_result_and_the_turn_goes_on(make_app, guard):
    model = scripted([ToolCall("wallet")], ["Sorry."])
    app = await make_app(model=model, tools=[wallet], on_tool_result=guard, guard_timeout_seconds=0.3)
    outcome = await app.as_user("t", "u").ask("Pay")
    events = await collect(app, outcome.operation_id)
    [result], [notice] = of_type(events, "tool_call_end"), of_type(events, "notice")
    assert (outcome.text, result.outcome, notice.code) == ("Sorry.", "error", "guard_failed")
    assert "withheld" in model.requests[1].messages[-1].text
    assert not leaks(await exported(app))


@broken
async def test_a_broken_output_guard_fails_the_turn(make_app, guard):
    model = scripted([CARD])
    app = await make_app(model=model, on_output=guard, guard_timeout_seconds=0.3)
    outcome = await app.as_user("t", "u").ask("Pay")
    assert (outcome.status, outcome.error.code, outcome.text, len(model.requests)) == ("failed", "guard_failed", "", 1)
    assert outcome.usage[0].output_tokens > 0
    assert not leaks(await exported(app))
    await assert_sound(app)


def no_cards(ctx, text):
    if CARD in text:
        raise Refused("No card numbers, please.") from ValueError(text)
    return text


async def test_a_refused_message_changes_nothing(make_app):
    app = await make_app(**Parrot().arguments, on_input=no_cards)
    client = app.as_user("t", "u")
    running, _ = await client.start_chat_stream("stall", "s", idempotency_key="k")
    await until(client, running, "assistant_delta")
    before = await exported(app)
    for attempt in (
        client.ask(CARD, "s", on_busy="interrupt"),
        client.ask(CARD, "new"),
        client.edit(running, CARD),
        client.edit(running, CARD, fork=True),
        client.add_message("s", CARD),
    ):
        with pytest.raises(Refused, match=r"^No card numbers, please\.$"):
            await attempt
    with pytest.raises(Refused, match=r"messages\[1\]: No card numbers"):
        await client.import_messages("s", [{"role": "user", "content": text} for text in ("Hi", CARD)])
    assert (await client.start_chat_stream(CARD, "s", idempotency_key="k")).operation_id == running
    assert await exported(app) == before


async def test_a_refused_sentence_ends_the_answer_and_a_refused_result_is_an_error(make_app):
    model = scripted([ToolCall("wallet")], ["Here it is. ", f"{CARD}. ", "Bye."])
    app = await make_app(model=model, tools=[wallet], on_tool_result=no_cards, on_output=no_cards)
    outcome = await app.as_user("t", "u").ask("Pay")
    assert (outcome.text, outcome.error.code, outcome.error.message) == (
        "Here it is. ",
        "refused",
        "No card numbers, please.",
    )
    assert model.requests[1].messages[-1].text == "No card numbers, please."
    assert not leaks(await exported(app))
    await assert_sound(app)


async def test_each_text_passes_its_own_guard_once_with_its_context(make_app):
    seen = []

    def marking(name):
        def guard(ctx, text):
            assert threading.current_thread() is not threading.main_thread()
            seen.append((name, text, ctx.stream_id, ctx.claims["plan"], getattr(ctx, "tool_name", None)))
            return f"<{text}>"

        return guard

    model = scripted(["Fine."], [ToolCall("wallet")], ["One. Tw", "o!\n\nThree"])
    app = await make_app(model=model, tools=[wallet], **{name: marking(name) for name in GUARDS})
    client = app.as_user("t", "u", claims={"plan": "pro"})
    first = await client.ask("Hi", "s")
    outcome = await client.wait((await client.edit(first.operation_id, "Pay")).operation_id)
    assert outcome.text == "<One.> <Two!>\n\n<Three>"
    assert (await app.rerun(outcome.operation_id)).difference is None
    assert seen[2:] == [
        ("on_input", "Pay", "s", "pro", None),
        ("on_tool_result", CARD, "s", "pro", "wallet"),
        *(("on_output", text, "s", "pro", None) for text in ("One.", "Two!", "Three")),
    ]
    assert (await app.rerun(outcome.operation_id, model=scripted(["Live."]))).rerun.text == "<Live.>"


@pytest.mark.parametrize("how", ["cancel", "crash", "retry"])
async def test_the_answer_streams_and_half_a_number_is_dropped_when_it_breaks_off(make_app, how):
    gate = asyncio.Event()
    ending = [gate.wait, ModelError("Lost.", retryable=True)] if how == "retry" else [stall]
    model = scripted(["Sure. It is 4111 1111 11", *ending], ["Sure. Again."])
    app = await make_app(model=model, on_output=redact, lease_seconds=0.3)
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream("Pay")
    assert (await until(client, turn, "assistant_delta")).text == "Sure. "
    if how == "crash":
        crash(app)
        client = (await make_app(model=model, on_output=redact, lease_seconds=0.3)).as_user("t", "u")
    await client.cancel_chat_operation(turn) if how == "cancel" else gate.set()
    assert (await client.wait(turn)).text == ("Sure. " if how == "cancel" else "Sure. Again.")
    assert not leaks(await exported(app))


async def test_a_cancel_stops_a_guard_that_waits(make_app):
    entered = asyncio.Event()

    async def slow(ctx, text):
        entered.set()
        await stall()

    client = (await make_app(model=scripted([CARD]), on_output=slow)).as_user("t", "u")
    turn, _ = await client.start_chat_stream("Pay")
    await entered.wait()
    await client.cancel_chat_operation(turn)
    assert (await client.wait(turn)).status == "cancelled"


async def test_the_limits_hold_for_what_is_held_back_and_for_what_a_guard_gives(make_app):
    guards = {"on_input": lambda ctx, text: text * 3 if text != "gone" else "", "on_output": redact}
    app = await make_app(
        model=scripted(["word " * 20] * 99 + [stall]), max_message_chars=10, max_reply_chars=999, **guards
    )
    client = app.as_user("t", "u")
    with pytest.raises(LimitError):
        await client.ask("four")
    with pytest.raises(Refused, match="Nothing is left"):
        await client.ask("gone")
    assert (await client.ask("Hi")).error.code == "limit_exceeded"


@pytest.mark.parametrize("guard", ["redact", lambda text: text, False])
def test_a_guard_that_cannot_be_called_is_refused_at_once(guard):
    with pytest.raises(ConfigurationError, match=r"on_output is a function that takes \(ctx, text\)"):
        Turnlog(on_output=guard)


async def test_a_guard_that_changes_nothing_leaves_an_agents_answer_in_its_order(make_app):
    class Own:
        async def run(self, ctx):
            yield "I'll look up order 17."
            yield ToolCallStartEvent(tool_call_id="c", tool_name="look")
            yield ToolResultEvent(tool_call_id="c", result="shipped")
            yield "It has shipped."

    client = (await make_app(agent=Own(), on_output=redact)).as_user("t", "u")
    assert (await client.ask("Hi")).text == "I'll look up order 17.\n\nIt has shipped."
