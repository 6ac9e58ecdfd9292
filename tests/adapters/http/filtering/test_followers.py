"""A follower's frames, and that they show what the other routes show."""

import asyncio

import pytest

from tests.support.filters import hiding
from tests.support.following import END, frames
from tests.support.lifecycle import Parrot, converse

CALL = {"id": "c", "function": {"name": "look_up", "arguments": '{"word": "secret"}'}}
OLD = [
    {"role": "user", "content": "word " * 15 + "a secret question"},
    {"role": "assistant", "content": "a secret answer", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "a secret result"},
]


def masking(event, caller):
    texts = {name: value for name, value in vars(event).items() if isinstance(value, str) and "secret" in value}
    masked = {name: value.replace("secret", "***") for name, value in texts.items()}
    return event.model_copy(update=masked | ({"arguments": {}} if event.type == "tool_call_start" else {}))


async def a_conversation(app):
    client = app.as_user("t1", "u1")
    await client.import_messages("s", OLD)
    turns = await converse(client, "s", "look secret", "edited")
    await client.wait((await client.edit(turns[1], "anew")).operation_id)
    return client, turns[0]


@pytest.mark.parametrize("format", ["protocol", "typed"])
@pytest.mark.parametrize(
    "event_filter", [None, masking, hiding("tool_call_start", "entry_forgotten")], ids=["none", "masking", "hiding"]
)
async def test_from_any_id_it_gives_a_subscribers_frames(make_app, behind, event_filter, format):
    app = await make_app(**Parrot().arguments)
    api = (await behind(app, event_filter)).api
    client, turn = await a_conversation(app)
    listed = [await api.read("/streams/s/messages"), await api.read("/streams")]
    await client.rename("s", "a secret title")
    await client.rename("s", END)
    whole = await frames(api, "s", format=format)

    key = "operation_id" if format == "typed" else "operationId"
    of_turn = [frame for frame in whole if frame.data.get(key) == turn]
    bare = [
        (it.event, {name: value for name, value in it.data.items() if name not in (key, "version")}) for it in of_turn
    ]
    assert bare == [frame[1:] for frame in await api.frames(turn, format=format)]
    assert "entry_forgotten" in [frame.event for frame in whole]
    for shown in (whole, listed):
        assert ("a se" in repr(shown)) == (event_filter is not masking)
        assert ("result" in repr(shown)) == (event_filter in (None, masking))
    for place, frame in enumerate(whole[:-1]):
        if frame.id:
            assert await frames(api, "s", frame.id, format=format) == whole[place + 1 :]


async def test_only_its_user_and_an_operator_of_its_tenant_follow_it(make_service):
    service = await make_service()
    await service.app.as_user("t1", "u1").add_message("s", "Hi", author="ada", at="2025-03-01T09:00:00Z")
    [frame] = await frames(service.as_user(user="boss", admin=True), "s", most=1, userId="u1")
    assert (frame.event, frame.data | {"messageId": ""}) == (
        "message_remembered",
        {"messageId": "", "role": "user", "content": "Hi", "author": "ada", "timestamp": "2025-03-01T09:00:00Z"},
    )
    for api, params, status in [
        (service.as_user(user="u2"), {}, 404),
        (service.as_user(user="u2"), {"userId": "u1"}, 403),
        (service.as_user("t2", admin=True), {"userId": "u1"}, 404),
        (service.api, {"lastEventId": "soon"}, 422),
        (service.api, {"lastEventId": "999"}, 422),
        (service.client(), {}, 401),
    ]:
        assert (await api.get("/streams/s/follow", params=params)).status_code == status


async def test_now_gives_an_id_at_once_and_the_deletion_ends_the_stream(make_service):
    service = await make_service()
    client = service.app.as_user("t1", "u1")
    await client.ask("Hi", "s")
    [place] = await frames(service.api, "s", most=1, lastEventId="now")
    await client.add_message("s", "While it was away")
    [added] = await frames(service.api, "s", place.id, most=1, lastEventId="now")
    assert (place.event, added.data["content"]) == ("following", "While it was away")
    following = asyncio.create_task(service.api.get("/streams/s/follow", params={"lastEventId": added.id}))
    await client.delete("s")
    last = (await following).text
    assert last.splitlines()[1:3] == ["event: conversation_deleted", "data: {}"]
    assert (await service.api.get("/streams/s/follow", headers={"Last-Event-ID": last.split()[1]})).status_code == 404


async def test_an_operator_reads_a_users_conversation_behind_a_filter(make_app, behind):
    service = await behind(await make_app(), lambda event, caller: True)
    await service.api.ask("Hello", "s")
    for path in ("/streams/s", "/streams/s/messages"):
        assert await service.as_user(user="boss", admin=True).read(path, userId="u1") == await service.api.read(path)
