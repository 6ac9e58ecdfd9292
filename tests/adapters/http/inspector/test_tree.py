"""Children, pending calls, steps, fallbacks and typed answers in a real browser."""

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, last_turn
from tests.support.turns import scripted
from tests.support.waiting import Desk, delegating, doing
from turnlog import Fallback, ToolContext, tool
from turnlog.domain.errors import ModelError
from turnlog.testing import ToolCall

pytestmark = pytest.mark.slow

MARKUP = "<img src=/bait onerror=window.ran=1>"
NO_MARKUP = "#root :is(script, img:not(.brand img))"


def items(page, name):
    return page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


@pytest.mark.parametrize("admin", [False, True], ids=["user", "operator"])
async def test_the_tree_leads_down_and_up_and_follows_its_turns(make_service, browse, admin):
    service = await make_service(**Desk().arguments)
    app, client = service.app, service.app.as_user("t1", "u1")
    waiting = await client.ask(doing(delegating(doing("refund", "export", delegating(MARKUP, "plain")))), "s")
    grandchild, child, top = [view.operation_id for view in await app.log()]
    page = await browse(service, "stream=s", admin=admin)
    tree, bar = items(page, "Tree of turns"), page.locator(".panel > .bar")
    await expect(tree.locator(".badge")).to_have_text(["waiting", "waiting", "completed"])
    assert [await it.get_attribute("aria-level") for it in await tree.all()] == ["1", "2", "3"]
    await expect(items(page, "Waits for").filter(has_text=f"result of export in {child}, until ")).to_have_count(1)
    await expect(page.locator(".stats")).to_contain_text("$0.7500")

    await page.get_by_label("As of").fill("1")
    await tree.last.get_by_role("link").click()
    await expect(bar).to_contain_text(grandchild)
    await expect(tree.locator("[aria-current=true]")).to_have_text(f"↳ plain {MARKUP}")
    await expect(items(page, "Events").first).to_contain_text(MARKUP)
    await expect(page.locator(NO_MARKUP)).to_have_count(0)
    await page.get_by_role("link", name=child, exact=True).click()
    await expect(bar).to_contain_text(child)
    await page.reload()
    await expect(items(page, "Waits for")).to_have_count(2)

    await button(last_turn(page), "Approve").click()
    await app.resolve(top, waiting.pending[0].tool_call_id, MARKUP, actor="jobs")
    await expect(tree.locator(".badge")).to_have_text(["completed"] * 3)
    await expect(items(page, "Waits for")).to_have_count(0)
    await expect(items(page, "Events").filter(has_text="resolved by")).to_contain_text([f"resolved by jobs: {MARKUP}"])
    await expect(page.locator(".waterfall")).to_contain_text("deferred · resolved by jobs")
    await page.get_by_role("link", name=top, exact=True).click()
    await expect(items(page, "Events").filter(has_text=f"delegate waits for the child {child}")).to_have_count(1)
    await expect(items(page, "Events").filter(has_text="resolved by")).to_have_count(1)
    await expect(page.locator(NO_MARKUP)).to_have_count(0)


async def test_the_list_of_turns_has_each_ones_parent_and_what_it_waits_for(make_service, browse):
    service = await make_service(**Desk().arguments)
    top = (await service.app.as_user("t1", "u1").ask(doing(delegating(doing("pick_date"))), "s")).operation_id
    page = await browse(service, "page=operations", admin=True)
    rows = page.locator("[aria-label='Latest turns'] tbody tr")
    await expect(rows).to_contain_text(["for the client's result of pick_date", "for the child op_"])
    await expect(rows.get_by_role("link", name="Child", exact=True)).to_have_count(1)
    await rows.first.get_by_role("link", name="Child", exact=True).click()
    await expect(page.locator(".panel > .bar")).to_contain_text(top)


async def test_a_fallback_steps_room_and_a_typed_answer_each_have_a_line(make_service, browse):
    @tool
    async def read(ctx: ToolContext) -> str:
        """A long page."""
        await ctx.step("fetch", lambda: MARKUP)
        return "word " * 800

    backup = scripted(*[[ToolCall("read", {})]] * 10, ['"seven"'], ["7"], id="backup", context_window=8_000)
    service = await make_service(model=Fallback(scripted([ModelError("Down.")], id="first"), backup), tools=[read])
    await service.app.as_user("t1", "u1").ask("Count", "s", output_type=int)
    page = await browse(service, "stream=s", admin=True)
    for kind, line in {
        "fell_back": "to backup, after model_error",
        "step_ended": f'fetch gave "{MARKUP}"',
        "room_made": "clipped and 0 summarised",
        "answer_rejected": "call 12: $: 'seven' is not of type 'integer'",
        "assistant_message": "output 7",
    }.items():
        await expect(items(page, "Events").filter(has_text=kind).first).to_contain_text(line)
    await expect(page.locator(".waterfall .fault").last).to_contain_text("rejected")
    await expect(page.locator(".waterfall").get_by_text("Step fetch")).to_have_count(10)
    await expect(page.locator(NO_MARKUP)).to_have_count(0)
