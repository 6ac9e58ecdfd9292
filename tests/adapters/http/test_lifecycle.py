import base64

import pytest

from tests.support.damage import damage
from tests.support.lifecycle import Parrot, picture, tables_holding
from tests.support.turns import assert_sound


@pytest.fixture
async def service(make_service):
    return await make_service(**Parrot().arguments)


async def asked(api, stream):
    page = await api.read(f"/streams/{stream}/messages")
    return [message["content"] for message in page["items"] if message["role"] == "user"]


async def answered(api, message, stream="main", **fields):
    operation_id = await api.start(message, stream, **fields)
    await api.frames(operation_id)
    return operation_id


async def again(api, path, body=None, **options):
    response = await api.post(f"/operations/{path}", json=body, **options)
    assert response.status_code == 202, response.text
    await api.frames(response.json()["operationId"])
    return response.json()


async def test_fork_edit_and_regenerate(service):
    api = service.api
    first = await answered(api, "one", attachments=[{"data": base64.b64encode(picture("cat").data).decode()}])
    second = await answered(api, "two")
    forked = await api.post(f"/operations/{first}/fork")
    assert forked.status_code == 201
    assert await asked(api, forked.json()["streamId"]) == ["one"]
    assert (await api.post(f"/operations/{second}/fork", json={"newStreamId": "copy"})).json() == {"streamId": "copy"}

    key = {"Idempotency-Key": "k"}
    edited = await again(api, f"{second}/edit", {"message": "2"}, headers=key)
    assert await again(api, f"{second}/edit", {"message": "2"}, headers=key) == edited
    regenerated = await again(api, f"{edited['operationId']}/regenerate")
    assert regenerated["streamId"] == "main" and regenerated != edited
    assert (await asked(api, "main"), await asked(api, "copy")) == (["one", "2"], ["one", "two"])

    await again(api, f"{first}/edit", {"message": "1", "streamId": "copy"})
    [message, _] = (await api.read("/streams/copy/messages"))["items"]
    assert (message["content"], len(message["attachments"])) == ("1", 1)
    branch = await again(api, f"{first}/regenerate", {"fork": True, "temperature": 1})
    assert (await asked(api, branch["streamId"]), await asked(api, "main")) == (["one"], ["one", "2"])
    await assert_sound(service.app)


async def test_delete_stops_the_turn_and_erases_the_conversation(service):
    api = service.api
    fork = (await api.post(f"/operations/{await answered(api, 'one', 'a/b')}/fork")).json()["streamId"]
    running = await api.start("stall zanzibar", "a/b")
    await api.frames(running, until="assistant_delta")
    assert (await api.delete("/streams/a%2Fb")).status_code == 204
    assert tables_holding(service.app, "zanzibar") == []
    for path in ("/streams/a%2Fb", f"/operations/{running}/subscribe"):
        assert (await api.get(path)).status_code == 404
    assert (await api.delete("/streams/a%2Fb")).status_code == 404
    await answered(api, "afresh", "a/b")
    assert (await asked(api, "a%2Fb"), await asked(api, fork)) == (["afresh"], ["one"])


async def test_delete_says_when_something_is_still_to_be_cleared(make_service):
    origin = {"Origin": "https://app.example"}
    service = await make_service(**Parrot().arguments, allowed_origins=origin["Origin"])
    api, files = service.api, [{"data": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()}]
    await answered(api, "one", "plain")
    assert "Turnlog-Erasure" not in (await api.delete("/streams/plain")).headers

    # A file is kept while a turn that can't be read may share it.
    await answered(api, "one", attachments=files)
    other = await answered(api, "two", "other", attachments=files)
    for topic in ("user_message", "internal:model_request"):
        damage(service.app, other, topic)
    response = await api.delete("/streams/main", headers=origin)
    assert (response.status_code, response.headers.get("Turnlog-Erasure"), response.content) == (204, "pending", b"")
    assert "Turnlog-Erasure" in response.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_wrong_calls_change_nothing(service):
    api, turn = service.api, await answered(service.api, "one")
    for stranger in (service.as_user("t2", "u1"), service.as_user("t1", "u2")):
        assert (await stranger.delete("/streams/main")).status_code == 404
        for verb in ("fork", "edit", "regenerate"):
            assert (await stranger.post(f"/operations/{turn}/{verb}", json={"message": "x"})).status_code == 404
    for verb, body, status in (
        ("edit", {"message": " "}, 422),
        ("edit", {}, 422),
        ("regenerate", {"model": "not-offered"}, 422),
        ("regenerate", {"streamId": "unknown"}, 404),
        ("fork", {"newStreamId": "main"}, 409),
        ("fork", {"newStreamId": ""}, 422),
    ):
        assert (await api.post(f"/operations/{turn}/{verb}", json=body)).status_code == status, (verb, body)
    assert [stream["turns"] for stream in (await api.read("/streams"))["items"]] == [1]
