"""Memory and the strategy as a turn had them, whatever has happened since."""

import pytest
from playwright.async_api import expect

from tests.support.inside import owner_of, parts
from tests.support.inspector import button, slide_to
from tests.support.memory import Chat, fact, op
from tests.support.turns import assert_sound, scripted
from turnlog.testing import ToolCall


def rows(page, name):
    return page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


async def inside(api, operation_id, what, **params):
    return (await api.get(f"{api.url}/_inspector/turns/{operation_id}/{what}", params=params)).json()


async def test_the_memory_tab_shows_what_was_recalled_then_and_why(make_service, browse):
    chat = Chat()
    service = await make_service(model=chat.model, enable_hms=True)
    client = service.app.as_user("t1", "u1")
    link = op("create_edge", source="city", target="cafe", relationship="HAS")
    await chat.say(client, "Hi", fact("city", "Paris"), fact("cafe", "Flore"), link)
    await client.memory.remember("Allergic to nuts", importance=9)
    await client.memory.remember("Call the dentist", "prospective", at="2020-01-01")
    turn = await chat.say(client, "Which city?", fact("dog", "Rex"), stream_id="s")
    await chat.say(client, "Berlin now, and no cafe", fact("city", "Berlin"), op("retract_node", id="cafe"))
    page = await browse(service, "stream=s&tab=memory&details=1", width=390)
    recalled = rows(page, "Recalled")

    for text, reason in {"City: Paris": "match", "Flore": "link", "nuts": "importance", "dentist": "reminder"}.items():
        await expect(recalled.filter(has=page.locator(".plain", has_text=text)).locator(".badge")).to_have_text(reason)
    await expect(recalled.filter(has_text="Today:")).to_contain_text("Today: City: Berlin")
    await expect(recalled.locator(".retracted")).to_have_text("Cafe: Flore")
    await expect(rows(page, "Stored").filter(has_text="Dog: Rex")).to_contain_text("stored")
    small = "all => all.filter(it => it.getBoundingClientRect().height < 32).map(it => it.outerHTML)"
    assert await page.locator(".panel :is(button, input, a)").evaluate_all(small) == []
    await slide_to(page, service.app, turn.operation_id, "user_message")
    await expect(page.locator(".recall li")).to_have_count(0)

    await button(page, "Today").click()
    await expect(page.locator(".node.retracted")).to_contain_text("Flore")
    await page.locator(".node", has_text="City: Berlin").click()
    await expect(page.locator(".entry")).to_be_in_viewport(ratio=0.99)
    await assert_sound(service.app)


async def test_what_was_forgotten_or_erased_does_not_come_back(make_service):
    chat = Chat()
    service = await make_service(model=chat.model, enable_hms=True)
    client = service.app.as_user("t1", "u1")
    await chat.say(client, "Hi", fact("city", "Lyon"), fact("dog", "Rex"), stream_id="kept")
    await chat.say(client, "Moved", fact("city", "Paris"), stream_id="erased")
    await client.memory.remember("The dog barks. " * 500)
    turn = (await chat.say(client, "Which city and dog?", fact("cat", "Tom"))).operation_id
    before = str(await inside(service.api, turn, "recall"))
    assert all(word in before for word in ("Paris", "Rex", "Tom", "characters left out"))

    await client.delete("erased")
    for entry_id in ("dog", "cat"):
        await client.memory.forget(entry_id)
    await chat.say(client, "Again", fact("dog", "Rex"))
    after = await inside(service.as_user(user="op", admin=True), turn, "recall")
    assert {"city", "dog"} <= {hit["id"] for hit in after["recalled"] if "text" not in hit}
    assert not any(word in str(after) for word in ("Paris", "Lyon", "Rex", "Tom"))
    for what in ("recall", "strategy"):
        for stranger in (service.as_user(user="u2"), service.as_user("t2", admin=True)):
            assert (await inside(stranger, turn, what))["status"] == 404
    await assert_sound(service.app)


def building(*names):
    """Each turn makes one step, or with None only talks."""
    replies = [[[ToolCall("create_step", {"search_name": name})], ["Built."]] if name else [["Yes."]] for name in names]
    return scripted(*(reply for turn in replies for reply in turn))


async def test_an_inherited_turn_keeps_its_graph_when_its_parent_is_deleted(make_service):
    service = await make_service(
        model=building(None, "kinases", None, "proteases", None, "secreted"), domain="strategy"
    )
    client = service.app.as_user("t1", "u1")
    turns = [(await client.ask(f"Turn {number}", "s")).operation_id for number in range(6)]
    await client.fork(turns[4], new_stream_id="fork")

    async def graphs(api):
        found = [await inside(api, turn, "strategy", stream="fork") for turn in turns[:5]]
        found.append(await inside(api, turns[3], "strategy", stream="fork", version=1))
        return [[(step["searchName"], step.get("estimatedSize")) for step in graph["steps"]] for graph in found]

    before = await graphs(service.api)
    assert [*map(len, before)] == [0, 1, 1, 2, 2, 1]
    await client.delete("s")
    assert await graphs(service.api) == before
    assert await graphs(service.as_user(user="op", admin=True)) == before
    await assert_sound(service.app)


async def test_an_edit_between_turns_shows_from_the_next_turn_on(quick_service):
    service = await quick_service(model=building("kinases", None), domain="strategy")
    client = service.app.as_user("t1", "u1")

    async def name_at(turn):
        return (await inside(service.api, turn.operation_id, "strategy", stream="fork"))["name"]

    first = await client.ask("Build", "s")
    built = await name_at(first)
    await client.strategies.update("s", name="Renamed")
    assert await name_at(first) == built != "Renamed"

    second = await client.ask("Talk", "s")
    await client.fork(second.operation_id, new_stream_id="fork")
    await client.strategies.update("fork", name="Renamed in the fork")
    assert await name_at(second) == "Renamed"
    await client.delete("s")
    assert await name_at(second) == "Renamed"
    await assert_sound(service.app)


@pytest.mark.slow
async def test_the_last_turn_keeps_its_graph_and_a_deleted_step_cannot_be_selected(quick_service, browse):
    service = await quick_service(model=building("kinases", "proteases"), domain="strategy")
    client = service.app.as_user("t1", "u1")
    for message in ("One", "Two"):
        await client.ask(message, "s")
    page = await browse(service, "stream=s&tab=strategy")
    nodes, chips = page.locator(".node"), page.locator(".composer .chip")
    await nodes.first.click()
    await expect(chips).to_have_count(1)

    async def delete_first(editor):
        editor.strategy.delete_step(next(iter(editor.state.steps)))

    await parts(service.app).strategies.edit(owner_of(client), "s", delete_first)
    await page.evaluate("() => dispatchEvent(new Event('focus'))")
    await expect(chips).to_have_count(0)
    await expect(page.locator(".composer .problem")).to_contain_text("no longer in the strategy")
    await expect(nodes.first).to_contain_text("deleted since")
    await expect(nodes.first).to_be_disabled()
    await expect(page.locator(".tab")).to_contain_text("2 steps as of this turn")
    await button(page, "Today").click()
    await page.reload()
    await expect(page.locator(".tab")).to_contain_text("1 step today")
    await nodes.click()
    await expect(chips).to_have_count(1)
    await assert_sound(service.app)
