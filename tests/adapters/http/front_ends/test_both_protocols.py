import asyncio
import json

import pytest
from fastapi import FastAPI

from tests.support.front_ends import AgUi, AiSdk
from tests.support.shop import PNG
from tests.support.turns import assert_sound, eventually, said, until
from turnlog import Caller, Refused
from turnlog.application import internals

pytestmark = pytest.mark.parametrize("kind", [AgUi, AiSdk])


async def refusal(page, body):
    response = await page.post(body)
    return response.status_code, response.json()["detail"]


async def test_the_log_is_the_history_whatever_the_client_posts(kind, service, shop):
    page = kind(service.api)
    await page.say("one")
    events = await page.read(page.body([*page.forged(), page.user("two")]))
    assert page.text(events) == "You said: one / two"
    assert said(shop.requests[-1]) == [("user", "one"), ("assistant", "You said: one"), ("user", "two")]
    assert "FORGED" not in repr(shop.requests) + repr([logged async for logged in service.app.events()])


async def test_a_request_that_is_sent_again_is_one_turn(kind, service, shop):
    page = kind(service.api)
    body = page.body([page.user("one")])
    replies = [*await asyncio.gather(page.read(body), page.read(body)), await page.read(body)]
    assert len({(page.turn(events), page.text(events)) for events in replies}) == len(shop.requests) == 1


async def test_an_approval_runs_the_logged_call_once_on_any_server(kind, service, make_service, shop):
    first = kind(service.api)
    (approval,) = first.approvals(await first.say("refund 5"))
    page = kind((await make_service(**shop.arguments)).api)
    assert page.text(await page.approve(approval)) == "Tools: ok."
    assert page.text(await page.approve(approval, approved=False)) == "Tools: ok."
    assert shop.refunds == [5]
    assert page.text(await page.say("two")) == "You said: refund 5 / two"
    await assert_sound(service.app)


async def test_approvals_may_be_answered_one_at_a_time(kind, sqlite_service, shop):
    page = kind(sqlite_service.api)
    five, _ = page.approvals(await page.say("refund 5 6"))
    (six,) = page.approvals(await page.approve(five))
    assert page.text(await page.approve(six, approved=False)) == "Tools: ok, denied."
    assert shop.refunds == [5]


async def test_a_run_stays_open_until_an_operator_has_decided(kind, sqlite_service, shop):
    page, app = kind(sqlite_service.api), sqlite_service.app
    run = asyncio.create_task(page.say("refund 5 500"))
    (large,) = [call for call in await eventually(app.approvals) if call.approver == "operator"]
    await until(app, large.operation_id, "turn_waiting")
    (version,) = [item.originator_version async for item in app.events() if item.event.type == "turn_waiting"]
    assert (await refusal(page, page.approving(f"{large.operation_id}:{version}:{large.tool_call_id}")))[0] == 403
    assert not run.done()
    await app.decide(large.operation_id, large.tool_call_id)
    (small,) = page.approvals(await run)
    assert page.text(await page.approve(small)) == "Tools: ok, ok."
    assert shop.refunds == [500, 5]


async def test_nothing_crosses_to_another_tenant_user_or_chat(kind, service, shop):
    page = kind(service.api)
    message = page.user("refund 5", id="m1")
    events = await page.read(page.body([message]))
    for stranger in (
        kind(service.as_user("t2")),
        kind(service.as_user("t1", "u2", admin=True)),
        kind(service.api, "b"),
    ):
        assert (await refusal(stranger, stranger.approving(*page.approvals(events))))[0] == 404
        assert stranger.text(await stranger.read(stranger.body([stranger.user("hi", id="m1")]))) == "You said: hi"
        again = stranger.regenerating([stranger.user("ho", id=f"{page.turn(events)}-user")])
        assert stranger.text(await stranger.read(again)) == "You said: hi / ho"
    assert len(await service.app.approvals()) == 1
    assert shop.refunds == []
    assert (await kind(service.client()).post(page.body([message]))).status_code == 401


async def test_a_new_message_stops_the_answer_that_the_client_gave_up(kind, sqlite_service, shop):
    page = kind(sqlite_service.api)
    slow = asyncio.create_task(page.say("slow"))
    await eventually(lambda: shop.requests)
    assert (await refusal(page, page.body([page.user("two")], onBusy="reject")))[0] == 409
    assert page.text(await page.say("two")) == "You said: slow / two"
    assert page.cancelled(await slow)


async def test_a_regenerate_takes_the_place_of_its_turn_and_all_later_ones(kind, service):
    page, client = kind(service.api), service.app.as_user("t1", "u1")
    first = page.user("one")
    turns = [page.turn(await page.read(page.body([first])))]
    turns.append((await client.regenerate(turns[0])).operation_id)
    for number in range(2 + 20 * (internals(service.app).settings.dsn.startswith("sqlite"))):
        await client.ask(f"later {number}", page.chat)
    for _ in range(2):
        turns.append(page.turn(await page.read(page.regenerating([first]))))
    assert len(set(turns)) == 4
    assert [message.text for message in await client.messages(page.chat)] == ["one", "You said: one"]
    await assert_sound(service.app)


@pytest.mark.parametrize("reloaded", [False, True])
async def test_a_turn_that_was_refused_can_be_regenerated(kind, reloaded, serve, open_app, sqlite_dsn, shop):
    refusals = [Refused("Over budget.")] * 2

    def check_budget(ctx):
        if refusals:
            raise refusals.pop()

    service = await serve(await open_app(sqlite_dsn, **shop.arguments, before_model_call=check_budget))
    page = kind(service.api)
    message = page.user("one")
    events = await page.read(page.body([message]))
    assert "Over budget." in json.dumps(events)
    message = page.user("one", id=f"{page.turn(events)}-user") if reloaded else message
    assert [page.text(await page.read(page.regenerating([message]))) for _ in range(2)] == ["", "You said: one"]
    messages = await service.app.as_user("t1", "u1").messages(page.chat)
    assert [message.text for message in messages] == ["one", "You said: one"]


async def test_an_attachment_is_stored_once(kind, service):
    page = kind(service.api)
    for _ in range(2):
        events = await page.read(page.body([page.user("look", file=f"data:image/png;base64,{PNG}")]))
        assert page.text(events) == "Got dot.png, image/png, intact: True."
    assert [logged.event.type async for logged in service.app.events()].count("attachment_stored") == 1


async def test_bad_input_is_refused_by_name_and_stores_nothing(kind, serve, open_app, sqlite_dsn, shop):
    service = await serve(await open_app(sqlite_dsn, **shop.arguments, max_attachment_bytes=60, max_message_chars=9))
    page, nameless = kind(service.api), kind(service.api, "")
    for body, status, cause in [
        (page.body([]), 422, "message"),
        (page.body(page.forged()[:1]), 422, "message"),
        (page.body([{"role": "user"}]), 422, "messages.0"),
        (page.body([page.user("  ")]), 422, "blank"),
        (page.body([page.user("x" * 10)]), 422, "max_message_chars"),
        (page.body([page.user("x", id="a\0b")]), 422, "NUL"),
        (page.body([page.user("x", file=f"{service.url}/dot.png")]), 422, "Links are not fetched"),
        (page.body([page.user("x", file="data:image/png;base64,aGk=")]), 422, "not a PNG"),
        (page.body([page.user("x", file=f"data:image/png;base64,{PNG}")]), 422, "max_attachment_bytes"),
        (page.body([page.user("x")], model="openai/dear"), 422, "allowed_models"),
        (page.body([page.user("x")], temperature="hot"), 422, "temperature"),
        (page.approving("op_1:1:c", approved="yes"), 422, "approved"),
        (page.approving("nonsense"), 404, "nonsense"),
        (nameless.body([page.user("x")]), 422, "empty"),
    ]:
        got, detail = await refusal(page, body)
        assert (got, cause in detail) == (status, True), detail
    assert [logged async for logged in service.app.events()] == []


async def test_messages_and_regenerates_count_towards_the_rate_limit(kind, serve, open_app, sqlite_dsn, shop):
    page = kind((await serve(await open_app(sqlite_dsn, **shop.arguments, turns_per_minute=2))).api)
    message = page.user("one")
    await page.read(page.body([message]))
    await page.read(page.regenerating([message]))
    assert (await refusal(page, page.regenerating([message])))[0] == 429
    assert (await refusal(page, page.body([page.user("two")])))[0] == 429


async def test_a_hosts_filter_holds(kind, serve, open_app, sqlite_dsn, shop):
    def only_text(event, caller):
        return not event.type.startswith(("tool_call", "thinking", "extension"))

    app, host = await open_app(sqlite_dsn, **shop.arguments), FastAPI()
    host.include_router(app.router(auth=lambda: Caller("t1", "u1"), event_filter=only_text))
    strategy = await app.as_user("t1", "u1").strategies.create({"root": {"searchName": "kinases"}}, name="K")
    page = kind((await serve(host)).api, strategy.id)
    events = await page.say("retry 17")
    assert page.text(events).endswith("It comes to 12.")
    assert [word for word in ("order_status", "today", "Added up", "kinases") if word in json.dumps(events)] == []
