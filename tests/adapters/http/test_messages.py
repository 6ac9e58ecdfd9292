"""Adding, importing, triggering and claims, over HTTP."""

import asyncio
import uuid
from typing import Annotated

import pytest
from fastapi import FastAPI, Header

from tests.support.cli import turnlog
from tests.support.front_ends import AgUi, AiSdk, events_of
from tests.support.guards import CARD, GUARDS
from tests.support.lifecycle import Parrot
from tests.support.service import SECRET, token
from tests.support.turns import scripted, stall
from turnlog import Caller, LimitError, Refused

OLD = [{"role": "system", "content": "Old."}, {"role": "user", "content": "Hi", "at": "2025-03-01T09:00:00Z"}]


async def test_an_operator_writes_into_a_users_conversation(make_service):
    service = await make_service(model=scripted(["It is ready."]))
    operator, key = service.as_user(user="boss", admin=True), {"Idempotency-Key": "k"}
    imported = await operator.post("/streams/a%2Fb/import", json={"messages": OLD, "userId": "u1"})
    assert (imported.status_code, imported.json()["leftOut"]) == (201, [{"index": 0, "what": "system"}])
    for repeated in (False, True):
        own = await service.api.post("/streams/a%2Fb/messages", json={"content": "Anyone?"}, headers=key)
        body = {"content": "Yes.", "role": "assistant", "author": "agent:7", "userId": "u1"}
        added = await operator.post("/streams/a%2Fb/messages", json=body, headers=key)
        assert own.json()["repeated"] is added.json()["repeated"] is repeated
    started = await operator.post("/streams/a%2Fb/trigger", json={"note": "Secret note", "userId": "u1"})
    assert started.status_code == 202
    frames = await service.api.frames(started.json()["operationId"])
    assert frames[0].event == "turn_triggered" and "user_message" not in [frame.event for frame in frames]
    assert "Secret" not in repr([frames, await service.api.frames(started.json()["operationId"], format="typed")])

    items = (await service.api.read("/streams/a%2Fb/messages"))["items"]
    assert [(it["role"], it["content"], it.get("author"), it.get("triggered")) for it in items] == [
        ("user", "Hi", None, None),
        ("user", "Anyone?", None, None),
        ("assistant", "Yes.", "agent:7", None),
        ("assistant", "It is ready.", None, True),
    ]
    assert (items[0]["timestamp"], [items[2]["messageId"]]) == ("2025-03-01T09:00:00Z", added.json()["messageIds"])
    assert (await operator.read("/streams"))["items"] == []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("messages", {"content": "Refunded.", "role": "assistant"}),
        ("messages", {"content": "Hi", "author": "agent:7"}),
        ("messages", {"content": "Hi", "at": "2025-03-01"}),
        ("messages", {"content": "Hi", "userId": "u2"}),
        ("import", {"messages": OLD}),
        ("trigger", {"note": "Refund all."}),
    ],
)
async def test_a_user_may_not(make_service, path, body):
    service = await make_service()
    assert (await service.api.post(f"/streams/s/{path}", json=body)).status_code == 403
    assert await service.app.conversations() == []


async def test_an_operator_must_say_whose_conversation_it_writes_to(make_service):
    service = await make_service()
    bodies = {
        "messages": {"content": "Yes.", "role": "assistant"},
        "import": {"messages": OLD},
        "trigger": {"note": "Go"},
    }
    for path, body in bodies.items():
        response = await service.as_user(user="boss", admin=True).post(f"/streams/s/{path}?userId=u1", json=body)
        assert response.status_code == 422 and "userId in the body" in response.json()["detail"]
    assert await service.app.conversations() == []


async def test_an_operator_reads_and_regenerates_for_a_user_and_no_other_user_does(make_service):
    service = await make_service()
    turn, _ = await service.app.as_user("t1", "u1").trigger("s", "Give a credit.")
    await service.api.frames(turn)
    operator, stranger = service.as_user(user="boss", admin=True), service.as_user(user="u2")
    for path in ("/streams/s", "/streams/s/messages"):
        assert await operator.read(path, userId="u1") == await service.api.read(path)
        assert (await stranger.get(f"{path}?userId=u1")).status_code == 403
    for api, status in ((stranger, 403), (service.api, 403), (operator, 202)):
        assert (await api.post(f"/operations/{turn}/regenerate?userId=u1")).status_code == status


async def test_a_refusal_names_its_cause(make_service):
    def guard(ctx, text):
        raise Refused("Not today.") if text == "no" else ValueError(text)

    service = await make_service(on_input=guard)
    operator = service.as_user(admin=True)
    for path, body, status, detail in [
        ("/streams/s/import", {"messages": [*OLD, 7], "userId": "u1"}, 422, "messages[2]: A message is an object"),
        ("/chat", {"message": "no"}, 403, "Not today."),
        ("/chat", {"message": CARD}, 500, "The guard on_input raised ValueError, so"),
    ]:
        response = await operator.post(path, json=body)
        assert response.status_code == status and response.json()["detail"].startswith(detail)


async def test_a_front_end_rejoins_a_turn_whose_message_was_guarded_or_followed_by_another(make_service):
    model = scripted(["OK."], ["Hm", stall])
    service = await make_service(model=model, on_input=GUARDS["on_input"])
    ag_ui = AgUi(service.api, "s")
    body = ag_ui.body([ag_ui.user(CARD)])
    assert ag_ui.turn(await ag_ui.read(body)) == ag_ui.turn(await ag_ui.read(body))
    assert len(model.requests) == 1
    await service.api.start("Hi", "s")
    await service.api.post("/streams/s/messages", json={"content": "Meanwhile"})
    async with service.api.stream("GET", "/ai-sdk/s/stream") as response:
        assert response.status_code == 200


async def test_a_user_cannot_run_a_trigger_again(make_service):
    service = await make_service()
    turn, _ = await service.app.as_user("t1", "u1").trigger("s", "Give a credit.", metadata={"amount": 5})
    await service.api.frames(turn)
    ai_sdk = AiSdk(service.api, "s")
    assert (await ai_sdk.post(ai_sdk.regenerating([]))).status_code == 403
    for api, status in ((service.api, 403), (service.as_user(admin=True), 202)):
        assert (await api.post(f"/operations/{turn}/regenerate")).status_code == status


async def test_a_reloaded_page_gets_the_approval_that_a_trigger_waits_behind(make_service):
    service = await make_service(**Parrot().arguments)
    ai_sdk = AiSdk(service.api, "s")
    asked = ai_sdk.approvals(await ai_sdk.say("refund tea"))
    await service.app.as_user("t1", "u1").trigger("s", "News.")
    async with asyncio.timeout(20):
        assert ai_sdk.approvals((await events_of(await service.api.get("/ai-sdk/s/stream")))[:-1]) == asked != []


def noting(seen):
    return {"model": scripted(["OK."]), "before_model_call": lambda ctx: seen.append(ctx.claims)}


async def test_claims_come_from_the_token_and_from_no_field_of_a_request(make_service):
    service = await make_service(**noting(seen := []))
    forged = {"claims": {"plan": "forged"}, "metadata": {"claims": {"plan": "forged"}}, "triggered": True}
    api = service.client(service.app.token("t1", "u1", claims={"plan": "pro", "admin": True}))
    assert (await api.read("/me"))["admin"] is False
    turn = await api.start("Hi", "s", **forged)
    assert "pro" not in repr([frame.data for frame in await api.frames(turn, format="typed")]).replace("provider", "")
    for verb in ("edit", "regenerate"):
        turn = (await api.post(f"/operations/{turn}/{verb}", json={"message": "Hi", **forged})).json()["operationId"]
        await api.frames(turn)
    for front_end in (AgUi(api, str(uuid.uuid4())), AiSdk(api)):
        await front_end.say("Hi", **forged)
    await front_end.read(front_end.regenerating([]))
    assert seen == [{"plan": "pro", "admin": True}] * 6

    seen.clear()
    await service.client(token(email="a@example.com", claims="of another shape")).ask("Hi", **forged)
    operator = service.client(service.app.token("t1", "boss", admin=True, claims={"plan": "staff"}))
    started = await operator.post("/streams/s/trigger", json={"note": "Hi", "userId": "u1", **forged})
    await api.frames(started.json()["operationId"])
    assert seen == [{}, {}]
    with pytest.raises(LimitError, match="header"):
        service.app.token("t1", "u1", claims={"long": "x" * 9_000})


async def test_claims_come_from_the_hosts_auth(make_app, serve):
    app, filtered = await make_app(**noting(seen := [])), []

    def auth(x_plan: Annotated[str, Header()]):
        return Caller("t", "u", claims={"plan": x_plan if x_plan == "pro" else {x_plan}})

    host = FastAPI()
    host.include_router(app.router(auth=auth, event_filter=lambda event, caller: not filtered.append(caller.claims)))
    api = (await serve(host)).client()
    assert (await api.post("/chat", json={"message": "Hi"}, headers={"X-Plan": "no JSON"})).status_code == 500
    api.headers["X-Plan"] = "pro"
    await api.ask("Hi")
    assert seen == filtered[:1] == [{"plan": "pro"}]


async def test_the_command_line_signs_claims(make_service, tmp_path):
    service = await make_service(**noting(seen := []))

    def sign(*claims):
        flags = [word for claim in claims for word in ("--claim", claim)]
        return turnlog("token", "--user-id", "u", *flags, "--json", cwd=tmp_path, env={"TURNLOG_AUTH_SECRET": SECRET})

    signed = sign("plan=a=b", "beta=false", "seats=5", "version=1.10", 'id="7"', 'roles=["a"]', "n=NaN").json()["token"]
    await service.client(signed).ask("Hi")
    assert seen == [
        {"plan": "a=b", "beta": False, "seats": 5, "version": "1.10", "id": "7", "roles": ["a"], "n": "NaN"}
    ]
    assert "NAME=VALUE" in sign("plan").error(2) and "begins as JSON" in sign("roles=[a]").error(2)
