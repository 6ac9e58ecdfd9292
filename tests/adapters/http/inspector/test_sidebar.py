"""The list of conversations, and its search."""

import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import address_has, button, forgive_failed_requests
from tests.support.turns import assert_sound, scripted

LISTS = re.compile(r"/streams\?")


async def test_a_search_shows_its_hit_and_opens_there(make_service, browse):
    service = await make_service(model=scripted(["Fine."]))
    client = service.app.as_user("t1", "u1")
    said = "After a long and rather winding start, my <b>Résumé</b> of a week in Rome"
    turns = [await client.ask(said if number == 3 else f"Question {number}", "long") for number in range(36)]
    await client.ask("Other", "other")
    page = await browse(service)
    links, search = page.locator(".conversations a"), page.get_by_label("Search conversations")

    await search.fill("rome RESUME")
    await expect(links.locator("mark")).to_have_text(["Résumé", "Rome"])
    await expect(links.locator(".excerpt")).to_contain_text("<b>Résumé</b> of a week")
    await links.click()
    await expect(page.locator(".question", has_text="Rome")).to_be_in_viewport()
    assert all(part in page.url for part in ("user=u1", f"turn={turns[3].operation_id}", "q=rome+RESUME"))
    await page.reload()
    await expect(search).to_have_value("rome RESUME")
    await expect(links).to_have_count(1)

    await page.route(LISTS, lambda route: route.abort())
    await search.fill("other")
    await expect(page.locator(".conversations .problem")).to_be_visible()
    await expect(links).to_have_count(0)
    await page.unroute(LISTS)
    await button(page.locator(".conversations"), "Try again").click()
    await expect(links.locator("> .clip")).to_have_text(["Other"])
    await page.go_back()
    await expect(search).to_have_value("rome RESUME")
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
@pytest.mark.parametrize("admin", [False, True])
async def test_forks_differ_and_all_pages_follow_changes(quick_service, browse, admin):
    service = await quick_service(model=scripted(["Fine."]))
    client = service.app.as_user("t1", "u1")
    for number in range(52):
        await client.ask(f"Topic {number}", f"s{number}")
    first = await client.ask("Plan a trip", "trip")
    await client.regenerate((await client.ask("To Oslo", "trip")).operation_id)
    for place in ("To Rome", "To Lima"):
        await client.ask(place, await client.fork(first.operation_id))
    page = await browse(service, admin=admin)
    links = page.locator(".conversations a")
    trips = links.filter(has_text="Plan a trip")
    await expect(trips.locator(".branch")).to_have_text(["↳ To Lima", "↳ To Rome"])
    await expect(trips.locator(".facts")).to_contain_text(["2 turns · fork", "2 turns · fork", "2 turns"])

    await button(page, "Older conversations").click()
    await expect(links).to_have_count(55)
    await client.delete("s0")
    await client.ask("Again", "s1")
    await page.evaluate("dispatchEvent(new Event('focus'))")
    await expect(links.first).to_contain_text("Topic 1")
    await expect(links).to_have_count(54)
    await expect(links.last).to_contain_text("Topic 2")
    await assert_sound(service.app)


@pytest.mark.slow
async def test_on_a_phone_targets_are_large_and_long_names_fit(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    await service.app.as_user("t1", "u" * 120).ask("W" * 300, "s")
    page = await browse(service, admin=True, width=390)
    await button(page, "Menu").click()
    await page.get_by_label("Search conversations").fill("www")
    await expect(page.locator(".conversations mark").first).to_be_visible()
    targets = page.locator(":is(.sidebar, .composer) :is(a, button, input, textarea):visible")
    for box in await targets.evaluate_all("all => all.map((target) => target.getBoundingClientRect().toJSON())"):
        assert min(box["width"], box["height"]) >= 40 and box["right"] <= 390
    assert await page.locator(".conversations").evaluate("list => list.scrollWidth <= list.clientWidth")
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_hit_in_an_added_message_opens_there(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    client = service.app.as_user("t1", "u1")
    texts = ["A week in Rome" if number == 3 else f"Note {number}" for number in range(70)]
    added = await client.import_messages("s", [{"role": "user", "content": text} for text in texts])
    await client.ask("Last", "s")
    page = await browse(service, "q=rome")
    await page.locator(".conversations a").click()
    for _ in ("clicked", "reloaded"):
        await expect(page.locator(".found .question")).to_have_text("A week in Rome")
        await expect(page.locator(".found")).to_be_in_viewport()
        await address_has(page, stream="s", message=added.message_ids[3], q="rome")
        await page.reload()
    await assert_sound(service.app)
