"""What the chat shows of an answer, and what can be done with one."""

import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import answers, button, last_turn, message_box, questions, say
from tests.support.turns import assert_sound, scripted
from turnlog import Attachment, tool
from turnlog.domain.errors import ModelError
from turnlog.events import ExtensionEvent, NoticeEvent, UsageEvent
from turnlog.testing import ToolCall

pytestmark = pytest.mark.slow

PNG = b"\x89PNG\r\n\x1a\n"


@tool
def look() -> str:
    """Look."""
    return "seen"


async def test_an_answer_is_the_same_after_a_reload(quick_service, browse):
    cited = [
        {"title": "<b>Atlas</b>", "url": "https://example.org/a"},
        {"title": "Odd", "url": "javascript:1"},
        "A note",
    ]
    model = scripted(
        ["Let me look.", ToolCall("look", {})],
        ["Once more.", ToolCall("look", {})],
        [
            "Found.",
            NoticeEvent(code="careful", message="Some of it was left out."),
            ExtensionEvent(name="citations", payload={"citations": cited}),
            UsageEvent(input_tokens=5, output_tokens=2, estimated=True),
        ],
        [],
    )
    service = await quick_service(model=model, tools=[look])
    page = await browse(service)
    await say(page, "Go")
    for _ in ("live", "stored"):
        await expect(page.locator(".turn > :is(.markdown, .calls)")).to_contain_text(
            ["Let me look.", "look", "Once more.", "look", "Found."]
        )
        await expect(page.locator(".notice")).to_have_text(["Some of it was left out."])
        await expect(page.locator(".turn footer")).to_contain_text("~")
        await expect(page.locator(".citations li")).to_have_text(["<b>Atlas</b>", "Odd", "A note"])
        await expect(page.locator(".citations a")).to_have_attribute("href", "https://example.org/a")
        await expect(button(page, "Regenerate")).to_be_visible()
        await page.reload()
    await say(page, "Say nothing")
    await expect(last_turn(page)).to_contain_text("The model gave an empty answer.")
    await assert_sound(service.app)


async def test_a_retry_and_the_text_that_it_drops_are_explained(quick_service, browse):
    busy = ModelError("Overloaded", retryable=True, retry_after=50)
    busy.http_status = 429
    service = await quick_service(model=scripted(["A false start", busy]))
    page = await browse(service)
    await say(page, "Hello")
    await expect(page.locator(".progress")).to_have_text(re.compile(r"The provider is busy. Trying again in \d+ s.$"))
    await expect(page.locator(".restart")).to_have_text("The first text was dropped, because the provider broke off.")
    await button(page, "Stop").click()
    await expect(last_turn(page).locator(".badge")).to_have_text("cancelled")
    await expect(page.locator(".progress")).to_have_count(0)
    await assert_sound(service.app)


async def test_an_answer_is_copied_and_commented_on_and_its_message_edited(quick_service, browse):
    raw = "**Bold** and `code`\n\n- one"
    service = await quick_service(model=scripted([raw], ["Later."], ["Anew."]))
    client = service.app.as_user("t1", "u1")
    await client.ask("*Look*", "s", attachments=[Attachment(PNG, name="plot.png")])
    await client.ask("More", "s")
    page = await browse(service, "stream=s")
    first = page.locator(".turn").first
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.evaluate("() => { window.clipboard = navigator.clipboard }")
    await button(first, "Copy the answer").click()
    await expect(button(first, "Copied")).to_be_visible()
    assert await page.evaluate("() => clipboard.readText()") == raw
    # As on plain HTTP.
    await page.evaluate("() => { Object.defineProperty(navigator, 'clipboard', { value: undefined }) }")
    await button(first, "Copy the message").click()
    await expect(button(first.locator(".asked"), "Copied")).to_be_visible()
    assert await page.evaluate("() => clipboard.readText()") == "*Look*"

    await button(first, "Bad answer").click()
    await page.keyboard.type("not what I meant")
    await page.keyboard.press("Enter")
    await expect(first.locator(".comment p")).to_have_text("not what I meant")
    await expect(message_box(page)).to_be_focused()
    assert [turn.rating_comment for turn in await service.app.log(rating="down")] == ["not what I meant"]

    await message_box(page).fill("A draft")
    await button(first, "Edit").click()
    await expect(message_box(page)).to_have_value("*Look*")
    await expect(page.locator(".leaving-note")).to_contain_text("1 later turn will leave")
    await message_box(page).fill("Look again")
    await message_box(page).press("Enter")
    await expect(answers(page)).to_have_text(["Anew."])
    await expect(questions(page)).to_have_text([re.compile(r"plot\.png\s*Look again")])
    await expect(message_box(page)).to_have_value("A draft")
    await assert_sound(service.app)
