"""Where a turn's time went, and why something failed, in a real browser."""

import asyncio
import re
import shutil

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, open_tab, refund
from tests.support.service import ROOT, token
from tests.support.strict_provider import Call, HttpError
from tests.support.strict_provider.fixtures import provider  # noqa: F401
from tests.support.turns import assert_sound, crash, eventually, scripted, stall, until
from turnlog import Turnlog, tool
from turnlog.testing import ToolCall

SECONDS = re.compile(r"^\d+\.\d\d s$")
HIDE = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
}"""


def bar(page, label):
    return page.locator(".span").filter(has=page.locator("> :first-child").get_by_text(label, exact=True))


def state(page):
    return page.locator(".panel > .bar .badge")


async def extent(span):
    """Where a bar starts and ends, in per cent of the turn. Read it once the turn has ended."""
    left, width = await span.locator(".track i").first.evaluate("it => [it.style.left, it.style.width].map(parseFloat)")
    return left, left + width


async def follow_each_other(*spans):
    edges = [edge for span in spans for edge in await extent(span)]
    assert edges == pytest.approx(sorted(edges), abs=0.01)


@pytest.mark.slow
async def test_a_running_tool_grows_and_sequential_ones_follow_each_other(quick_service, browse):
    gates = {"first": asyncio.Event(), "second": asyncio.Event()}

    def gated(name):
        async def run() -> str:
            """Wait."""
            await gates[name].wait()
            return name

        return tool(name=name, sequential=True)(run)

    model = scripted([ToolCall("first"), ToolCall("second")], ["Done."])
    service = await quick_service(model=model, tools=[*map(gated, gates)])
    await service.api.start("Go", "s")
    page = await browse(service, "stream=s")
    first, second = bar(page, "first"), bar(page, "second")

    await expect(first.locator(".mono")).to_have_text(SECONDS)
    await expect(second).to_contain_text("waits for the call before it")
    await expect(state(page)).to_have_text("running")
    gates["first"].set()
    await expect(second).to_contain_text("running")

    # A hidden tab asks for nothing more, and catches up when it is shown.
    await page.clock.install()
    async with page.expect_response(re.compile("/events")):
        await page.evaluate(HIDE, False)
    await page.evaluate(HIDE, True)
    await page.clock.run_for(5_000)
    asked = len(page.requests)
    await page.clock.run_for(30_000)
    assert [url for url in page.requests[asked:] if "/_inspector/turns/" in url] == []
    gates["second"].set()
    await page.evaluate(HIDE, False)
    await expect(state(page)).to_have_text("completed")

    labels = ["Setup", "Model call 1", "first", "second", "Model call 2"]
    await expect(page.locator(".span:not(.stalled) > :first-child")).to_have_text(labels)
    await follow_each_other(first, second, bar(page, "Model call 2"))
    await assert_sound(service.app)


async def test_a_wait_for_a_worker_is_charged_to_nobody_else(make_service, make_app, browse):
    arguments = {"model": scripted([ToolCall("refund", {"order": 1}, id="c1")], ["Paid", stall]), "tools": [refund]}
    service = await make_service(**arguments, worker=False)
    client = service.app.as_user("t1", "u1")
    worker = await make_app(**arguments)
    turn = (await client.ask("Refund", "s")).operation_id
    await worker.__aexit__(None, None, None)
    page = await browse(service, f"stream=s&turn={turn}")
    await expect(state(page)).to_have_text("waiting")

    await client.decide(turn, "c1")
    await expect(state(page)).to_have_text("no worker")
    await expect(page.locator(".standing")).to_contain_text("no worker has taken it")
    await expect(bar(page, "No worker").last.locator(".mono")).to_have_text(SECONDS)
    worker = await make_app(**arguments, lease_seconds=1)
    await until(client, turn, "assistant_delta")
    later = await service.api.start("And?", "s")
    crash(worker)
    await expect(state(page)).to_have_text("abandoned")
    await expect(bar(page, "Model call 2")).to_contain_text("interrupted")

    await make_app(model=scripted(["Done"]), tools=[refund])
    await expect(state(page)).to_have_text("completed")
    after_approval = [
        bar(page, label).last for label in ("No worker", "refund", "Model call 2", "Abandoned", "Attempt 3")
    ]
    await follow_each_other(bar(page, "Approval of refund"), *after_approval)
    await page.goto(f"{service.url}/#stream=s&turn={later}")
    await expect(bar(page, "Queued")).to_contain_text("behind an earlier turn")
    await client.wait(later)
    await assert_sound(service.app)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["expiry", "cancel"])
async def test_a_waiting_calls_bar_ends_at_its_expiry_or_cancel(open_app, serve, browse, tmp_path, ending):
    arguments = {"model": scripted([ToolCall("refund", {"order": 1}, id="c1")], ["Not paid."]), "tools": [refund]}
    path, timeout = tmp_path / "log.db", {"approval_timeout_seconds": 3} if ending == "expiry" else {}
    async with Turnlog(path, **arguments, **timeout) as worker:
        turn = (await worker.as_user("t1", "u1").ask("Refund", "s")).operation_id
    service = await serve(await open_app(path, **arguments, worker=False))
    page = await browse(service, f"stream=s&turn={turn}")
    if ending == "cancel":
        await service.api.post(f"/operations/{turn}/cancel")
    approval, idle = bar(page, "Approval of refund"), bar(page, "No worker").last
    await expect(state(page)).to_have_text("no worker")
    await expect(idle.locator(".mono")).to_have_text(SECONDS)
    waited = await approval.locator(".mono").inner_text()

    await open_app(path, **arguments)
    await expect(state(page)).to_have_text("cancelled" if ending == "cancel" else "completed")
    await expect(approval.locator(".mono")).to_have_text(waited)
    assert (await extent(approval))[1] == pytest.approx((await extent(idle))[0], abs=0.1)
    await assert_sound(service.app)


async def test_a_failure_shows_its_cause_and_a_bar_opens_its_request(make_service, browse, provider):  # noqa: F811
    @tool
    def look_up() -> str:
        """Fail."""
        raise KeyError("no such order")

    provider.queue(HttpError(529, "Overloaded", {"retry-after": "0.3"}), [Call("look_up", {})], ["Sorry."])
    service = await make_service(model=provider.model("anthropic"), tools=[look_up])
    await service.app.as_user("t1", "u1").ask("Hi", "s")
    page = await browse(service, "stream=s", admin=True)

    labels = ["Setup", "Model call 1", "Waiting to retry", "Attempt 2", "look_up", "Model call 3"]
    await expect(page.locator(".span:not(.stalled) > :first-child")).to_have_text(labels)
    await expect(bar(page, "Model call 1")).to_contain_text("(HTTP 529): Overloaded")
    await expect(bar(page, "Waiting to retry")).to_contain_text("the provider asked for 300 ms")
    await follow_each_other(*(bar(page, label) for label in labels))
    await expect(bar(page, "look_up").locator("small")).to_have_text(["error", "KeyError: 'no such order'"])
    await expect(page.locator(".events")).to_contain_text("look_up, error: KeyError: 'no such order'")

    await open_tab(page, "Request")
    picked = page.get_by_role("group", name="Model call").locator("[aria-pressed=true]")
    await button(page.locator(".tab"), "1").click()
    await expect(page).to_have_url(re.compile("attempt=1"))
    await page.reload()
    await expect(picked).to_have_text("1")
    await bar(page, "Model call 3").click()
    await expect(picked).to_have_text("3")
    await expect(page).to_have_url(re.compile("attempt=3"))
    await expect(page.locator(".request > .code")).to_contain_text("tool_result")
    await page.route("**/requests/2", lambda route: route.fulfill(body="{"))
    await button(page.locator(".tab"), "2").click()
    await expect(page.locator(".tab .problem")).to_be_visible()
    await expect(page.locator(".request")).to_have_count(0)

    page = await browse(service, "stream=s")
    await expect(page.locator(".span:not(.stalled) > :first-child")).to_have_text(labels)
    await expect(page.locator(".panel")).not_to_contain_text(re.compile("Overloaded|KeyError"))
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_lost_workers_calls_are_cut_off_and_only_one_runs_again(open_app, serve, browse, tmp_path):
    runs = []

    def stalling(name, **options):
        async def run() -> str:
            """Stall the first time."""
            runs.append(name)
            return "ok" if runs.count(name) > 1 else await stall()

        return tool(name=name, **options)(run)

    tools = [stalling("read", idempotent=True), stalling("pay")]
    model = scripted([ToolCall("read"), ToolCall("pay")], ["Done."])
    worker = await open_app(tmp_path / "log.db", model=model, tools=tools, lease_seconds=1)
    await worker.as_user("t1", "u1").start_chat_stream("Go", "s")
    await eventually(lambda: len(runs) == 2)
    crash(worker)
    service = await serve(await open_app(tmp_path / "log.db", model=model, tools=tools))
    page = await browse(service, "stream=s")

    await expect(state(page)).to_have_text("completed")
    labels = ["Setup", "Model call 1", "read", "pay", "read", "Model call 2"]
    await expect(page.locator(".span:not(.stalled) > :first-child")).to_have_text(labels)
    await expect(bar(page, "pay")).to_contain_text("unknown")
    await expect(bar(page, "read").last).to_contain_text("run again")
    await follow_each_other(bar(page, "read").first, bar(page, "Abandoned"), bar(page, "read").last)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_turn_of_the_first_release_still_draws(open_app, serve, browse, tmp_path):
    shutil.copy(ROOT / "tests/fixtures/format1/log.db", path := tmp_path / "old.db")
    service = await serve(await open_app(path, worker=False))
    turn = (await service.app.log(stream_id="provider"))[-1].operation_id
    address = f"token={token('north', 'ada', admin=True)}&stream=provider&turn={turn}&tab=request"
    page = await browse(service, link=f"{service.url}/#{address}")
    labels = ["Setup", "Model call 1", "Attempt 2", "look_up", "broken", "Model call 3"]
    await expect(page.locator(".span:not(.stalled, .retry) > :first-child")).to_have_text(labels)
    await expect(bar(page, "broken")).to_contain_text("RuntimeError: out of order")
    await expect(page.locator(".request")).to_contain_text("was not logged, so they are sorted")
