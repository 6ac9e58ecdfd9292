"""Pending calls, children and typed answers in our own protocol."""

import pytest

from tests.support.documents import Audited, Cited, CitedV2, calling, cite
from tests.support.service import data_of
from tests.support.turns import assert_sound, scripted
from tests.support.waiting import Desk, delegating, doing
from turnlog import Domain

COUNT = {"type": "object", "properties": {"open_items": {"type": ["integer", "null"]}}, "required": ["open_items"]}


@pytest.fixture
async def service(make_service):
    return await make_service(**Desk().arguments)


async def waiting(api, *calls):
    operation_id = await api.start(doing(*calls), "s")
    return operation_id, await api.frames(operation_id, until="turn_waiting")


async def give(api, operation_id, call_id="c0", **body):
    """`resolved`, or the status of a refusal."""
    response = await api.post(f"/operations/{operation_id}/results/{call_id}", json=body)
    return response.json()["resolved"] if response.status_code == 202 else response.status_code


async def answer(api, operation_id):
    return data_of(await api.frames(operation_id), "assistant_message")[0]["content"]


async def test_a_clients_call_is_announced_and_its_first_result_stands(service):
    api = service.api
    turn, frames = await waiting(api, ["pick_date", {"prompt": "When?"}], "pick_date")
    pending = data_of(frames, "call_pending")[0]
    assert pending.pop("expiresAt")
    assert pending == {"toolCallId": "c0", "toolName": "pick_date", "arguments": {"prompt": "When?"}, "kind": "client"}
    assert frames[-1].data["toolCallIds"] == ["c0", "c1"]
    assert [await give(api, turn, result=result) for result in ({"day": 5}, "again")] == [True, False]
    assert await give(api, turn, "c1", result="Closed.", error=True) is True
    assert await answer(api, turn) == 'ok: {"day":5} | error: Closed.'
    assert await give(api, turn, result="late") is False
    await assert_sound(service.app)


async def test_a_result_is_too_late_after_a_timeout_a_cancel_or_a_new_message(service):
    api, operator = service.api, service.as_user("t1", "ops", admin=True)
    timed_out = await api.start(doing(["export", {"timeout": 0.05}]))
    assert (await answer(api, timed_out)).startswith("error: No result came in time.")
    cancelled, _ = await waiting(api, "pick_date")
    await api.post(f"/operations/{cancelled}/cancel")
    left, _ = await waiting(api, "pick_date")
    await api.start("Never mind", "s")
    assert [await give(operator, turn, result="late") for turn in (timed_out, cancelled, left)] == [False] * 3
    assert (await answer(api, left)).startswith("denied: ")


async def test_who_may_give_which_result(service):
    api, operator = service.api, service.as_user("t1", "ops", admin=True)
    turn, frames = await waiting(api, "pick_date", "export", "refund", delegating(doing("export")))
    (childs,) = [call for call in frames[-1].data["toolCallIds"] if ":" in call]
    for stranger in (service.as_user("t1", "u2"), service.as_user("t2", "u1", admin=True)):
        assert await give(stranger, turn, result="FORGED") == 404
    assert [await give(api, turn, call, result="FORGED") for call in ("c1", "c2", "c3", childs)] == [403, 404, 403, 403]
    assert [await give(operator, turn, call, result="FORGED") for call in ("c2", "c3", "c9")] == [404, 409, 404]
    assert [await give(operator, turn, call, result="real") for call in ("c0", "c1", childs)] == [True] * 3
    await api.post(f"/operations/{turn}/approvals/c2", json={"approve": True})
    assert await answer(api, turn) == "ok: real | ok: real | ok: refunded | ok: ok: real"


async def test_a_bad_body_leaves_the_call_waiting(make_service):
    api = (await make_service(**Desk().arguments, max_tool_result_bytes=2_000)).api
    turn, _ = await waiting(api, "pick_date")
    for body in ({}, {"error": True}, {"result": "x", "error": "yes"}, {"result": "x" * 2_001}):
        assert await give(api, turn, **body) == 422, body
    for text in ("[]", "{", '{"result": ' + "[" * 200 + "]" * 200 + "}"):
        headers = {"Content-Type": "application/json"}
        assert (await api.post(f"/operations/{turn}/results/c0", content=text, headers=headers)).status_code == 422
    assert await give(api, turn, result=None) is True
    assert await answer(api, turn) == "ok: null"


async def test_a_childs_progress_and_usage_come_in_its_parents_stream_wherever_that_resumes(service):
    api = service.api
    turn, before = await waiting(api, delegating(doing("pick_date")))
    of_child, mirrored = data_of(before, "call_pending")
    assert (of_child["kind"], mirrored["toolCallId"]) == ("child", f"{of_child['childId']}:c0")
    assert await give(api, turn, mirrored["toolCallId"], result="Friday") is True
    frames = await api.frames(turn)
    progress = data_of(frames, "child_event")
    assert {(item["toolCallId"], item["childId"]) for item in progress} == {("c0", of_child["childId"])}
    assert "".join(item["data"]["delta"] for item in progress if item["event"] == "assistant_delta") == "ok: Friday"
    totals = frames[-1].data
    assert [totals[f"subKani{name}"] for name in ("PromptTokens", "CompletionTokens", "CallCount")] == [20, 6, 2]
    assert (totals["promptTokens"], totals["estimatedCostUsd"]) == (20, 1.0)
    assert before + await api.frames(turn, before[-1].id) == frames


async def test_a_childs_own_events_go_out_as_a_turns_do(make_service):
    arguments = {**Desk().arguments, "domains": [Domain("billing", "Cite.", [cite], model=calling("cite"))]}
    api = (await make_service(**arguments, events=[Cited, Audited])).api
    turn = await api.start(doing(delegating("word")), "s")

    async def cited(api):
        progress = data_of(await api.frames(turn), "child_event")
        return [(item["event"], item["data"]) for item in progress if "docs." in str(item)]

    class Withdrawn(Cited):
        internal = True

    assert await cited(api) == [("docs.cited", {"document_id": 7, "quote": "word"})]
    assert await cited((await make_service(events=[CitedV2])).api) == [("docs.cited", {"key": "doc-7"})]
    api = (await make_service(events=[Withdrawn])).api
    replay = await api.get("/ai-sdk/s/stream", params={"messageId": turn})
    assert "docs." not in str([await api.frames(turn), await api.frames(turn, format="typed"), replay.text])


@pytest.mark.parametrize(
    ("schema", "text", "output"), [(COUNT, '{"open_items": null}', {"open_items": None}), ({"type": "integer"}, "0", 0)]
)
async def test_a_typed_answer_is_in_its_frame_and_its_stored_message(make_service, schema, text, output):
    service = await make_service(model=scripted(["Many."], [text]))
    frames = await service.api.ask("Count", "s", outputType=schema)
    assert [item["reason"] for item in data_of(frames, "attempt_superseded")] == ["invalid_output"]
    (message,) = data_of(frames, "assistant_message")
    assert (message["content"], message["output"]) == (text, output)
    question, stored = (await service.api.read("/streams/s/messages"))["items"]
    assert stored["output"] == output and "output" not in question
    await assert_sound(service.app)


async def test_an_answer_that_never_fits_fails_the_turn(make_service):
    api = (await make_service(model=scripted(["Many."]))).api
    frames = await api.ask("Count", outputType=COUNT)
    assert (data_of(frames, "error")[0]["code"], frames[-1].data["status"]) == ("invalid_output", "failed")
    assert "output" not in data_of(frames, "assistant_message")[0]


async def test_a_bad_schema_starts_no_turn(service):
    for schema in ("integer", {"type": "whole"}, {"$ref": "#/missing"}, {"patternProperties": {"a": {}}}):
        response = await service.api.post("/chat", json={"message": "Count", "outputType": schema})
        assert response.status_code == 422, schema
    assert (await service.api.read("/streams"))["items"] == []
