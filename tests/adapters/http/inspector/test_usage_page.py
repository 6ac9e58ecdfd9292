"""The Usage page: its figures say how sure they are, and agree with its labels and its address."""

import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests
from tests.support.operations import places
from tests.support.turns import assert_sound, scripted
from turnlog.events import UsageEvent


@pytest.mark.slow
async def test_the_figures_agree_with_their_labels_and_the_address(quick_service, browse):
    priced = UsageEvent(input_tokens=1_000, output_tokens=10, cost_usd="0.25")
    service = await quick_service(model=scripted(["Hi", priced], ["Hi"], id="m" * 150))
    for _ in range(2):
        await service.app.as_user("t1", "u" * 200).ask("Hello")
    [total] = await service.app.usage()
    sent, received = f"~{total.input_tokens:,}", f"~{total.output_tokens}"
    page = await browse(service, "page=usage", admin=True, width=1280)
    figures = ["2", sent, "0", received, "$0.2500+"]
    await expect(page.locator(".stat dd")).to_have_text(["$0.2500+", "2", sent, received])
    for name in ("By model", "By user", "By day and model"):
        await expect(page.get_by_label(name, exact=True).locator("td.number")).to_have_text(figures)
    await expect(page.get_by_text("The tokens of 1 call are estimated")).to_be_visible()
    bar = page.locator(".bars [title]")
    await expect(bar).to_have_attribute("title", re.compile(r": ~1(\.\d)?K$"))
    assert all(cell["right"] <= 1280 for cell in await places(page.locator("main td")))

    await button(page, "Cost").click()
    await button(page, "7 days").click()
    await page.reload()
    await expect(bar).to_have_attribute("title", re.compile(r": \$0\.2500\+$"))
    await expect(page.locator(".bars > div")).to_have_count(7)

    await page.route(re.compile("days=90$"), lambda route: route.abort())
    await button(page, "90 days").click()
    await expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    await expect(page.locator(".stat")).to_have_count(0)
    await page.go_back()
    await expect(button(page, "7 days")).to_have_attribute("aria-pressed", "true")
    await expect(page.locator(".bars > div")).to_have_count(7)
    forgive_failed_requests(page)
    await assert_sound(service.app)
