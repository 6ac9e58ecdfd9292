"""Looking inside turns in a real browser."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests, open_tab, refund, slide_to
from tests.support.memory import Chat, fact, op
from tests.support.strict_provider.fixtures import provider  # noqa: F401
from tests.support.strict_provider.server import WIRES
from tests.support.turns import scripted
from turnlog import tool
from turnlog.events import ThinkingDeltaEvent, UsageEvent
from turnlog.testing import ToolCall

pytestmark = pytest.mark.slow

MARKUP = '<img src=/bait onerror="window.ran=1"><script>window.ran=1</script>'


async def test_markup_stays_text_and_an_image_fetches_nothing(quick_service, browse):
    @tool
    def echo(text: str) -> str:
        """Say it back."""
        return text

    links = "![plot](/bait.png) [run](javascript:window.ran=1) [here](/bait) [mail](mailto:a@example.org)"
    model = scripted(
        [
            ThinkingDeltaEvent(text=MARKUP),
            ToolCall("echo", {"text": MARKUP}),
            ToolCall("create_step", {"search_name": "kinases", "display_name": MARKUP}),
        ],
        [f"{MARKUP}\n\nIn a line: <pre>{MARKUP}</pre> <style>*{{color:red}}</style>\n\n{links}"],
    )
    service = await quick_service(model=model, tools=[echo], domain="strategy", enable_hms=True)
    client = service.app.as_user("t1", "u1")
    await client.memory.remember(MARKUP)
    await client.ask(MARKUP, "s")
    page = await browse(service, "stream=s&tab=strategy", admin=True)

    async def stays_text(selector):
        await expect(page.locator(selector).first).to_contain_text(MARKUP)
        await expect(page.locator("#root :is(script, style, img:not(.brand img))")).to_have_count(0)

    await page.locator(".call summary").first.click()
    await page.locator(".reasoning summary").click()
    for selector in (".question", ".markdown", ".call .folded", ".reasoning .folded", ".node", "h1", ".conversations"):
        await stays_text(selector)
    await expect(page.locator(".markdown")).to_contain_text(f"<pre>{MARKUP}</pre> <style>")
    await expect(page.locator(".markdown")).to_contain_text(links.partition(" [mail]")[0])
    await expect(page.locator(".markdown a")).to_have_text(["mail"])
    await expect(page.locator(".markdown a[href]")).to_have_text(["mail"])
    await open_tab(page, "Memory")
    await stays_text(".recall")
    await button(page, "Today").click()
    await stays_text(".graph[aria-label=Memory]")
    await open_tab(page, "Events")
    await stays_text(".events")
    await page.get_by_role("link", name="Operations").click()
    await stays_text("[aria-label='Latest turns']")
    assert await page.evaluate("() => window.ran") is None
    assert [url for url in page.requests if "bait" in url] == []

    # The policy holds even if the page's own code slips.
    with pytest.raises(Exception, match="TrustedHTML"):
        await page.evaluate("markup => { document.body.innerHTML = markup }", MARKUP)
    page.errors[:] = [error for error in page.errors if "TrustedHTML" not in error]


async def test_the_strategy_graph_follows_the_slider(make_service, browse):
    steps = [[ToolCall("create_step", {"search_name": name})] for name in ("kinases", "proteases")]
    service = await make_service(model=scripted(*steps, ["Built."]), domain="strategy")
    client = service.app.as_user("t1", "u2")
    turn = await client.ask("Build it", "s")
    counts = [str(step["estimatedSize"]) for step in (await client.strategies.get("s")).graph["steps"]]
    page = await browse(service, "stream=s&user=u2&tab=strategy", admin=True)

    await expect(page.locator(".node .mono")).to_have_text(counts)
    await slide_to(page, service.app, turn.operation_id, "tool_call_end", admin=True)
    await expect(page.locator(".node .mono")).to_have_text(counts[:1])
    await page.keyboard.press("ArrowLeft")
    await expect(page.get_by_text("No steps at this event")).to_be_visible()
    await expect(page.locator(".call .badge")).to_have_text("running")
    await page.keyboard.press("Escape")
    await expect(page.locator(".node .mono")).to_have_text(counts)
    await expect(page.get_by_label("Message", exact=True)).to_have_count(0)


async def test_a_large_strategy_opens_on_its_result(quick_service, browse):
    service = await quick_service(model="mock", domain="strategy")
    step = {"searchName": "kinases"}
    for number in range(25):
        inputs = {"primaryInput": step, "secondaryInput": {"searchName": "proteases"}}
        step = {"searchName": "__combine__", "operator": "UNION", "displayName": f"Union {number}", **inputs}
    strategy = await service.app.as_user("t1", "u1").strategies.create({"root": step})
    page = await browse(service, f"stream={strategy.id}&tab=strategy")
    await expect(page.locator(".node")).to_have_count(51)
    await expect(page.locator(".node", has_text="Union 24")).to_be_in_viewport()


async def test_the_memory_graph_marks_what_the_turn_recalled(quick_service, browse):
    chat = Chat()
    service = await quick_service(model=chat.model, enable_hms=True)
    client = service.app.as_user("t1", "u1")
    likes = op("create_edge", source="dog", target="ball", relationship="LIKES")
    await chat.say(client, "Hi", fact("dog", "Rex"), fact("ball", "Red"), likes)
    turn = await chat.say(client, "What is my dog called?", stream_id="s")
    await client.memory.remember("Learned afterwards")
    recalled = [item for item in await service.app.replay(turn.operation_id) if item.type == "activation"]
    page = await browse(service, "stream=s&tab=memory&view=today")

    await expect(page.locator(".node.recalled")).to_have_count(len(recalled))
    await expect(page.locator(".node:not(.recalled)", has_text="Learned afterwards")).to_be_visible()
    await page.locator(".node.recalled", has_text="Rex").click()
    await expect(page.locator(".entry")).to_contain_text("→ LIKES")
    await slide_to(page, service.app, turn.operation_id, "user_message")
    await expect(page.locator(".node.recalled")).to_have_count(0)


async def test_an_operator_sees_the_request_that_the_provider_got(quick_service, browse, provider):  # noqa: F811
    provider.queue(["Hello."])
    service = await quick_service(model=provider.model(WIRES[0]))
    await service.app.as_user("t1", "u1").ask("Hi", "s")

    page = await browse(service, "stream=s", admin=True)
    await expect(page.locator(".events")).to_contain_text("model_request")
    await page.get_by_role("tab", name="Events").press("ArrowRight")
    await expect(page.locator(".request .badge")).to_have_text("matched")
    assert json.loads(await page.locator(".request > .code").text_content()) == provider.requests[0].body

    page = await browse(service, "stream=s&tab=request")
    await expect(page.locator(".events")).to_contain_text("message_end")
    await expect(page.locator(".events")).not_to_contain_text("model_request")
    await expect(page.get_by_role("tab")).to_have_text(["Events", "Strategy", "Memory"])
    await expect(page.locator(".pages a")).to_have_text(["Usage"])


async def test_an_operator_decides_for_another_user_and_sees_the_bill(quick_service, browse):
    bill = UsageEvent(input_tokens=1_200, output_tokens=30, cost_usd="0.25")
    model = scripted([ToolCall("refund", {"order": 17}), bill], ["Paid.", bill])
    service = await quick_service(model=model, tools=[refund])
    await service.app.as_user("t1", "u2").ask("Refund me", "s")
    page = await browse(service, "page=operations", admin=True)

    await expect(page.get_by_label("Projectors")).to_contain_text("streams v")
    await page.get_by_label("Decide in their place").check()
    await button(page, "Approve").click()
    await expect(page.get_by_text("No tool call is waiting.")).to_be_visible()
    await page.get_by_role("link", name="Refund me", exact=True).click()
    await expect(page.locator(".markdown")).to_have_text("Paid.")
    await expect(page.locator(".stat dd")).to_have_text([re.compile("s$"), re.compile("s$"), "2,400", "60", "$0.5000"])
    await page.get_by_role("link", name="Usage").click()
    await expect(page.get_by_label("By model").locator("td")).to_have_text(
        ["scripted", "2", "2,400", "0", "60", "$0.5000"]
    )
    await expect(page.locator(".bars [title]")).to_have_attribute("title", re.compile("scripted: 2.5K$"))


async def test_nothing_is_wider_than_a_phone(quick_service, browse):
    word = "x" * 300
    service = await quick_service(model=scripted([f"{word}\n\n```\n{word}\n```\n\n|{word}|\n|-|\n|1|"]))
    await service.app.as_user("t1", "u1").ask(word, "s")
    page = await browse(service, "stream=s", admin=True, width=360)
    frames, too_wide = page.locator("html, .transcript, .panel, .sheet"), "all => all.some(e => e.scrollWidth > 360)"

    await button(page, "Details").click()
    await expect(page.locator(".events")).to_contain_text("message_end")
    assert not await frames.evaluate_all(too_wide)
    for name in ("Usage", "Operations"):
        await button(page, "Menu").click()
        await page.get_by_role("link", name=name).click()
        await expect(page.locator("h1")).to_have_text(name)
        await expect(page.locator("table").nth(1)).to_be_visible()
        assert not await frames.evaluate_all(too_wide)


async def test_a_failed_turn_and_an_unknown_conversation_say_why(quick_service, browse):
    service = await quick_service(model=scripted([RuntimeError("a private detail")]))
    await service.app.as_user("t1", "u1").ask("Hi", "s")
    page = await browse(service, "stream=s")
    await expect(page.locator(".turn .problem")).to_contain_text("The turn failed")
    await expect(page.locator(".events")).to_contain_text("message_end")
    await expect(page.locator(".events")).not_to_contain_text("diagnostic")
    await page.goto(f"{service.url}/#stream=nothing")
    await expect(page.get_by_role("alert")).to_contain_text("No conversation 'nothing'")
    forgive_failed_requests(page)
