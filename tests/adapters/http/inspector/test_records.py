"""A host's events, records and ratings in a real browser."""

import pytest
from playwright.async_api import expect

from tests.support.documents import Audited, Cited, citing
from tests.support.inspector import button, last_turn, say

pytestmark = pytest.mark.slow

MARKUP = "<img src=/bait onerror=window.ran=1><script>window.ran=1</script>"


async def test_they_show_by_name_and_as_text_and_internal_ones_only_to_operators(make_service, browse):
    service = await make_service(**citing())
    client = service.app.as_user("t1", "u1")
    await client.ask("Unrated", "other")
    turn = (await client.ask(MARKUP, "s")).operation_id
    await client.record(Cited(document_id=1, quote=MARKUP), operation_id=turn)
    await client.record(Audited(note="seen"), operation_id=turn)
    await client.rate(turn, "down", comment=MARKUP)
    no_markup = "#root :is(script, img:not(.brand img))"

    for admin in (False, True):
        page = await browse(service, "stream=s", admin=admin)
        events, records = (page.get_by_role("list", name=name) for name in ("Events", "Recorded about this turn"))
        cited = events.get_by_role("listitem").filter(has_text="docs.cited")
        await expect(cited).to_contain_text(f'{{"document_id":7,"quote":"{MARKUP}"}}')
        await expect(events.get_by_text("docs.audited")).to_have_count(int(admin))
        await expect(records.get_by_role("listitem")).to_contain_text([MARKUP, *["docs.audited"] * admin, "turn_rated"])
        await expect(records.get_by_role("listitem")).to_have_count(2 + admin)
        await expect(page.locator(".panel .rating")).to_have_text(f"rated down {MARKUP}")
        await records.get_by_role("button").first.click()
        await expect(records.locator(".code")).to_contain_text('"document_id": 1')
        await cited.get_by_role("button").click()
        await expect(cited.locator(".code")).to_contain_text('"tool_call_id"')
        await expect(page.locator(no_markup)).to_have_count(0)

    await page.get_by_role("link", name="Operations").click()
    rows = page.locator("[aria-label='Latest turns'] tbody tr")
    await expect(rows).to_have_count(2)
    await button(page.get_by_role("group", name="Rating"), "Down").click()
    await expect(rows).to_contain_text([f"Rated down: {MARKUP}"])
    await expect(rows).to_have_count(1)
    await expect(page.locator(no_markup)).to_have_count(0)


async def test_an_answer_is_rated_and_the_rating_withdrawn(make_service, browse):
    service = await make_service(**citing())
    page = await browse(service)
    await say(page, "Hi")
    good, bad = (button(last_turn(page), name) for name in ("Good answer", "Bad answer"))
    await bad.click()
    await expect(page.locator(".panel .rating")).to_have_text("rated down")
    await good.click()
    await expect(page.locator(".panel .rating")).to_have_text("rated up")
    await page.reload()
    await expect(good).to_have_attribute("aria-pressed", "true")
    assert len(await service.app.log(rating="up")) == 1

    await good.click()
    await expect(good).to_have_attribute("aria-pressed", "false")
    await expect(page.locator(".panel .rating")).to_have_count(0)
    assert await service.app.log(rating="up") == []

    await service.app.as_user("t1", "u2").ask("Theirs", "s")
    operator = await browse(service, "stream=s&user=u2", admin=True)
    await expect(button(last_turn(operator), "Inspect")).to_be_visible()
    await expect(button(operator, "Good answer")).to_have_count(0)
