"""An address names what is on screen, and opens it for anyone who may see it."""

import pytest
from playwright.async_api import expect

from tests.support.inside import parts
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
from tests.support.service import token
from tests.support.turns import assert_sound, scripted
from tests.support.waiting import Desk, delegating, doing
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.send_message import Submission
from turnlog.domain.content import text_message
from turnlog.domain.errors import ModelError
from turnlog.domain.owner import Owner


def panel_bar(page):
    return page.locator(".panel > .bar")


async def test_a_copied_address_opens_the_same_turn_for_a_colleague(make_service, browse):
    service = await make_service(**Desk().arguments)
    page = await browse(service)
    await say(page, "Mine")
    await expect(answers(page)).to_have_text(["re: Mine"])
    (turn,) = await service.app.log()
    await address_has(page, user="u1", stream=turn.stream_id, turn=turn.operation_id)
    await service.app.as_user("t1", "u1").ask("Later", turn.stream_id)

    colleague = await browse(service, link=f"{page.url}&token={token(user='u9', admin=True)}")
    await expect(panel_bar(colleague)).to_contain_text(turn.operation_id)
    await expect(colleague.locator(".inspected .question")).to_have_text("Mine")
    for fields in (
        {"turn": turn.operation_id},
        {"id": turn.operation_id},
        {"stream": "wrong", "turn": turn.operation_id},
        {"id": turn.conversation_id},
        {"id": turn.stream_id},
    ):
        await go_to(colleague, page="usage")
        await expect(colleague.locator("h1")).to_have_text("Usage")
        await go_to(colleague, **fields)
        await expect(questions(colleague)).to_have_text(["Mine", "Later"])
        await address_has(colleague, user="u1", stream=turn.stream_id, id=None)
    await colleague.go_back()
    await expect(colleague.locator("h1")).to_have_text("Usage")

    stranger = await browse(service, link=f"{page.url}&token={token(user='u2')}")
    await expect(stranger.get_by_role("alert")).to_contain_text("Only u1 and operators")
    await go_to(stranger, turn=turn.operation_id)
    await expect(stranger.get_by_role("alert")).to_contain_text("Not found")
    for tab in (colleague, stranger):
        forgive_failed_requests(tab)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_an_old_turn_and_an_old_message_open_in_their_place(quick_service, browse):
    service = await quick_service(model=scripted(["Fine."]))
    client = service.app.as_user("t1", "u1")
    added = await client.import_messages("s", [{"role": "user", "content": f"Q{number}"} for number in range(40)])
    turn = await client.ask("Q40", "s")
    await client.import_messages("s", [{"role": "user", "content": f"Q{number}"} for number in range(41, 120)])

    page = await browse(service, f"turn={turn.operation_id}")
    await expect(page.locator(".inspected .question")).to_have_text("Q40")
    await expect(page.locator(".inspected")).to_be_in_viewport()
    await expect(questions(page)).to_have_text([f"Q{number}" for number in (*range(31, 61), *range(90, 120))])
    await button(page, "Later turns").click()
    await expect(questions(page)).to_have_count(80)
    await button(page, "Later turns").click()
    await expect(questions(page)).to_have_text([f"Q{number}" for number in range(31, 120)])
    await expect(button(page, "Later turns")).to_have_count(0)

    await client.ask("Q120", "t")
    await client.import_messages("t", [{"role": "user", "content": f"Q{number}"} for number in range(121, 149)])
    await go_to(page, stream="t")
    await expect(page.locator(".inspected .question")).to_have_text("Q120")
    await expect(last_turn(page)).to_be_in_viewport()

    await go_to(page, user="u1", stream="s", message=added.message_ids[3])
    await expect(page.locator(".found .question")).to_have_text("Q3")
    await expect(page.locator(".found")).to_be_in_viewport()
    await say(page, "And now?")
    await expect(last_turn(page)).to_be_in_viewport()
    await assert_sound(service.app)


@pytest.mark.slow
async def test_earlier_answers_are_reached_and_named(quick_service, browse):
    model = scripted(["Opening."], ["Good."], ["Following."], [ModelError("Overloaded")], ["Better."])
    service = await quick_service(model=model)
    client = service.app.as_user("t1", "u1")
    _, good, following = [(await client.ask(text, "s")).operation_id for text in ("Zero", "One", "Two")]
    await client.wait((await client.regenerate(good)).operation_id)
    page = await browse(service, "stream=s")
    versions = page.get_by_role("group", name="Versions")
    await expect(last_turn(page).get_by_role("alert")).to_contain_text("The model's provider did not give an answer.")
    await expect(versions).to_have_text("2/2")

    await button(page, "Earlier version").click()
    await expect(answers(page)).to_have_text(["Opening.", "Good.", "Following."])
    await address_has(page, turn=good)
    await page.reload()
    await expect(versions).to_have_text("1/2")
    await expect(panel_bar(page)).to_contain_text(good)
    await go_to(page, turn=following)
    await expect(page.locator(".inspected .markdown")).to_have_text("Following.")
    await expect(page.locator(".rewound")).to_contain_text("no longer part of the conversation")

    await button(page, "Later version").click()
    await button(last_turn(page), "Try again").click()
    await expect(answers(page)).to_have_text(["Opening.", "Better."])
    await expect(versions).to_have_text("3/3")

    await button(page, "Details").click()
    for shown in ("2/3", "1/3"):
        await button(page, "Earlier version").click()
        await expect(versions).to_have_text(shown)
    await expect(page.locator(".panel")).to_have_count(0)
    await button(page.locator(".turn", has_text="Good."), "Fork").click()
    await expect(answers(page)).to_have_text(["Opening.", "Good."])
    assert address(page)["stream"] != "s"
    await assert_sound(service.app)


@pytest.mark.slow
async def test_the_screen_follows_the_address_through_rewinds_details_and_children(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    client = service.app.as_user("t1", "u1")
    top = (await client.ask(doing(delegating("Count it")), "s")).operation_id
    second = (await client.ask("Two", "s")).operation_id
    (child,) = [turn.operation_id for turn in await service.app.log() if turn.parent_id]
    page = await browse(service, "stream=s")
    await expect(page.locator(".events")).to_contain_text("message_end")

    await page.get_by_label("As of").fill("1")
    await address_has(page, turn=second, v="1")
    await page.reload()
    await expect(page.locator(".rewound")).to_contain_text("As of event 1")
    await go_to(page, user="u1", stream="s", turn=top)
    await expect(panel_bar(page)).to_contain_text(top)
    await expect(page.locator(".rewound")).to_have_count(0)

    await button(page, "Details").click()
    await address_has(page, details="0")
    await page.reload()
    await expect(questions(page)).to_have_count(2)
    await expect(page.locator(".panel")).to_have_count(0)
    await go_to(page, user="u1", stream="s", turn=child)
    await expect(panel_bar(page)).to_contain_text(child)
    await expect(page.locator(f".turn[data-key={top}] .child-turn.inspected .markdown")).to_have_text("re: Count it")

    await go_to(page, user="u1", stream="s", turn="op_nothing")
    await expect(page.get_by_role("alert")).to_contain_text("no turn, message or conversation 'op_nothing'")
    await expect(page.locator(".panel")).to_have_count(0)
    await button(page, "Show the latest").click()
    await expect(panel_bar(page)).to_contain_text(second)

    # More changes than a browser lets a page make to its address.
    await page.get_by_label("As of").evaluate(
        """slider => { for (let step = 0; step < 300; step++) {
            slider.value = step < 299 ? 2 + (step % 2) : 1;
            slider.dispatchEvent(new Event("input"));
        } }"""
    )
    await address_has(page, v="1")
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_detached_turn_opens_where_it_ran(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    client = service.app.as_user("t1", "u1")
    await client.ask("One", "s")
    aside = Submission(text="Aside", stream_id="s", detached=DetachedContext("", [text_message("user", "Aside")]))
    turn, _ = await parts(service.app).sender.send(Owner("t1", "u1"), aside)
    await client.ask("Two", "s")
    page = await browse(service, f"id={turn}")
    await expect(answers(page)).to_have_text(["re: One", "re: Aside"])
    await expect(page.locator(".rewound")).to_contain_text("ran beside the conversation")
    await expect(panel_bar(page)).to_contain_text(turn)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_on_a_phone_the_drawer_closes_and_signing_out_leaves_nothing(quick_service, browse):
    service = await quick_service(model="mock")
    await service.app.as_user("t1", "u1").ask("Hello", "s")
    page = await browse(service, "user=u1&stream=s", width=390)
    await message_box(page).fill("A private draft")
    for target in await page.locator(".transcript button, .chat > .bar button").all():
        box = await target.bounding_box()
        assert min(box["width"], box["height"]) >= 32, await target.evaluate("it => it.outerHTML")

    await button(page, "Menu").click()
    await page.locator(".conversations a").click()
    await expect(page.locator(".sidebar")).to_be_hidden()
    await button(page, "Menu").click()
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    await address_has(page, stream=None, user=None)
    assert "private" not in await page.evaluate("() => JSON.stringify(sessionStorage)")


@pytest.mark.slow
async def test_a_child_is_stopped_by_itself_and_a_forks_earlier_answer_stays_in_the_fork(quick_service, browse):
    service = await quick_service(**Desk().arguments)
    client = service.app.as_user("t1", "u1")
    first = await client.ask("One", "s")
    again = await client.wait((await client.regenerate(first.operation_id)).operation_id)
    await client.fork(again.operation_id, new_stream_id="fork")
    await client.ask(doing(delegating(doing("export"))), "fork")
    (child,) = [turn.operation_id for turn in await service.app.log() if turn.parent_id]

    page = await browse(service, f"id={child}")
    await expect(button(page, "Stop this turn")).to_have_count(2)
    await expect(button(page, "Stop")).to_have_count(0)
    await button(page.locator(".child-turn"), "Stop this turn").click()
    await expect(page.locator(".child-turn > footer .badge")).to_have_text("cancelled")
    await expect(button(last_turn(page), "Regenerate")).to_be_visible()
    assert [turn.operation_id for turn in await service.app.log(status="cancelled")] == [child]

    await button(page, "Earlier version").click()
    await expect(page.get_by_role("group", name="Versions")).to_have_text("1/2")
    await address_has(page, stream="fork", turn=first.operation_id)
    await button(page, "Back to the conversation").click()
    await expect(questions(page)).to_have_count(2)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_a_stream_id_that_several_users_have_lists_them(quick_service, browse):
    service = await quick_service(model="mock")
    for user in ("u1", "<b>Zoë</b> & co"):
        await service.app.as_user("t1", user).add_message("s", f"Of {user}")
    await service.app.as_user("t2", "stranger").add_message("s", "Elsewhere")
    page = await browse(service, "id=s", admin=True)
    users = page.get_by_role("list", name="Users").get_by_role("link")
    await expect(users).to_have_text(["<b>Zoë</b> & co", "u1"])
    await expect(page.locator(".sheet")).not_to_contain_text("latest")
    await users.first.click()
    await expect(page.locator(".turn")).to_contain_text("Of <b>Zoë</b> & co")

    for number in range(49):
        await service.app.as_user("t1", f"more{number}").add_message("s", "Hello")
    await page.go_back()
    await expect(users).to_have_count(50)
    await expect(page.locator(".sheet")).to_contain_text("Only the 50 latest are listed")
    await assert_sound(service.app)
