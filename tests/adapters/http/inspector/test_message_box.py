"""What is in the message box is what is sent, and no text is lost."""

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests, last_turn, message_box, refund, say
from tests.support.message_box import chips_of, held_back, lose_the_answer, sent
from tests.support.turns import assert_sound, scripted, stall
from turnlog import Attachment
from turnlog.testing import ToolCall


async def test_quick_messages_in_a_new_chat_go_whole_and_in_order_into_one_conversation(make_service, browse):
    service = await make_service(model=scripted(["Fine."]))
    page = await browse(service)
    await expect(message_box(page)).to_be_focused()
    async with held_back(page, "**/api/v1/chat"):
        await page.keyboard.type("alpha\nbeta\ngam")
        await expect(page.locator(".composer")).to_contain_text("Sending 2 messages")
    await page.keyboard.type("ma\ndelta\nand the re")
    await expect(page.locator(".question")).to_have_text(["alpha", "beta", "gamma", "delta"])
    await page.keyboard.type("st")
    await expect(page.locator(".markdown")).to_have_count(4)
    assert len(await service.app.conversations()) == 1

    await page.reload()
    await expect(message_box(page)).to_have_value("and the rest")
    await page.get_by_role("link", name="New chat").click()
    await expect(message_box(page)).to_have_value("")
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_message_whose_answer_was_lost_runs_once_over_a_reload_unless_it_is_changed(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    await service.app.as_user("t1", "u1").ask("Start", "s")
    page = await browse(service, "stream=s")
    box = message_box(page)

    for text, added in (("Once", ""), ("Twice", " over")):
        await page.route("**/api/v1/chat", lose_the_answer, times=1)
        await box.fill(text)
        await box.press("Enter")
        await expect(page.locator(".composer .problem")).to_contain_text("can't be reached")
        await page.reload()
        await expect(box).to_have_value(text)
        await box.fill(text + added)
        async with page.expect_response("**/api/v1/chat"):
            await box.press("Enter")

    async def never_answer(route):
        await route.fetch()

    await page.route("**/api/v1/chat", never_answer, times=1)
    await say(page, "Cut off")
    await page.reload()
    await expect(page.locator(".composer .problem")).to_contain_text("won't run it twice")
    async with page.expect_response("**/api/v1/chat"):
        await box.press("Enter")

    await expect(page.locator(".markdown")).to_have_count(5)
    assert await sent(service) == ["Start", "Once", "Twice", "Twice over", "Cut off"]
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_messages_that_fail_are_kept_beside_what_was_typed_since(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    page = await browse(service)
    held = page.locator(".held li")
    await expect(message_box(page)).to_be_focused()
    async with held_back(page, "**/api/v1/chat", then=lose_the_answer):
        await page.keyboard.type("one\ntwo\nthree\nfour")
    await expect(held.locator("p")).to_have_text(["one", "two", "three"])
    await expect(held.first).to_contain_text("can't be reached")
    await page.reload()
    await expect(message_box(page)).to_have_value("four")

    await button(held.first, "Send again").click()
    await expect(page.locator(".question")).to_have_text(["one"])
    await button(held.first, "Discard").click()
    await button(held.first, "Put in the box").click()
    await expect(message_box(page)).to_have_value("three\nfour")
    await page.keyboard.press("Enter")
    await expect(page.locator(".markdown")).to_have_count(2)
    assert await sent(service) == ["one", "three\nfour"]
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_the_focus_comes_back_and_a_composition_is_not_sent(quick_service, browse):
    service = await quick_service(
        model=scripted(["Going on", stall], [ToolCall("refund", {"order": 1})], ["Fine."]), tools=[refund]
    )
    page = await browse(service)
    box, warning = message_box(page), page.locator(".composer .warning")
    await box.fill("Talk")
    await button(page, "Send").dblclick()
    await page.keyboard.type("And ")
    await expect(page.locator(".markdown")).to_have_text("Going on")
    await button(page.locator(".composer"), "Stop").click()
    await page.keyboard.type("then? ")

    browser = await page.context.new_cdp_session(page)
    await browser.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    await box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    await browser.send("Input.insertText", {"text": "日本"})
    await box.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    await expect(box).to_have_value("And then? 日本")

    await expect(warning).to_have_count(0)
    await page.keyboard.press("Enter")
    await expect(warning).to_have_text("Sending a message denies the waiting call to refund.")
    await say(page, "Never mind")
    await expect(last_turn(page).locator(".markdown")).to_have_text("Fine.")
    await expect(warning).to_have_count(0)
    assert await sent(service) == ["Talk", "And then? 日本", "Never mind"]
    await assert_sound(service.app)


@pytest.mark.slow
async def test_the_model_that_the_picker_shows_answers(quick_service, browse):
    usual, other = scripted(["Usual."], id="test/usual"), scripted(["Other."], id="test/other")
    service = await quick_service(model=usual, models=[other], allowed_models=["openai/*"])
    page = await browse(service)
    picker, answers = page.get_by_label("Model", exact=True), page.locator(".markdown")
    await expect(picker.locator("option")).to_have_text(["Default model", "test/usual", "test/other"])

    await picker.select_option("test/other")
    await say(page, "One")
    await expect(answers).to_have_text(["Other."])
    await picker.select_option(label="Default model")
    await say(page, "Two")
    await expect(answers).to_have_text(["Other.", "Usual."])
    await picker.select_option("test/other")
    await page.reload()
    await button(last_turn(page), "Regenerate").click()
    await expect(answers).to_have_text(["Other.", "Other."])
    await picker.select_option(label="Default model")
    await button(last_turn(page), "Regenerate").click()
    await expect(answers).to_have_text(["Other.", "Usual."])
    await assert_sound(service.app)


@pytest.mark.slow
async def test_an_edit_holds_the_whole_message_and_gives_the_draft_back(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    client = service.app.as_user("t1", "u1")
    for name in ("Named", "Unsaid"):
        await client.strategies.create({"root": {"searchName": "kinases"}}, name=name)
    mentions = [
        {"type": "strategy", "id": view.id, "displayName": view.name} for view in await client.strategies.list()
    ]
    files = [Attachment(b"%PDF-1.4 " + name.encode(), name=name) for name in ("a.pdf", "b.pdf")]
    await client.ask("About @Named", "s", mentions=mentions, attachments=files)
    page = await browse(service, "stream=s")
    box = message_box(page)
    await box.fill("My draft")

    await button(last_turn(page), "Edit").click()
    await expect(box).to_have_value("About @Named")
    await expect(chips_of(page)).to_have_text(["@Named", "@Unsaid", "a.pdf", "b.pdf"])
    await box.fill("Thrown away")
    await button(page.locator(".composer"), "Cancel").click()
    await expect(box).to_have_value("My draft")

    await button(last_turn(page), "Edit").click()
    await expect(box).to_have_value("About @Named")
    await button(page, "Remove a.pdf").click()
    await box.fill("About nothing")
    await page.route("**/edit", lambda route: route.abort(), times=1)
    await box.press("Enter")
    await expect(page.locator(".composer .problem")).to_be_visible()
    await expect(box).to_have_value("About nothing")
    async with held_back(page, "**/edit"):
        await box.press("Enter")
        await expect(box).to_have_value("My draft")
        await page.keyboard.type(" goes on\n")
    await expect(page.locator(".question p")).to_have_text(["About nothing", "My draft goes on"])
    await expect(page.locator(".markdown")).to_have_count(2)
    await expect(page.locator(".composer .editing")).to_have_count(0)
    edited = (await client.messages("s"))[0]
    assert [mention.display_name for mention in edited.mentions] == ["Unsaid"]
    assert [(file.name, file.size) for file in edited.attachments] == [("b.pdf", len(files[1].data))]
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_message_that_was_deleted_and_typed_anew_is_a_new_one(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    await service.app.as_user("t1", "u1").ask("Start", "s")
    page = await browse(service, "stream=s")
    await page.route("**/api/v1/chat", lose_the_answer, times=1)
    await say(page, "Go on")
    await expect(message_box(page)).to_have_value("Go on")
    await message_box(page).fill("")
    async with page.expect_response("**/api/v1/chat"):
        await page.keyboard.type("Go on\n")
    await expect(page.locator(".markdown")).to_have_count(3)
    forgive_failed_requests(page)
    await assert_sound(service.app)
