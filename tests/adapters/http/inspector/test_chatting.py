"""Chatting in a real browser."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests, last_turn, open_tab, refund, say, slide_to
from tests.support.service import token
from tests.support.turns import assert_sound, eventually, scripted, stall
from turnlog import Attachment
from turnlog.events import ThinkingDeltaEvent
from turnlog.testing import ToolCall

PNG = b"\x89PNG\r\n\x1a\n"


def waits_for(gate):
    async def wait():
        await gate.wait()

    return wait


async def test_chat_refresh_stop_approve_slide_and_fork(make_service, browse):
    gate = asyncio.Event()
    model = scripted(
        [ThinkingDeltaEvent(text="Greet them."), "**Hello** there, ", waits_for(gate), "and welcome."],
        ["This goes on", stall],
        ["Let me pay.", ToolCall("refund", {"order": 17})],
        ["It is paid."],
        ["Only in the fork."],
    )
    service = await make_service(model=model, tools=[refund])
    page = await browse(service)
    answer = last_turn(page).locator(".markdown")

    await say(page, "Good morning")
    await expect(answer.locator("strong")).to_have_text("Hello")
    assert "token" not in page.url
    await page.reload()
    await expect(answer).to_have_text("Hello there,")
    gate.set()
    await expect(answer).to_have_text("Hello there, and welcome.")
    await page.locator(".reasoning summary").click()
    await expect(page.locator(".reasoning .folded")).to_have_text("Greet them.")

    await say(page, "Talk for ever")
    await expect(answer).to_have_text("This goes on")
    await button(page, "Stop").click()
    await expect(last_turn(page).locator("footer .badge")).to_have_text("cancelled")
    await expect(answer).to_have_text("This goes on")

    await say(page, "Refund order 17")
    await expect(page.locator(".approval")).to_contain_text('"order": 17')
    await button(page, "Approve").click()
    await expect(answer.locator("p")).to_have_text(["Let me pay.", "It is paid."])
    await page.locator(".call summary").click()
    await expect(page.locator(".call")).to_contain_text("paid back 17")
    spans = ["Setup", "Model call 1", "Approval of refund", "refund", "Model call 2"]
    await expect(page.locator(".span:not(.stalled) > :first-child")).to_have_text(spans)

    first = (await service.app.log())[-1]
    await button(page.locator(".turn").first, "Inspect").click()
    await slide_to(page, service.app, first.operation_id, "assistant_delta")
    await expect(page.locator(".turn .markdown")).to_have_text(["Hello there,"])
    await button(page, "Back to now").click()
    await expect(page.locator(".turn")).to_have_count(3)

    await button(page.locator(".turn").first, "Fork").click()
    await expect(page.locator(".conversations a")).to_have_count(2)
    await expect(page.locator(".question")).to_have_text(["Good morning"])
    await say(page, "And here?")
    await expect(answer).to_have_text("Only in the fork.")
    await expect(button(last_turn(page), "Fork")).to_be_visible()
    assert [message.text for message in model.requests[-1].messages][::2] == ["Good morning", "And here?"]
    assert len(await service.app.as_user("t1", "u1").messages(first.stream_id)) == 6
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_denial_tells_the_model_why_and_arguments_are_shown_exactly(quick_service, browse):
    model = scripted([ToolCall("refund", {"order": 2**63 - 1})], ["Understood."])
    page = await browse(await quick_service(model=model, tools=[refund]))
    await say(page, "Refund it")
    await expect(page.locator(".approval")).to_contain_text("9223372036854775807")
    await page.get_by_label("Reason").fill("Wrong order")
    await button(page, "Deny").click()
    await expect(page.locator(".markdown")).to_have_text("Understood.")
    await expect(page.locator(".call .badge")).to_have_text("denied")
    assert "Wrong order" in model.requests[-1].messages[-1].parts[0].result


@pytest.mark.slow
async def test_regenerating_replaces_the_last_answer_and_forks_for_an_earlier_one(quick_service, browse):
    service = await quick_service(model=scripted(["A"], ["B"], ["B again"], ["A again"]))
    client = service.app.as_user("t1", "u1")
    for question in ("One", "Two"):
        await client.ask(question, "s")
    page = await browse(service, "stream=s")
    await button(last_turn(page), "Regenerate").click()
    await expect(page.locator(".markdown")).to_have_text(["A", "B again"])
    await button(page.locator(".turn").first, "Regenerate").click()
    await expect(page.locator(".markdown")).to_have_text(["A again"])
    assert [message.text for message in await client.messages("s")] == ["One", "A", "Two", "B again"]


@pytest.mark.slow
async def test_a_mention_and_a_selected_step_reach_the_model(quick_service, browse):
    model = scripted(["Seen."])
    service = await quick_service(model=model, domain="strategy")
    strategies = service.app.as_user("t1", "u1").strategies
    await strategies.create({"root": {"searchName": "proteases"}}, name="Cutters")
    here = await strategies.create({"root": {"searchName": "kinases", "displayName": "My kinases"}}, name="Here")
    page = await browse(service, f"stream={here.id}&tab=strategy")

    await page.locator(".node").click()
    await page.keyboard.type("Compare with @cu")
    await expect(page.get_by_role("listbox").get_by_role("option")).to_have_text([re.compile("Cutters")])
    await page.keyboard.press("Enter")
    await page.keyboard.press("Enter")

    await expect(page.locator(".markdown")).to_have_text("Seen.")
    await expect(page.locator(".question .chip")).to_have_text(["Step: My kinases", "@Cutters"])
    await expect(page.locator(".question p")).to_have_text("Compare with @Cutters")
    await expect(page.locator(".composer .chip")).to_have_count(0)
    (turn,) = await service.app.log()
    sent = json.dumps(await service.app.request(turn.operation_id))
    assert "has selected these steps" in sent and here.graph["steps"][0]["id"] in sent
    assert [mention.display_name for mention in turn.mentions] == ["Cutters"]
    await open_tab(page, "Events")
    await expect(page.locator(".events")).to_contain_text("message_end")


@pytest.mark.slow
async def test_conversations_are_searched_and_paged(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    for number in range(52):
        await service.app.as_user("t1", "u1").ask("About walruses" if number == 0 else "Other", f"a/b ?#{number}")
    page = await browse(service)
    links = page.locator(".conversations a")
    await expect(links).to_have_count(50)
    await button(page, "Older conversations").click()
    await expect(links).to_have_count(52)
    await page.keyboard.press("/")
    await expect(page.get_by_label("Search conversations")).to_be_focused()
    await page.keyboard.type("walrus")
    await expect(links).to_have_count(1)
    await links.click()
    await expect(page.locator(".question")).to_have_text("About walruses")


@pytest.mark.slow
async def test_a_thousand_turns_open_with_their_last_page(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."], context_window=2_000))
    client = service.app.as_user("t1", "u1")
    for number in range(1, 1_001):
        await client.ask(f"Question {number}", "long")
    page = await browse(service, "stream=long")
    questions = page.locator(".question")

    await expect(questions).to_have_text([f"Question {number}" for number in range(971, 1_001)])
    await expect(questions.last).to_be_in_viewport()
    await expect(page.locator(".events")).to_contain_text("message_end")
    assert {url for url in page.requests if "/messages" in url} == {
        f"{service.url}/api/v1/streams/long/messages?limit=30"
    }
    # The last turn's events and its records.
    assert len([url for url in page.requests if "/turns/" in url or "/v1/operations/" in url]) == 2

    await button(page, "Earlier turns").click()
    await expect(questions).to_have_text([f"Question {number}" for number in range(941, 1_001)])
    await expect(questions.nth(30)).to_be_in_viewport()


@pytest.mark.slow
async def test_a_message_whose_answer_was_lost_is_kept_and_sent_once(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    page = await browse(service)

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("**/api/v1/chat", lose_the_answer, times=1)
    box = page.get_by_label("Message", exact=True)
    await box.fill("Only once")
    await page.reload()
    await box.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    await expect(box).to_have_value("Only once")
    await box.press("Enter")
    await expect(page.locator(".markdown")).to_have_text("Fine.")
    assert [turn.text for turn in await service.app.log()] == ["Only once"]
    await page.get_by_role("link", name="New chat").click()
    await expect(page.get_by_text("Ask something")).to_be_visible()
    await expect(box).to_have_value("")
    forgive_failed_requests(page)


@pytest.mark.slow
async def test_an_answer_goes_on_when_its_server_is_killed_and_started_again(launch, sqlite_dsn, browse):
    server = await launch("--dsn", sqlite_dsn, "--app", "tests.adapters.http.inspector.restarting:app", lease_seconds=1)
    page = await browse(server)
    await say(page, "Hello")
    await expect(page.locator(".markdown")).to_have_text("A false start")
    await server.kill()
    await expect(last_turn(page).locator(".badge")).to_have_text("reconnecting")
    await server.start()
    await expect(page.locator(".markdown")).to_have_text("The second try")
    await expect(page.locator(".restart")).to_contain_text("because its worker stopped")
    await expect(page.get_by_text("can't be reached")).to_have_count(0)
    await expect(page.locator(".span.fault")).to_contain_text("interrupted")
    await button(page, "Stop").click()
    await expect(last_turn(page).locator(".badge")).to_have_text("cancelled")
    forgive_failed_requests(page)


@pytest.mark.slow
async def test_an_attachment_is_downloaded(quick_service, browse):

    service = await quick_service(model=scripted(["Fine."]))
    await service.app.as_user("t1", "u1").ask("Look", "s", attachments=[Attachment(PNG, name="plot.png")])
    page = await browse(service, "stream=s")
    async with page.expect_download() as started:
        await page.get_by_role("button", name="plot.png").click()
    download = await started.value
    assert (download.suggested_filename, (await download.path()).read_bytes()) == ("plot.png", PNG)


@pytest.mark.slow
async def test_the_link_that_serve_prints_is_signed_in(launch, sqlite_dsn, browse, tmp_path):
    server = await launch("--dsn", sqlite_dsn, auth_secret="", model="mock", env={"XDG_STATE_HOME": tmp_path})
    await eventually(lambda: "Inspector: " in server.output)
    page = await browse(server, link=re.search(r"Inspector: (\S+)", server.output)[1])
    await say(page, "Hello")
    await expect(page.locator(".markdown")).to_have_text("[mock] Responding to: Hello")
    await expect(page.locator(".sidebar footer")).to_contain_text("operator")


@pytest.mark.slow
async def test_without_a_token_the_page_asks_for_one(quick_service, browse):
    service = await quick_service(model="mock")
    page = await browse(service, link=service.url)
    await page.get_by_label("Token").fill(token(exp=1))
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("expired")
    await page.get_by_label("Token").fill(f" {token()} ")
    await page.keyboard.press("Enter")
    await button(page, "Sign out").click()
    await page.reload()
    await expect(page.get_by_label("Token")).to_be_visible()
    forgive_failed_requests(page)
