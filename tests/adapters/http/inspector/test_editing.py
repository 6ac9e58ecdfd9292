"""Asking again from the chat: what an edit keeps, and what happens when its request fails."""

import pytest
from playwright.async_api import expect

from tests.support.inspector import (
    answers,
    button,
    forgive_failed_requests,
    go_to,
    last_turn,
    message_box,
    open_tab,
    questions,
    say,
)
from tests.support.message_box import chips_of, held_back, lose_the_answer, sent
from tests.support.turns import assert_sound, scripted
from turnlog.testing import ToolCall

pytestmark = pytest.mark.slow


async def test_an_edit_keeps_a_selected_step_that_its_turn_deleted(quick_service, browse):
    building, deleting = [ToolCall("create_step", {"search_name": "kinases"}) for _ in range(2)], []
    model = scripted(building, ["Built."], deleting, ["Gone."], ["Kept."])
    service = await quick_service(model=model, domain="strategy")
    await service.app.as_user("t1", "u1").ask("Build", "s")
    step, _ = (await service.api.get("/strategies/s/graph")).json()["steps"]
    deleting.append(ToolCall("delete_step", {"step_id": step["id"]}))
    page = await browse(service, "stream=s&tab=strategy")
    await page.locator(".node").first.click()
    await say(page, "Delete this")
    await expect(answers(page)).to_have_text(["Built.", "Gone."])

    assert step["id"] not in (await service.api.get("/strategies/s/graph")).text
    await open_tab(page, "Events")
    async with page.expect_response("**/graph") as today:
        await button(last_turn(page), "Edit").click()
    await (await today.value).finished()
    await expect(message_box(page)).to_have_value("Delete this")
    await open_tab(page, "Strategy")
    await expect(page.locator(".panel .loading")).to_have_count(0)
    await message_box(page).fill("Explain this")
    await expect(chips_of(page)).to_have_text(["Step: kinases"])
    await message_box(page).press("Enter")
    await expect(answers(page)).to_have_text(["Built.", "Kept."])
    await expect(last_turn(page).locator(".question .chip")).to_have_text(["Step: kinases"])
    await expect(chips_of(page)).to_have_count(0)
    assert step["id"] in (await sent(service))[-1]
    await assert_sound(service.app)


async def test_an_edit_that_fails_takes_no_typing_and_lets_no_message_past(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    await service.app.as_user("t1", "u1").ask("One", "s")
    page = await browse(service, "stream=s")
    box, problem = message_box(page), page.locator(".composer .problem")

    def failing():
        return held_back(page, "**/edit", then=lambda route: route.abort())

    await button(page, "Edit").click()
    await box.fill("First")
    async with failing():
        await page.keyboard.type("\nAnd th")
    await expect(problem).to_contain_text("can't be reached")
    await page.keyboard.type("en?")
    await expect(box).to_have_value("And then?")
    await expect(problem).to_contain_text("Your edit")

    await button(page, "Edit").click()
    await expect(box).to_have_value("First")
    async with failing():
        await page.keyboard.type("\n\n")
    await expect(box).to_have_value("And then?")
    await expect(problem).to_contain_text("Your edit")
    assert await sent(service) == ["One"]

    await button(page, "Edit").click()
    async with failing():
        await box.press("Enter")
        await go_to(page, page="usage")
        await expect(page.locator("h1")).to_have_text("Usage")
    await page.go_back()
    await expect(problem).to_contain_text("Your edit")
    await button(page, "Edit").click()
    await page.keyboard.type("\n\n")
    await expect(questions(page)).to_have_text(["First", "And then?"])
    await expect(answers(page)).to_have_count(2)
    forgive_failed_requests(page)
    await assert_sound(service.app)


async def test_regenerating_in_a_fork_runs_once_when_its_answer_was_lost(quick_service, browse):
    service = await quick_service(model=scripted(["A"], ["B"], ["C"], ["D"]))
    for text in ("One", "Two"):
        await service.app.as_user("t1", "u1").ask(text, "s")
    page = await browse(service, "stream=s")
    first = page.locator(".turn").first
    await page.route("**/regenerate", lose_the_answer, times=1)
    await button(first, "Regenerate").click()
    await expect(first.get_by_role("alert")).to_contain_text("can't be reached")
    await button(first, "Regenerate").click()
    await expect(questions(page)).to_have_text(["One"])
    assert len(await service.app.conversations()) == 2
    await expect(answers(page)).to_have_text(["C"])
    forgive_failed_requests(page)
    await assert_sound(service.app)
