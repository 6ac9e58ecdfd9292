"""Nothing of one owner reaches another, by any route that the OpenAPI document has."""

import base64
import re

import pytest

from tests.support.turns import assert_sound, scripted
from turnlog import tool
from turnlog.testing import ToolCall

PRIVATE = "aurora"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
BODY = {"message": "Mine now", "title": "Mine now", "name": "Mine now", "approve": True, "rating": "up"}
BODY |= {"result": "Mine now", "content": "Mine now", "note": "Mine now"}
BODY |= {"messages": [{"role": "user", "content": "Mine now"}]}
OPENING = [f"/api/v1/streams/{{stream_id}}/{verb}" for verb in ("messages", "import", "trigger")]
"""A POST to one of these starts the caller's own conversation, whoever else has one with that id."""


@tool(needs_approval=True)
def refund(note: str) -> str:
    """Pay money back."""
    return "paid"


async def things_of_north(service):
    api, client = service.as_user("north"), service.app.as_user("north", "u1")
    await api.frames(await api.start(f"Hello, {PRIVATE}", "main", headers={"Idempotency-Key": "k1"}))
    strategy = await client.strategies.create({"root": {"searchName": "kinases"}}, name=PRIVATE)
    operation_id = await api.start(PRIVATE, strategy.id, attachments=[{"data": PNG}])
    frames = await api.frames(operation_id, until="turn_waiting")
    experiment = await client.experiments.evaluate(strategy.id, ["a"], ["b"], name=PRIVATE)
    return {
        **dict.fromkeys(("stream_id", "strategy_id", "chat_id"), strategy.id),
        "operation_id": operation_id,
        "tool_call_id": "c1",
        "attachment_id": frames[0].data["attachments"][0]["attachmentId"],
        "experiment_id": experiment.id,
        "entry_id": await client.memory.remember(f"The password is {PRIVATE}"),
    }


@pytest.mark.parametrize("other", [("north", "u2", False), ("south", "u1", True)], ids=["user", "operator"])
async def test_anothers_ids_act_as_unknown_ones(make_service, other):
    model = scripted(["Hello."], [ToolCall("refund", {"note": PRIVATE}, id="c1")], ["Hello."])
    service = await make_service(model=model, tools=[refund], enable_hms=True)
    ids, api = await things_of_north(service), service.as_user(*other[:2], admin=other[2])
    unknown = {name: re.sub("[0-9a-f]$", lambda last: "0" if last[0] != "0" else "1", id) for name, id in ids.items()}
    query = {"q": "password", "asOf": ids["operation_id"], "streamId": ids["stream_id"]}

    for path, methods in (await api.read(f"{service.url}/openapi.json"))["paths"].items():
        for method in methods if "{" in path else methods.keys() & {"get"}:
            if method == "post" and path in OPENING:
                continue  # The next test has them.
            body = BODY if method in ("post", "patch") else None
            theirs, nobodys = [
                await api.request(method, service.url + path.format(**names), json=body, params=query)
                for names in (ids, unknown)
            ]
            assert PRIVATE not in theirs.text, (method, path)
            assert theirs.status_code == nobodys.status_code, (method, path)
            assert "{" not in path or theirs.status_code in (204, 404), (method, path)

    mentions = [{"type": kind, "id": ids[f"{kind}_id"], "displayName": "x"} for kind in ("strategy", "experiment")]
    mine = await api.start("What is the password?", "main", mentions=mentions, headers={"Idempotency-Key": "k1"})
    assert PRIVATE not in str([await api.frames(mine), model.requests[-1]]) and len(model.requests) == 3
    (waiting,) = await service.as_user("north").read("/approvals")
    assert waiting["operationId"] == ids["operation_id"]
    assert (await service.as_user("north").read(f"/streams/{ids['stream_id']}"))["title"] == PRIVATE
    await assert_sound(service.app)


@pytest.mark.parametrize("other", [("north", "u2", False), ("south", "u1", True)], ids=["user", "operator"])
@pytest.mark.parametrize("path", OPENING)
async def test_writing_to_anothers_stream_id_reaches_only_ones_own(make_service, other, path):
    model = scripted(["Hello."], [ToolCall("refund", {"note": PRIVATE}, id="c1")], ["Hello."])
    service = await make_service(model=model, tools=[refund], enable_hms=True)
    stream_id, north = (await things_of_north(service))["stream_id"], service.as_user("north")
    api, before = service.as_user(*other[:2], admin=other[2]), await north.read(f"/streams/{stream_id}/messages")

    for user_id in {other[1], "u1"}:
        body = {**BODY, "userId": user_id}
        theirs, nobodys = [
            await api.post(service.url + path.format(stream_id=name), json=body) for name in (stream_id, "unknown")
        ]
        is_allowed = other[2] or (path.endswith("messages") and user_id == other[1])
        assert theirs.status_code == nobodys.status_code in ((201, 202) if is_allowed else (403,))
        if operation_id := theirs.json().get("operationId"):
            await api.frames(operation_id)
        mine = await api.get(f"/streams/{stream_id}/messages", params={"userId": user_id})
        about = await api.get(f"/streams/{stream_id}", params={"userId": user_id})
        assert PRIVATE not in theirs.text + mine.text + about.text + str(model.requests[2:])
    assert await north.read(f"/streams/{stream_id}/messages") == before
    assert len(await north.read("/approvals")) == 1


async def test_an_operator_follows_and_stops_its_own_tenants_turns(make_service):
    model = scripted(["Hello."], [ToolCall("refund", {"note": ""}, id="c1")])
    service = await make_service(model=model, tools=[refund])
    ids, operator = await things_of_north(service), service.as_user("north", "ops", admin=True)
    assert (await operator.get(f"/attachments/{ids['attachment_id']}")).status_code == 200
    assert (await operator.post(f"/operations/{ids['operation_id']}/cancel")).json()["cancelled"] is True
    assert (await operator.frames(ids["operation_id"]))[-1].data["status"] == "cancelled"
