"""The chat follows its conversation, whoever changes it."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.inspector import (
    address_has,
    answers,
    button,
    forgive_failed_requests,
    last_turn,
    message_box,
    questions,
    say,
    set_hidden,
)
from tests.support.turns import assert_sound, eventually, scripted, until
from tests.support.waiting import Desk, doing


def open_streams(page):
    """The page's requests for a stream of events that have not ended."""
    found = set()
    page.on("request", lambda request: ("/follow" in request.url or "/subscribe" in request.url) and found.add(request))
    for ending in ("requestfinished", "requestfailed"):
        page.on(ending, lambda request: found.discard(request))
    return found


async def test_what_another_device_does_appears_up_to_the_deletion(make_service, browse):
    service = await make_service(**Desk().arguments)
    client = service.app.as_user("t1", "u1")
    await client.ask("One", "s")
    page = await browse(service, "stream=s")
    await expect(answers(page)).to_have_text(["re: One"])

    two = await client.ask("Two\u2028lines", "s")
    await client.add_message("s", "A person here.", role="assistant", author="agent:7")
    await client.ask("Three", "s")
    await client.rename("s", "Counting")
    await expect(answers(page)).to_have_text(["re: One", "re: Two lines", "A person here.", "re: Three"])
    await expect(page.locator("h1")).to_have_text("Counting")
    await expect(page.locator(".conversations a")).to_contain_text(["Counting"])

    await button(last_turn(page), "Inspect").click()
    edited = await client.edit(two.operation_id, "Second")
    await expect(answers(page)).to_have_text(["re: One", "re: Second"])
    await address_has(page, turn=edited.operation_id)
    await client.rate(edited.operation_id, "up")
    await page.evaluate("() => dispatchEvent(new Event('focus'))")
    await expect(button(last_turn(page), "Good answer")).to_have_attribute("aria-pressed", "true")
    assert len([url for url in page.requests if "/follow" in url or "/subscribe" in url]) == 1

    await client.delete("s")
    await expect(page.get_by_text("This conversation was deleted")).to_be_visible()
    await expect(page.locator(".turn, .panel, .conversations a")).to_have_count(0)
    await button(page, "Start a new chat").click()
    await say(page, "Afresh")
    await expect(answers(page)).to_have_text(["re: Afresh"])
    await assert_sound(service.app)


@pytest.mark.slow
async def test_nothing_is_lost_or_doubled_between_the_stream_and_the_messages(quick_service, browse):
    gate = asyncio.Event()
    service = await quick_service(model=scripted(["A"], ["B"], ["C begins", gate.wait, " and ends"]))
    client = service.app.as_user("t1", "u1")
    await client.ask("One", "s")
    page = await browse(service)

    async def with_turns_on_either_side(route):
        await client.ask("Two", "s")
        response = await route.fetch()
        await until(client, (await client.start_chat_stream("Three", "s"))[0], "assistant_delta")
        await route.fulfill(response=response)

    await page.route("**/messages?*", with_turns_on_either_side, times=1)
    await page.locator(".conversations a").click()
    await expect(answers(page)).to_have_text(["A", "B", "C begins"])
    gate.set()
    await expect(answers(page)).to_have_text(["A", "B", "C begins and ends"])
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_hidden_tab_holds_no_connection_and_catches_up(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    client = service.app.as_user("t1", "u2")
    waiting = await client.ask(doing("refund"), "s")
    page = await browse(service, admin=True)
    streams = open_streams(page)
    await page.locator(".conversations a").click()
    await expect(page.locator(".approval")).to_be_visible()
    assert len(streams) == 1

    await set_hidden(page, True)
    await eventually(lambda: not streams)
    await client.decide(waiting.operation_id, "c0", approve=True)
    await client.ask("Thanks", "s")
    await set_hidden(page, False)
    await expect(answers(page)).to_have_text(["ok: refunded", "re: Thanks"])
    assert len(streams) == 1

    await set_hidden(page, True)
    await eventually(lambda: not streams)
    await client.delete("s")
    await set_hidden(page, False)
    await expect(page.get_by_text("This conversation was deleted")).to_be_visible()
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_page_that_is_behind_drops_no_turn_and_says_why(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    client = service.app.as_user("t1", "u1")
    await client.ask("One", "s")
    page = await browse(service)
    await page.route("**/follow?*", lambda route: route.abort())
    await page.locator(".conversations a").click()
    await expect(page.locator(".offline")).to_contain_text("can't be reached")

    await client.ask("Two", "s")
    await button(page, "Regenerate").click()
    await expect(page.get_by_role("alert")).to_contain_text("has gone on elsewhere")
    await expect(answers(page)).to_have_text(["re: One", "re: Two"])

    await button(page.locator(".turn").first, "Edit").click()
    await expect(message_box(page)).to_have_value("One")
    await expect(page.locator(".leaving-note")).to_contain_text("1 later turn will leave")
    await client.ask("Three", "s")
    await message_box(page).fill("First")
    await message_box(page).press("Enter")
    await expect(page.locator(".composer").get_by_role("alert")).to_contain_text("has gone on elsewhere")
    await expect(page.locator(".leaving-note")).to_contain_text("2 later turns will leave")
    assert len(await client.messages("s")) == 6

    await page.unroute("**/follow?*")
    await expect(page.locator(".offline")).to_have_count(0)
    await expect(message_box(page)).to_have_value("First")
    await message_box(page).press("Enter")
    await expect(questions(page)).to_have_text(["First"])
    await expect(page.locator(".leaving-note")).to_have_count(0)
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_load_that_failed_clears_by_itself(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    await service.app.as_user("t1", "u1").ask("One", "s")
    page = await browse(service, "stream=s")
    await expect(answers(page)).to_have_text(["re: One"])
    await page.route("**/streams**", lambda route: route.abort())
    await page.route("**/streams/**", lambda route: route.abort())
    await page.reload()
    await expect(page.locator(".transcript").get_by_role("alert")).to_contain_text("can't be reached")
    await page.unroute_all()
    await expect(answers(page)).to_have_text(["re: One"])
    await expect(page.get_by_text("can't be reached")).to_have_count(0)
    forgive_failed_requests(page)


@pytest.mark.slow
async def test_a_slow_first_message_does_not_pull_the_page_back(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    await service.app.as_user("t1", "u1").ask("Old", "old")
    page, gate = await browse(service), asyncio.Event()

    async def held(route):
        await gate.wait()
        await route.continue_()

    await page.route("**/api/v1/chat", held)
    await message_box(page).fill("New")
    await message_box(page).press("Enter")
    await page.locator(".conversations a").click()
    await expect(questions(page)).to_have_text(["Old"])
    gate.set()
    await expect(page.locator(".conversations a")).to_have_count(2)
    await address_has(page, stream="old")
    await expect(questions(page)).to_have_text(["Old"])
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_stream_is_closed_when_the_messages_behind_it_fail_to_load(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    await service.app.as_user("t1", "u1").ask("One", "s")
    page = await browse(service)
    streams = open_streams(page)
    await page.route("**/messages?*", lambda route: route.fulfill(status=503), times=4)
    await page.locator(".conversations a").click()
    await expect(answers(page)).to_have_text(["re: One"])
    await eventually(lambda: len(streams) == 1)
    forgive_failed_requests(page)
