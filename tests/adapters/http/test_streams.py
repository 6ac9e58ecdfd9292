"""Listing conversations and their messages, and deciding approvals."""

from urllib.parse import quote

from tests.support.service import data_of
from tests.support.turns import assert_sound, scripted
from turnlog import tool
from turnlog.testing import ToolCall


async def pages(api, path, **params):
    found = [await api.read(path, **params)]
    while "nextCursor" in found[-1]:
        found.append(await api.read(path, before=found[-1]["nextCursor"], **params))
    return [page["items"] for page in found]


async def test_conversations_are_paged_searched_and_renamed(make_service):
    api = (await make_service()).api
    for name in "abcd":
        await api.ask(f"About {name}, 100%" if name == "b" else f"About {name}", name)
    assert [[item["streamId"] for item in page] for page in await pages(api, "/streams", limit=2)] == [
        ["d", "c"],
        ["b", "a"],
    ]
    (found,) = (await api.read("/streams", search="%"))["items"]
    assert (found["title"], found["turns"], found["modelId"]) == ("About b, 100%", 1, "mock")
    assert None not in found.values()
    assert (await api.patch("/streams/a", json={"title": " Tea "})).json()["title"] == "Tea"
    assert [item["streamId"] for item in (await api.read("/streams", search="tea"))["items"]] == ["a"]
    assert (await api.patch("/streams/a", json={"title": " "})).status_code == 422
    assert (await api.get("/streams", params={"limit": 0})).status_code == 422


async def test_messages_come_last_page_first_and_never_part_a_turn(make_service):
    api = (await make_service(model=scripted(["Yes"]))).api
    for number in "12345":
        await api.ask(number, "s")
    found = await pages(api, "/streams/s/messages", limit=2)
    assert [[message["content"] for message in page] for page in found] == [
        ["4", "Yes", "5", "Yes"],
        ["2", "Yes", "3", "Yes"],
        ["1", "Yes"],
    ]
    assert (await api.get("/streams/unknown/messages")).status_code == 404


async def test_any_string_is_a_stream_id(make_service):
    api = (await make_service()).api
    for name in ("a", "a/messages", "a%2Fb/", "é ?#😀", "two\nlines"):
        await api.ask(name, name)
        path = f"/streams/{quote(name, safe='')}"
        assert (await api.read(path))["streamId"] == name
        assert (await api.read(f"{path}/messages"))["items"][0]["content"] == name


async def test_a_user_decides_their_calls_and_an_operator_the_others(make_service):
    ran = []

    @tool(needs_approval=True)
    def refund(amount: int) -> str:
        """Pay money back."""
        ran.append(amount)
        return "paid"

    @tool(needs_approval=True, approver="operator")
    def close_account() -> str:
        """Close the account."""
        ran.append("closed")
        return "closed"

    calls = [ToolCall("refund", {"amount": 5}, id="c/1"), ToolCall("close_account", id="c2")]
    service = await make_service(model=scripted(calls, ["Done."]), tools=[refund, close_account])
    api, stranger, operator = service.api, service.as_user("t1", "u2"), service.as_user("t1", "ops", admin=True)
    operation_id = await api.start(stream="s")
    waiting = await api.frames(operation_id, until="turn_waiting")
    asked = data_of(waiting, "approval_requested")[0]
    assert (asked["toolCallId"], asked["toolName"], asked["arguments"]) == ("c/1", "refund", {"amount": 5})
    assert (await api.read("/operations/active"))[0]["waiting"] is True
    assert [call["approver"] for call in await api.read("/approvals")] == ["user", "operator"]
    assert await operator.read("/approvals") == await api.read("/approvals")
    assert await stranger.read("/approvals") == []

    def decide(who, call_id, **body):
        return who.post(f"/operations/{operation_id}/approvals/{quote(call_id, safe='')}", json=body)

    assert (await decide(stranger, "c/1", approve=True)).status_code == 404
    assert (await decide(api, "c3", approve=True)).status_code == 404
    assert (await decide(api, "c/1", approve="no")).status_code == 422
    assert (await decide(api, "c2", approve=True)).status_code == 403
    assert (await decide(api, "c/1", approve=True)).json()["decided"] is True
    assert (await decide(api, "c/1", approve=False)).json()["decided"] is False
    assert (await decide(operator, "c2", approve=False, reason="Not today")).status_code == 202
    rest = await api.frames(operation_id, waiting[-1].id)
    assert [data["actor"] for data in data_of(rest, "approval_decided")] == ["u1", "ops"]
    assert (ran, rest[-1].data["status"]) == ([5], "completed")
    answer = (await api.read("/streams/s/messages"))["items"][1]
    assert [(call["approval"], call["outcome"]) for call in answer["toolCalls"]] == [
        ("approved", "ok"),
        ("denied", "denied"),
    ]
    await assert_sound(service.app)
