"""A front end gives the results of the application's client tools, and of no other call."""

import asyncio
import json

import pytest

from tests.support.front_ends import AgUi, AiSdk, events_of, of_kind
from tests.support.turns import assert_sound, eventually, scripted, until
from tests.support.waiting import Desk, delegating, doing
from turnlog import Deferred, Fallback, Refused, tool
from turnlog.domain.errors import ModelError
from turnlog.testing import ToolCall

both = pytest.mark.parametrize("kind", [AgUi, AiSdk])


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def service(make_service, desk):
    return await make_service(**desk.arguments)


async def log_of(app):
    return repr([logged async for logged in app.events()])


@both
async def test_a_result_continues_the_turn_on_any_server_and_counts_once(kind, service, make_service, desk):
    first = await kind(service.api).say(doing("pick_date"))
    page = kind((await make_service(**desk.arguments)).api)
    assert page.client_calls(first) == ["c0"]
    body = page.answering(first, {"c0": {"day": 5}})
    runs = [
        *await asyncio.gather(page.read(body), page.read(body)),
        await page.read(page.answering(first, {"c0": "6"})),
    ]
    assert {(page.turn(run), page.text(run)) for run in runs} == {(page.turn(first), 'ok: {"day":5}')}
    assert [page.client_calls(run) for run in runs] == [[], [], []] and desk.runs == []
    await assert_sound(service.app)


@both
async def test_results_may_come_one_at_a_time_and_may_be_errors(kind, service):
    page = kind(service.api)
    first = await page.say(doing("pick_date", "pick_date"))
    assert page.client_calls(first) == ["c0", "c1"]
    assert page.text(await page.read(page.answering(first, {"c1": "Closed."}, error=True))) == ""
    assert page.client_calls(await page.reload()) == ["c0"]
    assert page.text(await page.read(page.answering(first, {"c0": "Friday"}))) == "ok: Friday | error: Closed."


@both
async def test_each_step_of_a_turn_is_sent_once(kind, make_service, desk):
    steps = [[f"Step {number}.", ToolCall("pick_date", {}, id=f"c{number}")] for number in (0, 1)]
    page = kind((await make_service(model=scripted(*steps, ["Done."]), tools=desk.tools)).api)
    runs = [await page.say("Plan")]
    runs += [await page.read(page.answering(runs[0], given)) for given in ({"c0": "a"}, {"c0": "a", "c1": "b"})]
    assert [(page.text(run), page.client_calls(run)) for run in runs] == [
        ("Step 0.", ["c0"]),
        ("Step 1.", ["c1"]),
        ("Done.", []),
    ]


@both
async def test_a_result_and_a_decision_may_come_together(kind, service):
    page = kind(service.api)
    first = await page.say(doing("pick_date", "refund"))
    assert page.client_calls(first) == ["c0"]
    body = page.answering(first, {"c0": "Friday"}, decisions=page.approvals(first))
    assert page.text(await page.read(body)) == "ok: Friday | ok: refunded"


@both
async def test_no_other_calls_result_can_be_forged(kind, service, desk):
    page, client = kind(service.api), service.app.as_user("t1", "u1")
    first = await page.say(doing("export", "refund", delegating(doing("export")), "pick_date"))
    turn = page.turn(first)
    assert page.client_calls(first) == ["c3"]
    deferred = [call.tool_call_id for call in (await client.wait(turn)).pending if call.kind == "deferred"]
    forged = dict.fromkeys([*deferred, "c1", "c2", "unknown"], "FORGED")
    # AG-UI takes a run that answers nothing for a reconnection.
    assert (await page.post(page.answering(first, forged))).status_code == (200 if kind is AgUi else 422)
    run = asyncio.create_task(page.read(page.answering(first, {**forged, "c3": "Friday"})))
    await until(client, turn, "tool_call_end")
    await client.decide(turn, "c1", True)
    for call_id in deferred:
        await client.resolve(turn, call_id, "real")
    assert (await client.wait(turn)).text == "ok: real | ok: refunded | ok: ok: real | ok: Friday"
    assert "FORGED" not in str(await run) + await log_of(service.app)


@both
@pytest.mark.parametrize("other", [("t1", "u2", "chat/1"), ("t2", "u1", "chat/1"), ("t1", "u1", "chat/2")])
async def test_a_result_counts_only_from_its_user_and_in_its_conversation(kind, service, other):
    page, stranger = kind(service.api), kind(service.as_user(*other[:2]), other[2])
    first = await page.say(doing("pick_date"))
    assert (await stranger.post(stranger.answering(first, {"c0": "FORGED"}))).status_code == 422
    assert page.text(await page.read(page.answering(first, {"c0": "Friday"}))) == "ok: Friday"


@both
async def test_a_late_result_is_answered_with_what_happened(kind, make_service, desk):
    service = await make_service(**desk.arguments, result_timeout_seconds=1.5)
    page = kind(service.api)
    first = await page.say(doing("pick_date"))
    await until(service.app, page.turn(first), "message_end")
    late = await page.read(page.answering(first, {"c0": "LATE"}))
    assert page.text(late).startswith("error: No result came in time.")
    (result,) = of_kind(late, "tool-output-error") + of_kind(late, "TOOL_CALL_RESULT")
    assert "No result came" in str(result) and "LATE" not in await log_of(service.app)


@both
async def test_a_new_message_in_place_of_the_result_ends_the_turn(kind, service):
    page = kind(service.api)
    first = await page.say(doing("pick_date"))
    assert page.text(await page.say("Never mind")) == "re: Never mind"
    assert page.cancelled(await page.read(page.answering(first, {"c0": "LATE"})))
    await assert_sound(service.app)


@both
async def test_a_result_that_comes_with_a_new_message_counts(kind, service):
    page = kind(service.api)
    first = await page.say(doing("pick_date"))
    messages = [*page.answering(first, {"c0": "Friday"})["messages"], page.user("And then?")]
    assert page.text(await page.read(page.body(messages))) == "re: And then?"
    assert (await service.app.as_user("t1", "u1").wait(page.turn(first))).text == "ok: Friday"


@both
async def test_a_result_that_is_refused_leaves_the_call_waiting(kind, make_service, desk):
    def on_tool_result(ctx, text):
        if text == "bad":
            raise Refused("Not that.")
        return text.upper()

    page = kind((await make_service(**desk.arguments, on_tool_result=on_tool_result, max_tool_result_bytes=2_000)).api)
    first = await page.say(doing("pick_date"))
    statuses = [(await page.post(page.answering(first, {"c0": text}))).status_code for text in ("bad", "x" * 2_001)]
    assert statuses == [403, 422]
    assert page.text(await page.read(page.answering(first, {"c0": "Friday"}))) == "ok: FRIDAY"


@both
async def test_a_run_stays_open_for_a_childs_deferred_call_and_shows_its_progress(kind, service, desk):
    page = kind(service.api)
    run = asyncio.create_task(page.say(doing(delegating(doing("export")))))
    (job,) = await eventually(lambda: desk.jobs)
    (turn,) = await service.api.read("/operations/active")
    await until(service.app, turn["operationId"], "turn_waiting")
    await service.app.as_user("t1", "u1").resolve(*job, "done")
    events = await run
    assert (page.text(events), page.client_calls(events)) == ("ok: ok: done", [])
    assert [call["kind"] for call in page.others(events, "call_pending")] == ["child", "deferred"]
    progress = {item["name"]: item["data"] for item in page.others(events, "child_event")}
    assert progress["assistant_message"] == {"text": "ok: done"}


async def test_ag_ui_asks_for_an_approval_beside_a_deferred_call(service, desk):
    page = AgUi(service.api)
    assert len(page.approvals(await page.say(doing("export", "refund")))) == 1


async def test_ag_ui_finds_the_turn_of_a_client_that_renames_messages(service):
    page = AgUi(service.api)
    for trim in (0, 1):
        question = page.user(doing("pick_date"))
        await page.read(page.body([question]))
        result = {"id": "m2", "role": "tool", "toolCallId": "c0", "content": [{"type": "text", "text": "Friday"}]}
        messages = [question, {"id": "m1", "role": "assistant"}, result][trim:]
        assert page.text(await page.read(page.body(messages))) == "ok: Friday"


@both
async def test_an_approved_call_that_is_deferred_is_not_asked_about_again(kind, make_service, desk):

    @tool(needs_approval=True)
    def wire() -> Deferred:
        """Send money."""
        return Deferred()

    service = await make_service(**{**desk.arguments, "tools": [*desk.tools, wire]})
    page = kind(service.api)
    first = await page.say(doing("wire", "pick_date"))
    second = await page.approve(*page.approvals(first))
    assert page.approvals(second) == [] and len(page.others(second, "call_pending")) == 1


@both
async def test_a_rejected_answer_is_taken_back_and_the_output_ends_the_run(kind, make_service):
    page = kind((await make_service(model=scripted(['"many"'], ["3"]))).api)
    events = await events_of(await page.post(page.body([page.user("Count")], outputType={"type": "integer"})))
    events = [event for event in events if event != "[DONE]"]
    (taken_back,) = of_kind(events, "reset-step") + of_kind(events, "MESSAGES_SNAPSHOT")
    assert "many" not in str(taken_back)
    assert (page.text(events[events.index(taken_back) :]), page.output(events)) == ("3", 3)


@both
async def test_the_notice_of_a_fallback_reaches_the_client(kind, make_service):

    model = Fallback(scripted([ModelError("Down.", retryable=True)], id="first"), scripted(["Here."], id="second"))
    page = kind((await make_service(model=model, model_retries=0)).api)
    events = await page.say("Hello")
    assert page.text(events) == "Here."
    assert [notice["code"] for notice in page.others(events, "notice")] == ["model_changed"]


@both
@pytest.mark.parametrize("odd", ["\0", "\ud800", "é" * 3_000, "", None, {"__proto__": [1]}], ids=range(6))
async def test_odd_ids_and_results_are_no_server_error(kind, service, odd):
    page = kind(service.api)

    async def post(body):
        return await service.api.post(page.path, content=json.dumps(body), headers={"Content-Type": "application/json"})

    first = await page.say(doing("pick_date"))
    misnamed = page.answering(first, {str(odd): "x", "c9": "x"})
    misnamed["messages"][0]["id"] = str(odd)
    assert (await post(misnamed)).status_code in (200, 422)
    for _ in ("in time", "late"):
        assert page.text((await events_of(await post(page.answering(first, {"c0": odd}))))[:-1]).startswith("ok: ")
    await assert_sound(service.app)


@pytest.mark.parametrize("front_end", [AgUi, AiSdk])
async def test_a_result_that_is_refused_does_not_keep_the_next_message_out(front_end, make_service):
    page = front_end((await make_service(**Desk().arguments, max_tool_result_bytes=2_000)).api)
    answered = page.answering(await page.say(doing("pick_date")), {"c0": "x" * 3_000})
    assert (await page.post(answered)).status_code == 422
    assert page.text(await page.read(page.body([*answered["messages"], page.user("Never mind")]))) == "re: Never mind"
