"""Long, large and mixed histories, as whole turns."""

import base64
import random

import pytest

from tests.support.inside import sql_store
from tests.support.strict_provider import WIRES, Call, HttpError, Thinking
from tests.support.strict_provider.scenario import Scenario
from turnlog import Attachment

PNG = Attachment(b"\x89PNG\r\n\x1a\n" + b"pixels" * 200, name="cat.png")
PDF = Attachment(b"%PDF-1.7 " + b"pages" * 200, name="bill.pdf")


def encoded(attachment):
    return base64.b64encode(attachment.data).decode()


def is_summary(received):
    return "Summarise the conversation" in received.text


async def fetch(size: int) -> str:
    """Fetch a page."""
    return ("lorem ipsum " * size)[:size]


def stored_bytes(app):
    store = sql_store(app)
    return sum(len(store.encode(item).state) for item in store.page(0, store.head(), limit=100_000))


@pytest.mark.parametrize("turns", [20, pytest.param(400, marks=[pytest.mark.slow, pytest.mark.timeout(600)])])
async def test_the_log_grows_linearly(dsn, provider, connect, open_app, turns):
    chat, sizes, noise = Scenario(dsn, "anthropic", provider, connect, open_app), [], random.Random(1)
    await chat.open(tools=[fetch], model={"context_window": 1_000_000})
    for number in range(1, turns + 1):
        replies = [Call("fetch", {"size": 200_000})] * (number == 3)
        await chat.ask(noise.randbytes(250).hex(), *replies, noise.randbytes(250).hex())
        if number % (turns // 4) == 0:
            sizes.append(stored_bytes(chat.app))
    assert len(chat.last.text) > 200_000 + 1_000 * turns
    assert sizes[3] - sizes[2] < 1.2 * (sizes[1] - sizes[0])
    assert sizes[3] < 3 * 200_000 + 8_000 * turns
    await chat.finish(reruns=0, every=turns // 20)


async def test_a_huge_result_is_clipped_for_the_model_and_whole_in_the_log(chat):
    chat.provider.max_prompt_chars = 20_000
    await chat.open(tools=[fetch])
    await chat.ask("My name is Ada.", "Hello.")
    outcome = await chat.ask("Fetch it.", [Thinking("hm"), Call("fetch", {"size": 100_000})], "Got it.")
    assert outcome.text == "Got it." and "lorem ipsum" in chat.last.text and chat.provider.rejections
    assert [len(result.result) for result in await chat.events(outcome, "tool_call_end")] == [100_000]
    chat.provider.respond = lambda received: "The user is Ada." if is_summary(received) else "Noted."
    for _ in range(5):
        assert (await chat.ask("word " * 1_000)).text == "Noted."
    assert any(map(is_summary, chat.provider.requests))
    await chat.finish(too_long=True, reruns=4)
    assert "Ada" in chat.last.text


async def test_a_message_that_is_too_long_by_itself_costs_no_history(chat):
    chat.provider.max_prompt_chars = 20_000
    await chat.open()
    await chat.ask("My name is Ada.", "Hello.")
    assert (await chat.ask("word " * 10_000)).error.code == "context_overflow"
    await chat.finish(too_long=True)
    assert "My name is Ada." in chat.last.text and "word word" not in chat.last.text


@pytest.mark.parametrize("step", [500, pytest.param(25, marks=pytest.mark.slow)])
async def test_calls_and_results_stay_together_at_every_budget(chat, step):
    await chat.open(tools=[fetch])
    for number in range(6):
        calls = [Call("fetch", {"size": 200}), Call("fetch", {"size": 300})]
        whole = await chat.ask(f"Question {number}", [Thinking("hm"), *calls], f"Answer {number}")
    chat.provider.respond = lambda received: "Pages were fetched." if is_summary(received) else "Noted."
    kept = set()
    for size in range(1, 2_200, step):
        fork = await chat.client.fork(whole.operation_id)
        assert (await chat.client.ask("The newest", fork, context_size=size)).text == "Noted."
        assert "Be brief." in chat.last.text and "The newest" in chat.last.text
        kept.add(chat.last.text.count("Question"))
    assert {0, 6} < kept
    await chat.finish()


async def test_old_history_becomes_a_summary_that_later_turns_reuse(chat):
    await chat.open(model={"context_window": 2_000})
    chat.provider.respond = lambda received: "They counted." if is_summary(received) else [Thinking("hm"), "Noted."]
    for number in range(20):
        outcome = await chat.ask(f"Message {number}. " + "word " * 150)
        if await chat.events(outcome, "compaction"):
            break
    assert (outcome.text, len(outcome.usage)) == ("Noted.", 2)
    await chat.finish()
    assert "They counted." in chat.last.text and "Message 0." not in chat.last.text
    assert sum(map(is_summary, chat.provider.requests)) == 1
    assert "Message 0." in str(await chat.client.messages("main"))


async def test_a_summary_that_fails_only_leaves_the_oldest_out(chat):
    await chat.open(model={"context_window": 1_000}, model_retries=1)
    chat.provider.respond = lambda received: HttpError(500) if is_summary(received) else "Noted."
    for _ in range(4):
        outcome = await chat.ask("word " * 200)
    assert outcome.text == "Noted."
    assert [notice.code for notice in await chat.events(outcome, "notice")] == ["history_left_out"]
    await chat.finish()


async def test_a_conversation_moves_through_every_provider_and_back(dsn, provider, connect, open_app):
    chat = Scenario(dsn, "anthropic", provider, connect, open_app)
    await chat.open(tools=[fetch], models=[connect(wire) for wire in WIRES[1:]])
    for wire in (*WIRES, "anthropic", "responses", "chat"):
        call = Call("fetch", {"size": 5}, id="fetch:0" if wire == "chat" else f"call_{len(provider.requests)}")
        outcome = await chat.ask("Fetch.", [Thinking("hm"), call], f"By {wire}.", model_override=provider.spec(wire))
        assert (outcome.text, outcome.model, chat.last.wire) == (f"By {wire}.", provider.spec(wire), wire)
    await chat.finish()
    assert chat.last.wire == "chat" and chat.last.text.count("lorem") == 6


async def test_attachments_are_sent_in_every_turn_and_stored_once(chat):
    await chat.open()
    await chat.ask("What are these?", "A cat and a bill.", attachments=[PNG, PDF])
    await chat.ask("", "The cat again.", attachments=[PNG])
    await chat.finish()
    assert [chat.last.text.count(encoded(file)) for file in (PNG, PDF)] == [2, 1]
    assert sum([item.event.model_dump_json().count(encoded(PNG)) async for item in chat.app.events()]) == 1


async def test_a_model_that_takes_no_images_is_told_of_old_ones_and_refuses_new_ones(chat):
    await chat.open()
    await chat.ask("What is this?", "A cat.", attachments=[PNG])
    await chat.app.__aexit__()
    await chat.open(model={"media_types": ()})
    assert (await chat.ask("What colour?", "I can't see it.")).status == "completed"
    assert "[Attachment not shown: cat.png]" in chat.last.text and encoded(PNG) not in chat.last.text
    refused = await chat.ask("And this?", attachments=[PDF])
    assert refused.error.code == "request_rejected"
    assert "can't take an attachment of application/pdf: it takes text only" in refused.error.message
    await chat.finish()
    assert "And this?" not in chat.last.text


async def test_an_attachment_that_only_the_provider_refuses_never_blocks_the_conversation(chat):
    await chat.open()
    await chat.ask("What is this?", "A cat.", attachments=[PNG])
    blind = HttpError(400, "This model does not support image input.")
    assert (await chat.ask("What colour?", blind, "I can't see it.")).text == "I can't see it."
    assert "does not support image input" in (await chat.ask("And this?", blind, attachments=[PDF])).error.message
    await chat.finish(reruns=0)
