"""Approve, Deny and Stop on Operations: a gesture acts once, and on what was under the pointer."""

import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests
from tests.support.operations import Shop, card_of, centre_of, fetch, places, rows_of
from tests.support.turns import assert_sound, crash, eventually, scripted, stall, until
from tests.support.waiting import Desk, delegating, doing
from turnlog.domain.errors import ModelError


async def ask_for_each(app, name, orders, user="u2"):
    client = app.as_user("t1", user)
    return [await client.ask(f"{name} {order} please", f"s{order}") for order in orders]


async def decide(api, outcome, **body):
    path = f"/operations/{outcome.operation_id}/approvals/{outcome.approvals[0].tool_call_id}"
    assert (await api.post(path, json=body)).json()["decided"]


def posts_of(page):
    return [url for url in page.requests if re.search("/approvals/|/cancel$", url)]


async def test_a_gesture_decides_one_call_and_no_card_moves(make_service, browse):
    shop = Shop()
    service = await make_service(**shop.arguments)
    app = service.app
    _, _, third, fourth = await ask_for_each(app, "write_off", [1, 2, 3, 4])
    page = await browse(service, "page=operations", admin=True, width=1000)
    await page.set_viewport_size({"width": 1000, "height": 2000})
    await expect(rows_of(page)).to_have_count(4)
    everything = page.locator(".approval, .filters, [aria-label='Latest turns'] tr")
    before = await places(everything)

    await page.mouse.dblclick(*await centre_of(button(card_of(page, 1), "Approve")), delay=40)
    await expect(card_of(page, 1).get_by_role("status")).to_have_text("Approved by you.")
    await page.keyboard.type("n")

    await card_of(page, 2).get_by_label("Reason").fill("Too old")
    point = await centre_of(button(card_of(page, 2), "Deny"))
    await page.mouse.click(*point)
    await expect(page.get_by_text("2 calls in all")).to_be_visible()
    await page.mouse.click(*point)
    await expect(card_of(page, 2).get_by_role("status")).to_have_text("Denied by you. Too old")

    await decide(service.as_user(user="bob", admin=True), third, approve=False, reason="Fraud. " * 200)
    await app.as_user("t1", "u2").cancel_chat_operation(fourth.operation_id)
    await ask_for_each(app, "write_off", [5])
    await expect(card_of(page, 3).get_by_role("status")).to_contain_text("Denied by bob. Fraud.")
    await expect(card_of(page, 4).get_by_role("status")).to_have_text("Denied automatically. The turn was cancelled.")
    await expect(button(page, "Show 1 more call")).to_be_visible()
    await expect(button(page, "1 new turn")).to_be_visible()
    await expect(rows_of(page).locator(".badge")).to_have_text(["cancelled", *["completed"] * 3])
    assert await places(everything) == before
    assert (shop.paid, len(posts_of(page))) == ([1], 2)

    await button(page, "Show 1 more call").dblclick()
    await button(page, "Clear decided").dblclick()
    await expect(page.locator(".approval")).to_contain_text(['"order": 5'])
    await expect(page.locator(".approval")).to_have_count(1)
    assert len(posts_of(page)) == 2
    await assert_sound(app)


@pytest.mark.slow
async def test_a_card_says_who_should_decide_and_a_failure_moves_nothing(quick_service, browse):
    shop = Shop()
    service = await quick_service(**shop.arguments)
    app = service.app
    await ask_for_each(app, "refund", [1])
    [second] = await ask_for_each(app, "write_off", [2])
    page = await browse(service, "page=operations", admin=True, width=390)
    consent, operators = card_of(page, 1), card_of(page, 2)
    await expect(consent).to_contain_text("needs the customer's consent")
    await expect(operators).to_contain_text("needs an operator's approval")
    await expect(consent.locator("blockquote")).to_have_text("refund 1 please")
    await expect(consent).to_contain_text("Expires ")
    await expect(button(consent, "Approve")).to_be_disabled()
    await expect(button(consent, "Deny")).to_be_disabled()
    await expect(operators.get_by_role("checkbox")).to_have_count(0)
    await consent.get_by_label("Decide in their place").check()
    await expect(rows_of(page)).to_have_count(2)
    point = await centre_of(button(operators, "Approve"))
    everything = page.locator(".approval, .filters, [aria-label='Latest turns'] tr")
    before = await places(everything)

    await page.route(re.compile("/_inspector/(?!static)|/api/"), lambda route: route.abort())
    await page.mouse.click(*point)
    await expect(operators.get_by_role("alert")).to_contain_text("can't be reached")
    await expect(page.get_by_text("Not up to date.")).to_have_count(3)
    assert await places(everything) == before

    # The list is still out of reach, so the page has not heard that a colleague was first.
    await decide(service.as_user(user="bob", admin=True), second, approve=False)
    await page.route(re.compile(r"/approvals/|/approval\?"), lambda route: route.continue_())
    await page.mouse.click(*point)
    await expect(operators.get_by_role("status")).to_have_text(
        "Denied by bob. Your click came too late, and changed nothing."
    )
    assert await places(everything) == before

    await button(consent, "Approve").click()
    await eventually(lambda: shop.paid == [1])
    await page.close()
    forgive_failed_requests(page)
    await assert_sound(app)


@pytest.mark.slow
async def test_many_waiting_calls_come_a_few_at_a_time(quick_service, browse):
    service = await quick_service(**Shop().arguments)
    await ask_for_each(service.app, "write_off", range(1, 17))
    page = await browse(service, "page=operations", admin=True)
    await expect(page.get_by_text("16 calls in all")).to_be_visible()
    await expect(page.locator(".approval")).to_have_count(4)
    await expect(rows_of(page).first).to_be_in_viewport()
    await button(page, "Show 10 of 12 more").dblclick()
    await expect(page.locator(".approval")).to_have_count(14)
    await button(page, "Show 2 more calls").click()
    await expect(page.locator(".approval blockquote")).to_have_text([f"write_off {n} please" for n in range(1, 17)])
    await expect(button(page, "Approve")).to_have_count(16)

    await service.app.as_user("t1", "u2").delete("s2")
    await expect(card_of(page, 2).get_by_role("status")).to_have_text("Its conversation was deleted.")
    await expect(rows_of(page).nth(14).locator(".badge")).to_have_text("deleted")
    await expect(button(page, "Approve")).to_have_count(15)
    forgive_failed_requests(page)
    await assert_sound(service.app)


async def test_stop_belongs_to_its_turn_and_acts_once(make_service, browse):
    service = await make_service(model=scripted(["Hm", stall]))
    app, api = service.app, service.as_user(user="u2")
    ids = [await api.start(text, "s") for text in ("One", "Two", "Three", "Four")]
    await until(app, ids[0], "assistant_delta")
    page = await browse(service, "page=operations&status=active", admin=True)
    rows, badges = rows_of(page), rows_of(page).locator(".badge")
    await expect(badges).to_have_text(["queued", "queued", "queued", "running"])
    before = await places(rows)

    await page.mouse.dblclick(*await centre_of(button(rows.nth(0), "Stop")), delay=40)
    point = await centre_of(button(rows.nth(1), "Stop"))
    await page.mouse.click(*point)
    ids.append(await api.start("Five", "s"))
    await expect(badges).to_have_text(["cancelled", "cancelled", "queued", "running"])
    await expect(button(page, "1 new turn")).to_be_visible()
    await page.mouse.click(*point)
    await expect(rows.get_by_role("button")).to_have_text(["Stopped", "Stopped", "Stop", "Stop"])
    assert await places(rows) == before

    await button(page, "1 new turn").click()
    await expect(rows).to_contain_text(["Five", "Two", "One"])
    assert [url.split("/")[-2] for url in posts_of(page)] == [ids[3], ids[2]]
    for operation_id in (ids[4], ids[1], ids[0]):
        await api.post(f"/operations/{operation_id}/cancel")
        await api.frames(operation_id)
    await assert_sound(app)


@pytest.mark.slow
async def test_turns_that_do_not_get_on_say_why(make_app, make_service, browse):
    service = await make_service(model="mock", worker=False)
    await service.api.start("Hi", "s")
    page = await browse(service, "page=operations", admin=True)
    badge = rows_of(page).locator(".badge")
    await expect(badge).to_have_text("no worker")

    busy = ModelError("Overloaded", retryable=True, retry_after=50)
    worker = await make_app(model=scripted([busy]), lease_seconds=2)
    await expect(badge).to_have_text("retrying")
    await expect(rows_of(page)).to_contain_text("Trying again")
    crash(worker)
    await expect(badge).to_have_text("abandoned")


async def test_a_calls_outcome_is_known_with_no_worker_up(make_app, make_service):
    worker = await make_app(**Shop().arguments)
    approved, stopped, overtaken, waiting = await ask_for_each(worker, "refund", [1, 2, 3, 4])
    crash(worker)
    service = await make_service(**Shop().arguments, worker=False)
    boss, customer = service.as_user(user="boss", admin=True), service.as_user(user="u2")
    await decide(customer, approved, approve=True)
    await customer.post(f"/operations/{stopped.operation_id}/cancel")
    await customer.start("Never mind", "s3")

    async def standing(outcome, api=boss):
        return await fetch(api, f"/turns/{outcome.operation_id}/approval", call=outcome.approvals[0].tool_call_id)

    assert (await standing(approved)).json() == {"approval": "approved", "reason": None, "actor": "u2", "byYou": False}
    assert (await standing(approved, customer)).json()["byYou"]
    assert (await standing(stopped)).json() == {"approval": "denied", "reason": "The turn was cancelled."}
    assert (await standing(overtaken)).json() == {"approval": "denied", "reason": "The user sent another message."}
    assert (await standing(waiting)).json()["approval"] == "pending"
    listed = (await fetch(boss, "/approvals")).json()
    assert (listed["total"], [call["message"] for call in listed["items"]]) == (1, ["refund 4 please"])

    stranger = service.as_user("t2", "u2", admin=True)
    assert (await fetch(stranger, "/approvals")).json() == {"items": [], "total": 0}
    assert (await fetch(customer, "/approvals")).status_code == 403
    assert [(await standing(waiting, api)).status_code for api in (stranger, service.api)] == [404, 404]
    assert (await fetch(boss, f"/turns/{waiting.operation_id}/approval", call="other")).status_code == 404


async def test_an_expired_call_says_so(quick_service):
    service = await quick_service(**Shop().arguments, approval_timeout_seconds=0.2)
    turn = await service.api.start("refund 1")
    call = (await until(service.app, turn, "approval_requested")).tool_call_id

    async def decided():
        found = (await fetch(service.api, f"/turns/{turn}/approval", call=call)).json()
        return found["approval"] != "pending" and found

    early = await eventually(decided)
    await service.api.frames(turn)
    assert early == await decided() == {"approval": "denied", "reason": "Nobody decided in time."}
    await assert_sound(service.app)


async def test_a_childs_call_has_its_outcome_under_its_topmost_turn(quick_service):
    service = await quick_service(**Desk().arguments)
    api = service.as_user(user="boss", admin=True)
    for stream in ("a", "b"):
        await service.app.as_user("t1", "u1").ask(doing(delegating(doing("refund"))), stream)
    first, second = (await fetch(api, "/approvals")).json()["items"]
    await api.post(f"/operations/{first['operationId']}/approvals/{first['toolCallId']}", json={"approve": True})
    await api.post(f"/operations/{second['toolCallId'].partition(':')[0]}/cancel")

    async def outcomes():
        found = [
            await fetch(api, f"/turns/{it['operationId']}/approval", call=it["toolCallId"]) for it in (first, second)
        ]
        return [(answer.json()["approval"], answer.json().get("actor")) for answer in found]

    assert await outcomes() == [("approved", "boss"), ("denied", None)]
    for call in (first, second):
        await service.api.frames(call["operationId"])
    assert (await fetch(api, "/approvals")).json()["total"] == 0
    assert await outcomes() == [("approved", "boss"), ("denied", None)]
    await assert_sound(service.app)
