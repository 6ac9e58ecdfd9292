"""The routes that say where an id is, and what the chat can't tell from stored messages."""

from tests.support.turns import assert_sound, scripted
from tests.support.waiting import Desk, delegating, doing
from turnlog import tool
from turnlog.domain.errors import ModelError
from turnlog.testing import ToolCall


async def internal(service, path, api=None, **query):
    return await (api or service.api).get(f"{service.url}/_inspector/{path}", params=query)


async def place_of(service, wanted, **query):
    (place,) = (await internal(service, "locate", id=wanted, **query)).json()
    return place


async def test_an_id_is_found_only_by_its_owner_and_the_tenants_operators(make_service):
    service = await make_service(**Desk().arguments)
    client = service.app.as_user("t1", "u1")
    top = (await client.ask(doing(delegating("Hi")), "s")).operation_id
    (message,) = (await client.add_message("s", "Added")).message_ids
    (child,) = [turn for turn in await service.app.log() if turn.parent_id]
    operator = service.as_user(user="boss", admin=True)

    for wanted in (top, child.operation_id, message, child.conversation_id, "s"):
        for api in (service.api, operator):
            assert (await place_of(service, wanted, api=api)).items() >= {"user": "u1", "stream": "s"}.items()
        for api in (service.as_user(user="u2"), service.as_user("t2", admin=True)):
            refused = await internal(service, "locate", api, id=wanted, user="u1", stream="s")
            unknown = await internal(service, "locate", api, id="nothing")
            assert (refused.status_code, refused.json()["detail"]) == (
                404,
                unknown.json()["detail"].replace("nothing'", f"{wanted}'"),
            )
    assert (await place_of(service, child.operation_id))["entry"] == top

    batch = message.partition("@")[0]
    for odd in ("@", "é", "x" * 1_000, batch, f"{batch}@1", f"{batch}@x", f"{batch}@{'9' * 30}", f"{top}@1", "a\0"):
        assert (await internal(service, "locate", id=odd)).status_code in (404, 422), odd
    assert (await place_of(service, top, stream="é" * 1_000))["stream"] == "s"

    await service.app.as_user("t1", "u2").ask("Theirs", "s")
    assert [place["user"] for place in (await internal(service, "locate", operator, id="s")).json()] == ["u1", "u2"]
    await client.delete("s")
    assert (await internal(service, "locate", operator, id=top)).status_code == 404
    await assert_sound(service.app)


async def test_a_shared_turn_is_found_in_its_fork_and_a_replaced_one_with_its_branch(make_service):
    service = await make_service(model="mock")
    client = service.app.as_user("t1", "u1")
    first, second = [(await client.ask(text, "s")).operation_id for text in ("One", "Two")]
    (added,) = (await client.add_message("s", "Added")).message_ids
    await client.fork(first, new_stream_id="fork")
    await client.wait((await client.edit(second, "Second")).operation_id)

    for wanted in (second, added):
        place = await place_of(service, wanted)
        assert (place["standing"], place["anchor"]) == ("replaced", first)
        assert [member.get("operationId") or member["content"] for member in place["branch"]] == [second, "Added"]
    assert (await place_of(service, first))["stream"] == "s"
    assert (await place_of(service, first, stream="fork"))["stream"] == "fork"
    await client.delete("s")
    assert (await place_of(service, first))["stream"] == "fork"
    await assert_sound(service.app)


async def test_text_is_placed_before_its_call_without_what_was_superseded(make_service):
    @tool
    def look() -> str:
        """Look."""
        return "seen"

    model = scripted(
        ["False start", ModelError("Down", retryable=True)],
        ["Let me ", "look.", ToolCall("look", {}, id="a"), ToolCall("look", {}, id="b")],
        ["Once more.", ToolCall("look", {}, id="c")],
        ["Done."],
    )
    service = await make_service(model=model, tools=[look])
    turn = (await service.app.as_user("t1", "u1").ask("Go", "s")).operation_id
    said = await internal(service, "said-before-calls", turn=[turn, "op_nothing"])
    assert said.json() == {turn: {"a": ["Let me look."], "c": ["Once more."]}}
    stranger = service.as_user(user="u2")
    assert (await internal(service, "said-before-calls", stranger, turn=turn)).json() == {}
    assert (await internal(service, "said-before-calls", stranger, turn=turn, userId="u1")).status_code == 403


async def test_only_calls_that_give_way_are_said_to_be_denied_by_a_message(make_service):
    service = await make_service(**Desk().arguments)
    turn = (await service.app.as_user("t1", "u1").ask(doing("export", "refund"), "s")).operation_id
    path = f"turns/{turn}/denied-by-a-message"
    assert (await internal(service, path)).json() == ["c1"]
    assert (await internal(service, path, service.as_user(user="u2"))).status_code == 404
