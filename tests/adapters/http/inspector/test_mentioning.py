"""`@` in the message box, and the steps that are selected for a message."""

import json

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests, message_box
from tests.support.message_box import chips_of, held_back
from tests.support.turns import assert_sound, scripted
from turnlog.testing import ToolCall

PLAN = {"root": {"searchName": "kinases"}}


def offered(page):
    return page.get_by_role("listbox").get_by_role("option").locator("span")


async def mentioned(service):
    return [mention.id for mention in (await service.app.log())[0].mentions]


async def test_a_mention_is_found_by_its_conversation_and_follows_the_text(make_service, browse):
    builds = [ToolCall("create_step", {"search_name": "kinases"})], ["Seen."]
    service = await make_service(model=scripted(*builds * 3), domain="strategy")
    client = service.app.as_user("t1", "u1")
    titles = {"a": "Résumé of kinases", "b": "A week in Rome", "c": "A week in Rome"}
    for stream, title in titles.items():
        await client.ask(title, stream)
    named = await client.strategies.create(PLAN, name="Cutters")
    await client.rename(named.id, "Straße der Enzyme")
    page = await browse(service, "stream=a&tab=strategy")
    box, keys = message_box(page), page.keyboard

    await page.locator(".node").click()
    await box.click()
    await keys.type("@")
    await expect(offered(page)).to_have_text(["Cutters", *reversed(titles.values())])
    await keys.type("KINASES resume")
    await expect(offered(page)).to_have_text(["Résumé of kinases"])
    await keys.type("\nand @enzyme strasse")
    await expect(offered(page)).to_have_text(["Cutters"])
    await keys.type("\n@rome week")
    await offered(page).first.click()
    await keys.type("@rome")
    await offered(page).last.click()
    text = "@Résumé of kinases and @Cutters @A week in Rome @A week in Rome (2) "
    await expect(box).to_have_value(text)

    await box.fill(text.replace("@A week in Rome @", "@"))
    await button(page, "Remove @Cutters").click()
    await page.reload()
    await expect(chips_of(page)).to_have_text(["Step: kinases", "@Résumé of kinases", "@A week in Rome (2)"])
    await box.press("Enter")
    await expect(page.locator(".markdown")).to_have_count(2)
    await expect(chips_of(page)).to_have_count(0)
    assert await mentioned(service) == ["a", "b"]
    request = json.dumps(await service.app.request((await service.app.log())[0].operation_id))
    assert "## Strategy `A week in Rome`" in request and "has selected these steps" in request
    await assert_sound(service.app)


@pytest.mark.slow
async def test_the_list_takes_no_text_and_no_enter_that_is_not_its_own(quick_service, browse):
    service = await quick_service(model=scripted(["Seen."]))
    cutters = await service.app.as_user("t1", "u1").strategies.create(PLAN, name="Cutters")
    page = await browse(service)
    box, keys, questions = message_box(page), page.keyboard, page.locator(".question p")

    async def ends_as(text, mentions):
        await expect(questions.last).to_have_text(text)
        assert await mentioned(service) == mentions

    await box.fill("with the rest")
    await keys.press("Home")
    await keys.type("See @")
    await expect(offered(page)).to_have_count(1)
    await keys.press("End")
    await keys.press("Enter")
    await ends_as("See @with the rest", [])

    await box.fill(" with the rest")
    await keys.press("Home")
    async with held_back(page, "**/mentionable"):
        await keys.type("See @cu\n")
    await expect(box).to_have_value("See @Cutters with the rest")
    await keys.press("Enter")
    await ends_as("See @Cutters with the rest", [cutters.id])

    async with held_back(page, "**/mentionable"):
        await keys.type("@cu\n, typed")
    await expect(box).to_have_value("@Cutters, typed")
    await keys.type(" on\n")
    await ends_as("@Cutters, typed on", [cutters.id])

    async with held_back(page, "**/mentionable"):
        await keys.type("Ask @nobody\n")
    await ends_as("Ask @nobody", [])
    await keys.type("Mail me@cu\n")
    await ends_as("Mail me@cu", [])

    async with held_back(page, "**/mentionable", then=lambda route: route.abort()):
        await keys.type("@cu\n")
    await expect(page.locator(".composer .problem")).to_contain_text("no list to pick a mention from")
    await expect(box).to_have_value("@cu")
    forgive_failed_requests(page)
    await assert_sound(service.app)
