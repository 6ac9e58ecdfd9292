"""One gesture in the chat acts once, on what was pointed at, and leaves the focus in the message box."""

import pytest
from playwright.async_api import expect

from tests.support.inspector import address, answers, button, go_to, last_turn, message_box, questions, say
from tests.support.turns import assert_sound, scripted, stall, until
from tests.support.waiting import Desk, doing

pytestmark = pytest.mark.slow


async def slow_double_click(page, target, meanwhile):
    """The second click lands on the same spot, after the page has changed."""
    await target.hover()
    await page.mouse.down()
    await page.mouse.up()
    await meanwhile()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


async def test_stop_belongs_to_a_turn(quick_service, browse):
    service = await quick_service(model=scripted(["Going", stall]))
    client = service.app.as_user("t1", "u1")
    ids = [(await client.start_chat_stream(text, "s"))[0] for text in ("One", "Two", "Three")]
    await until(client, ids[0], "assistant_delta")
    page = await browse(service, f"turn={ids[1]}")
    badges = page.locator(".turn footer .badge")
    await expect(badges).to_have_text(["running", "queued", "queued"])
    await expect(page.locator(".inspected .progress")).to_contain_text("queued behind")
    await expect(page.locator(".turn .progress").first).to_contain_text("Nothing has come from the model")
    await expect(button(page, "Stop")).to_have_count(0)

    await button(page.locator(".inspected"), "Stop this turn").click()
    await expect(badges).to_have_text(["running", "cancelled", "queued"])
    await slow_double_click(
        page,
        button(page, "Stop this turn").first,
        lambda: expect(badges).to_have_text(["cancelled", "cancelled", "running"]),
    )

    async def another_runs():
        await client.start_chat_stream("Four", "s")
        await expect(badges).to_have_text(["cancelled"] * 3 + ["running"])

    await slow_double_click(page, button(page, "Stop"), another_runs)
    await page.keyboard.type("no more")
    await expect(message_box(page)).to_have_value("no more")
    assert [url.split("/")[-2] for url in page.requests if url.endswith("/cancel")] == [ids[1], ids[0], ids[2]]
    assert len(await service.app.log()) == 4
    await assert_sound(service.app)


async def test_cards_keep_their_place_when_one_is_decided(quick_service, browse):
    desk = Desk()
    service = await quick_service(**desk.arguments)
    client = service.app.as_user("t1", "u1")
    for number in range(8):
        await client.ask(f"Filler {number}", "s")
    turn = await client.ask(doing("refund", "refund", "refund"), "s")
    page = await browse(service, "stream=s")
    cards = page.locator(".approval")
    await expect(page.locator(".composer")).to_contain_text("refund")
    await expect(page.locator(".progress")).to_be_visible()
    await button(cards.nth(1), "Approve").hover()
    places = [await card.bounding_box() for card in await cards.all()]

    await client.decide(turn.operation_id, "c0", approve=True)
    await expect(cards.first).to_contain_text("Approved")
    await expect(last_turn(page).locator(".call")).to_have_count(1)
    assert [await card.bounding_box() for card in await cards.all()] == places
    await slow_double_click(
        page, button(cards.nth(1), "Deny"), lambda: expect(last_turn(page).locator(".decided")).to_have_count(2)
    )
    await page.keyboard.type("no, and then?")
    await expect(message_box(page)).to_have_value("no, and then?")
    assert [await card.bounding_box() for card in await cards.all()] == places
    assert [approval.tool_call_id for approval in await client.approvals()] == ["c2"]
    await assert_sound(service.app)


async def test_regenerate_thumbs_and_fork_act_once_and_typing_goes_to_the_box(quick_service, browse):
    service = await quick_service(model=scripted(["A"], ["B"], ["C"]))
    await service.app.as_user("t1", "u1").ask("One", "s")
    page = await browse(service, "stream=s")

    async def typing_is_a_message():
        await page.keyboard.type("now and then")
        await expect(message_box(page)).to_have_value("now and then")
        await message_box(page).fill("")

    await slow_double_click(page, button(page, "Regenerate"), lambda: expect(answers(page)).to_have_text(["B"]))
    await typing_is_a_message()
    good = button(page, "Good answer")
    await slow_double_click(page, good, lambda: expect(good).to_have_attribute("aria-pressed", "true"))
    await typing_is_a_message()
    for control in (button(page, "Inspect"), button(page, "Copy the answer"), answers(page)):
        await control.click()
        await typing_is_a_message()
    assert address(page)["stream"] == "s"

    links = page.locator(".conversations a")
    await slow_double_click(page, button(page, "Fork"), lambda: expect(links).to_have_count(2))
    await say(page, "Two")
    posted = [url.split("/")[-1] for url in page.requests if "/v1/operations/" in url]
    assert posted == ["regenerate", "rating", "fork"]

    await page.keyboard.press("Escape")
    await page.keyboard.press("n")
    await expect(questions(page)).to_have_count(0)
    await expect(message_box(page)).to_be_focused()
    await expect(message_box(page)).to_have_value("")
    await assert_sound(service.app)


async def test_a_tap_does_not_bring_up_the_keyboard(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    await service.app.as_user("t1", "u1").ask(doing("refund", "export"), "s")
    page = await browse(service, width=390)
    browser = await page.context.new_cdp_session(page)
    await browser.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    await go_to(page, stream="s")
    for name in ("Approve", "Stop", "Bad answer", "Save", "Add a comment", "Cancel", "Regenerate"):
        await button(page, name).click()
        assert await page.evaluate("() => document.activeElement.id") != "message", name
    await button(page, "Edit").click()
    await expect(message_box(page)).to_be_focused()
