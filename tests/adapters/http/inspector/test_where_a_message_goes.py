"""What is typed goes where the page says that it will, also on a slow network and after changes made elsewhere."""

import pytest
from playwright.async_api import expect

from tests.support.inspector import (
    address,
    address_has,
    answers,
    button,
    forgive_failed_requests,
    go_to,
    last_turn,
    message_box,
    questions,
    say,
)
from tests.support.message_box import chips_of, held_back, lose_the_answer, sent
from tests.support.service import token
from tests.support.turns import assert_sound, scripted
from tests.support.waiting import Desk, doing
from turnlog.testing import ToolCall

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(quick_service):
    """`await desk("One", "Two")` gives a service and the client who has said these in the conversation `s`."""

    async def make(*messages):
        service = await quick_service(**Desk().arguments)
        client = service.app.as_user("t1", "u1")
        return service, client, [(await client.ask(text, "s")).operation_id for text in messages]

    return make


async def test_the_warning_counts_the_calls_that_still_wait_with_no_worker_up(make_service, make_app, browse):
    service = await make_service(**Desk().arguments, worker=False)
    worker = await make_app(**Desk().arguments)
    turn = await worker.as_user("t1", "u1").ask(doing("refund", "refund", "refund"), "s")
    await worker.__aexit__(None, None, None)
    page = await browse(service, "stream=s")
    warning, client = page.locator(".composer .warning"), service.app.as_user("t1", "u1")
    await expect(warning).to_have_text("Sending a message denies the 3 waiting calls to refund.")
    await client.decide(turn.operation_id, "c2", approve=False)
    await expect(warning).to_contain_text("the 2 waiting calls")
    await button(page, "Approve").first.click()
    await expect(warning).to_contain_text("the waiting call to")
    await button(page.locator(".approval").nth(1), "Approve").click()
    await expect(warning).to_have_count(0)


async def test_a_fork_whose_answer_was_lost_is_made_once_and_its_message_waits(desk, browse):
    service, _, _ = await desk("One")
    page = await browse(service, "stream=s")
    async with held_back(page, "**/fork", then=lose_the_answer):
        await button(page, "Fork").click()
        await page.keyboard.type("And then?\n")
    await expect(page.locator(".composer .problem")).to_contain_text("meant for a fork")
    await button(page, "Fork").click()
    await expect(page.locator(".composer .problem")).to_have_count(0)
    await expect(message_box(page)).to_have_value("And then?")
    assert address(page)["stream"] != "s"
    assert len(await service.app.conversations()) == 2
    assert await sent(service) == ["One"]
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.parametrize("name", ["Fork", "Regenerate"])
async def test_what_is_typed_during_a_slow_fork_follows_it(desk, browse, name):
    service, client, _ = await desk("One", doing("refund"))
    page = await browse(service, "stream=s")
    async with held_back(page, f"**/{name.lower()}"):
        await button(page, name).first.click()
        await page.keyboard.type("Two\nThree\nAnd ")
    await expect(answers(page)).to_have_text(["re: One", "re: Two", "re: Three"])
    await page.keyboard.type("then?")
    await expect(message_box(page)).to_have_value("And then?")
    assert len(await client.approvals()) == 1
    await page.go_back()
    await expect(page.locator(".approval")).to_be_visible()
    await expect(message_box(page)).to_have_value("")

    await message_box(page).fill("Stays here")
    await button(page, name).first.click()
    await expect(questions(page)).to_have_text(["One"])
    await expect(message_box(page)).to_have_value("")
    await assert_sound(service.app)


async def test_new_chat_during_a_slow_first_message_is_another_conversation(desk, browse):
    service, _, _ = await desk()
    page = await browse(service)
    await expect(message_box(page)).to_be_focused()
    async with held_back(page, "**/api/v1/chat"):
        await page.keyboard.type("One\n")
        await page.get_by_role("link", name="New chat").click()
        await page.keyboard.type("now two\n")
    await expect(answers(page)).to_have_text(["re: now two"])
    assert len(await service.app.conversations()) == 2
    await assert_sound(service.app)


async def test_what_is_typed_after_a_thumbs_down_is_its_comment(desk, browse):
    service, _, _ = await desk("One", "Two")
    page = await browse(service, "stream=s")
    async with held_back(page, "**/rating"):
        await button(page, "Bad answer").first.click()
        await page.keyboard.type("Wrong price\n")
    await expect(page.locator(".comment p")).to_have_text("Wrong price")
    await expect(message_box(page)).to_be_focused()
    await button(last_turn(page), "Bad answer").dblclick()
    await expect(last_turn(page).get_by_label("Comment")).to_be_focused()
    await page.keyboard.type("never mind")
    await page.keyboard.press("Escape")
    await expect(message_box(page)).to_be_focused()
    await expect(button(last_turn(page), "Add a comment")).to_be_visible()
    assert [turn.rating_comment for turn in await service.app.log(rating="down")] == [None, "Wrong price"]
    assert await sent(service) == ["One", "Two"]
    await assert_sound(service.app)


async def test_a_sign_in_link_takes_nothing_from_the_last_user(desk, browse):
    service, _, _ = await desk("Mine")
    theirs = await service.app.as_user("t1", "u2").ask("Theirs", "s")
    page = await browse(service, "stream=s")
    await expect(questions(page)).to_have_text(["Mine"])
    await go_to(page, token=token(user="u2"), stream="s")
    await expect(questions(page)).to_have_text(["Theirs"])
    await address_has(page, user="u2", turn=theirs.operation_id, token=None)


async def test_a_step_that_was_deleted_is_not_sent(quick_service, browse):
    model = scripted([ToolCall("create_step", {"search_name": "kinases"})], ["Built."], ["Fine."])
    service = await quick_service(model=model, domain="strategy")
    await service.app.as_user("t1", "u1").ask("Build", "s")
    page = await browse(service, "stream=s&tab=strategy")
    await page.locator(".node").click()
    await button(page, "Details").click()
    await expect(page.locator(".panel")).to_have_count(0)
    (await service.api.patch("/strategies/s", json={"plan": {"root": {"searchName": "membrane"}}})).raise_for_status()
    await message_box(page).fill("This one")
    await message_box(page).press("Enter")
    await expect(page.locator(".composer .problem")).to_contain_text("kinases is no longer in the strategy")
    await expect(chips_of(page)).to_have_count(0)
    await expect(message_box(page)).to_have_value("This one")
    await message_box(page).press("Enter")
    await expect(answers(page)).to_have_count(2)
    assert await sent(service) == ["Build", "This one"]
    await assert_sound(service.app)


async def test_stop_names_a_turn_that_is_out_of_sight(desk, browse):
    service, client, ids = await desk(*(f"Filler {number}" for number in range(14)))
    await client.ask(doing("export"), "s")
    operator = await browse(service, link=f"{service.url}/#token={token(user='u9', admin=True)}&id={ids[0]}")
    owner = await browse(service, f"id={ids[0]}")
    for page in (operator, owner):
        stop = page.locator(".read-only button, .composer button").filter(has_text="Stop")
        await expect(stop).to_contain_text("export")
        await last_turn(page).scroll_into_view_if_needed()
        await expect(stop).to_have_text("Stop")


async def test_the_picker_follows_a_model_that_was_set_elsewhere(quick_service, browse):
    usual, other = scripted(["Usual."], id="test/usual"), scripted(["Other."], id="test/other")
    service = await quick_service(model=usual, models=[other])
    await service.api.ask("One", "s")
    await service.api.ask("Two", "s", model="test/other")
    page = await browse(service, "stream=s")
    picker = page.get_by_label("Model", exact=True)
    await expect(picker).to_have_value("test/other")
    await say(page, "Three")
    await expect(answers(page)).to_have_text(["Usual.", "Other.", "Other."])
    await picker.select_option("default")
    await say(page, "Four")
    await expect(answers(page).nth(3)).to_have_text("Usual.")
    await expect(picker).to_have_value("default")
    await service.api.ask("Five", "s", model="test/other")
    await expect(picker).to_have_value("test/other")
    await button(page, "Regenerate").first.click()
    await expect(answers(page)).to_have_text(["Other."])
    await assert_sound(service.app)


async def test_an_unfinished_edit_is_offered_again_and_outlives_its_message(desk, browse):
    service, client, (first,) = await desk("One")
    page = await browse(service, "stream=s")
    box = message_box(page)
    await button(page, "Edit").click()
    await box.fill("Better")
    for leave in (lambda: box.press("Escape"), page.reload):
        await leave()
        await expect(page.locator(".composer")).to_contain_text("Unfinished edit: Better")
        await button(page, "Continue").click()
        await expect(box).to_have_value("Better")

    await client.edit(first, "Elsewhere")
    await expect(questions(page)).to_have_text(["Elsewhere"])
    await expect(button(page, "Send")).to_be_disabled()
    await box.press("Enter")
    await button(page, "Make it a new message").click()
    await expect(page.locator(".composer .editing")).to_have_count(0)
    await box.press("Enter")
    await expect(answers(page)).to_have_text(["re: Elsewhere", "re: Better"])
    await expect(page.locator(".composer")).not_to_contain_text("Unfinished")
    assert not [url for url in page.requests if url.endswith("/edit")]
    await assert_sound(service.app)


async def test_a_deleted_conversation_has_no_box_and_its_draft_goes_to_a_new_chat(desk, browse):
    service, client, _ = await desk("One")
    page = await browse(service, "stream=s")
    await expect(answers(page)).to_have_count(1)
    await message_box(page).fill("Half")
    await client.delete("s")
    await expect(message_box(page)).to_have_count(0)
    await page.reload()
    await button(page, "Take your draft to a new chat").click()
    await page.keyboard.type(" done\n")
    await expect(answers(page)).to_have_text(["re: Half done"])
    assert address(page)["stream"] != "s"
    forgive_failed_requests(page)
    await assert_sound(service.app)


async def test_an_enter_before_the_list_of_mentions_ends_its_message(desk, browse):
    service, _, _ = await desk()
    page = await browse(service)
    await expect(message_box(page)).to_be_focused()
    async with held_back(page, "**/mentionable"):
        await page.keyboard.type("@nobody\nTwo\nThr")
    await expect(questions(page)).to_have_text(["@nobody", "Two"])
    await expect(message_box(page)).to_have_value("Thr")
    await assert_sound(service.app)
