"""What is derived from an event that the filter hid or changed is hidden too."""

import asyncio
import json
import shutil

import pytest

from tests.support.filters import assert_goes_on, changing, everything, hide_results, hiding, holding
from tests.support.front_ends import AgUi, AiSdk
from tests.support.service import ROOT, data_of, text_of
from tests.support.turns import eventually, scripted, stall, until
from turnlog import ToolContext, tool
from turnlog.events import ExtensionEvent, ToolCallDeltaEvent
from turnlog.testing import ToolCall

STREAMS = {"frames", "typed", "ai-sdk", "ag-ui"}
STORED = {"messages", "strategy"}


async def assess(card: str = "") -> dict:
    """Score a payment."""
    return {
        "reasoning": "SECRET score",
        "plan": {"root": {"searchName": "SECRET"}},
        "citations": [{"id": "SECRET"}],
        "planningArtifact": {"title": "SECRET"},
    }


def own_extractor(result):
    return {"type": "score", "data": {"why": result["reasoning"]}}


def calling(name="assess", card="4111"):
    """A model that writes a call in pieces, and answers once it has the result."""
    text = json.dumps({"card": card})
    pieces = [ToolCallDeltaEvent(tool_call_id="c1", tool_name=name, args_delta=piece) for piece in (text[:3], text[3:])]
    return scripted([*pieces, ToolCall(name, {"card": card}, id="c1")], ["Declined."])


async def answered(api, message="Pay"):
    operation_id = await api.start(message, "s")
    await api.frames(operation_id)
    return operation_id


async def test_nothing_of_a_hidden_result_is_in_any_protocol_or_stored_message(make_app, behind):
    app = await make_app(model=calling(), tools=[assess], extractors=[own_extractor])
    api = (await behind(app, hide_results)).api
    operation_id = await api.start("Pay", "s")
    assert "SECRET" not in str(await api.frames(operation_id))
    for event_filter in (hide_results, hiding("tool_call_end"), hiding("tool_call_start")):
        routes = await everything((await behind(app, event_filter)).api, operation_id)
        assert (holding("SECRET", routes), holding("Declined.", routes)) == (set(), STREAMS | STORED)

    def equal_copy(event, caller):
        return event.model_copy()

    shown, plain = [await everything((await behind(app, it)).api, operation_id) for it in (equal_copy, None)]
    assert holding("SECRET", shown) == STREAMS | STORED
    assert [shown[route] for route in ("messages", "streams", "strategy")] == [
        plain[route] for route in ("messages", "streams", "strategy")
    ]
    await assert_goes_on(app, api)


@pytest.mark.parametrize("form", ["protocol", "typed"])
async def test_a_stream_resumed_anywhere_gives_just_the_rest(make_app, behind, form):
    app = await make_app(model=calling(), tools=[assess], extractors=[own_extractor])
    api = (await behind(app, hide_results)).api
    operation_id = await answered(api)
    whole = await api.frames(operation_id, format=form)
    for after in range(whole[-1].id + 1):
        seen = max((place + 1 for place, frame in enumerate(whole) if frame.id and frame.id <= after), default=0)
        rest = await api.frames(operation_id, after, format=form)
        assert "SECRET" not in str(rest)
        assert rest == whole[seen:]


async def test_a_cursor_ahead_of_the_log_does_not_get_past_the_filter(make_app, behind):
    gate = asyncio.Event()

    async def slowly(card: str) -> dict:
        await gate.wait()
        return await assess()

    app = await make_app(model=calling("slowly"), tools=[slowly])
    api = (await behind(app, hide_results)).api
    operation_id = await api.start("Pay", "s")
    started = (await api.frames(operation_id, until="tool_call_start"))[-1]
    async with api.stream("GET", f"/operations/{operation_id}/subscribe?lastEventId={started.id + 1}") as response:
        gate.set()
        rest = (await response.aread()).decode()
    assert ("Declined." in rest, "SECRET" in rest, "tool_call_end" in rest) == (True, False, False)


async def test_only_the_hidden_calls_events_go_when_calls_run_together(make_app, behind):
    async def lookup(ctx: ToolContext) -> dict:
        await until(app, ctx.operation_id, "tool_call_end")
        await ctx.emit(ExtensionEvent(name="progress", payload={"done": 1}))
        return {"citations": [{"id": "public"}]}

    def hide_one(event, caller):
        return getattr(event, "tool_name", None) != "assess"

    model = scripted([ToolCall("assess", {}), ToolCall("lookup", {})], ["Done."])
    app = await make_app(model=model, tools=[assess, lookup])
    api = (await behind(app, hide_one)).api
    routes = await everything(api, await answered(api))
    assert holding("SECRET", routes) == holding("assess", routes) == set()
    assert (holding("progress", routes), holding("public", routes)) == (STREAMS, STREAMS | STORED)


async def test_it_holds_for_turns_that_the_last_release_stored(open_app, behind, tmp_path):
    shutil.copy(ROOT / "tests/fixtures/format1/log.db", tmp_path / "old.db")
    app = await open_app(f"sqlite:///{tmp_path / 'old.db'}", worker=False)
    turns = await app.log(tool="create_step")
    assert turns
    for event_filter, derived in ((hide_results, False), (hiding("usage"), True)):
        service = await behind(app, event_filter)
        for turn in turns:
            api = service.as_user(turn.tenant_id, turn.user_id)
            frames = await api.frames(turn.operation_id)
            result = next(frame for frame in frames if frame.event == "tool_call_end")
            for given in (frames, await api.frames(turn.operation_id, result.id)):
                assert ("searchName" in str(given)) is derived


async def test_the_pieces_of_a_call_follow_the_verdict_on_the_call(make_app, behind):
    app = await make_app(model=calling(), tools=[assess])
    api = (await behind(app, hide_results)).api
    operation_id = await answered(api)
    pieces = data_of(await api.frames(operation_id), "tool_call_delta")
    assert "".join(piece["argsDelta"] for piece in pieces) == '{"card": "4111"}'
    changed = await everything((await behind(app, changing("tool_call_start", arguments={}))).api, operation_id)
    hidden = await everything((await behind(app, hiding("tool_call_start"))).api, operation_id)
    assert (holding("card", changed), holding("assess", changed)) == (set(), STREAMS | STORED)
    assert holding("card", hidden) == holding("assess", hidden) == holding('"c1"', hidden) == set()


async def test_the_pieces_of_a_call_that_was_never_made_are_not_sent(make_app, behind):
    piece = ToolCallDeltaEvent(tool_call_id="c1", tool_name="assess", args_delta='{"card": "41')
    app = await make_app(model=scripted([piece, stall], ["Fine."]), tools=[assess])
    api = (await behind(app, changing("tool_call_start", arguments={}))).api
    operation_id = await api.start("Pay", "s")
    await until(app, operation_id, "tool_call_delta")
    await api.post(f"/operations/{operation_id}/cancel")
    assert "card" not in str(await api.frames(operation_id))
    await assert_goes_on(app, api)


@pytest.mark.parametrize("kind", [AgUi, AiSdk])
@pytest.mark.parametrize(
    ("event_filter", "arguments"),
    [(changing("tool_call_start", arguments={"last": "1"}), {"last": "1"}), (hiding("tool_call_start"), {})],
    ids=["changed", "hidden"],
)
async def test_an_approval_shows_no_more_than_its_call(make_app, behind, kind, event_filter, arguments):
    app = await make_app(model=calling(), tools=[tool(needs_approval=True)(assess)])
    api = (await behind(app, event_filter)).api
    page = kind(api, "s")
    asked = await page.say("Pay")
    frames = await api.frames(page.turn(asked), until="turn_waiting")
    listed, strategy = await api.read("/approvals"), await api.read("/strategies/s")
    assert [call["arguments"] for call in (*listed, *data_of(frames, "approval_requested"))] == [arguments] * 2
    approved = await page.approve(*page.approvals(asked))
    assert page.text(approved) == "Declined."
    assert "card" not in str([asked, frames, listed, strategy, approved])
    assert holding("card", await everything(api, page.turn(asked))) == set()
    await assert_goes_on(app, api)


@pytest.mark.parametrize("hidden", ["tool_call_start", "approval_requested"])
async def test_an_operators_approval_that_is_hidden_leaves_no_trace(make_app, behind, hidden):
    app = await make_app(model=calling(), tools=[tool(needs_approval=True, approver="operator")(assess)])
    service = await behind(app, lambda event, caller: caller.admin or event.type != hidden)
    api, operation_id = service.api, await service.api.start("Pay", "s")
    frames = await api.frames(operation_id, until="turn_waiting")
    assert (frames[-1].data["toolCallIds"], data_of(frames, "approval_requested")) == ([], [])
    assert (await api.read("/approvals"), (await api.read("/strategies/s"))["thinking"]) == ([], None)
    (listed,) = await service.as_user(admin=True).read("/approvals")
    assert listed["arguments"] == {"card": "4111"}
    await app.decide(operation_id, "c1", False, reason="SECRET watch list")
    await api.frames(operation_id)
    routes = await everything(api, operation_id)
    assert holding("SECRET", routes) == holding("approver", routes) == holding("approval_decided", routes) == set()


@pytest.mark.parametrize("event_filter", [hiding("approval_decided"), changing("approval_decided", reason="Policy.")])
async def test_a_denials_hidden_reason_is_not_in_its_result(make_app, behind, event_filter):
    app = await make_app(model=calling(), tools=[tool(needs_approval=True, approver="operator")(assess)])
    api = (await behind(app, event_filter)).api
    operation_id = await api.start("Pay", "s")
    await eventually(app.approvals)
    await app.decide(operation_id, "c1", False, reason="SECRET watch list ")
    (result,) = data_of(await api.frames(operation_id), "tool_call_end")
    assert result["result"].removesuffix(" Policy.") == "The call was denied, and did not run."
    assert holding("SECRET", await everything(api, operation_id)) == set()


async def test_a_hidden_model_is_named_nowhere(make_app, behind):
    app = await make_app(model=scripted(["Hello."], id="vendor/SECRET"))
    operation_id = await answered((await behind(app, None)).api)
    hidden = await everything((await behind(app, hiding("model_selected"))).api, operation_id)
    changed = await everything((await behind(app, changing("model_selected", model="ours"))).api, operation_id)
    assert holding("SECRET", hidden) == holding("SECRET", changed) == set()
    assert holding('"ours"', changed) == changed.keys()


async def test_totals_count_only_the_usage_and_the_calls_that_are_shown(make_app, behind):
    def last_attempt_only(event, caller):
        return event.attempt == 2 if event.type == "usage" else event.type != "tool_call_start"

    api = (await behind(await make_app(model=calling(), tools=[assess]), last_attempt_only)).api
    frames = await api.ask("Pay", "s")
    (used,), end = data_of(frames, "usage"), frames[-1].data
    assert (end["promptTokens"], end["llmCallCount"], end["toolCallCount"]) == (used["inputTokens"], 1, 0)
    stored = (await api.read("/streams/s/messages"))["items"][1]["usage"]
    assert (stored["inputTokens"], stored["calls"]) == (used["inputTokens"], 1)


def masking(kind):
    def mask(event, caller):
        return event.model_copy(update={"text": event.text.replace("SECRET", "***")}) if event.type == kind else True

    return mask


def whole_and_masked(event, caller):
    return event.type != "assistant_delta" and masking("assistant_message")(event, caller)


@pytest.mark.parametrize("event_filter", [masking("assistant_delta"), whole_and_masked], ids=["deltas", "whole"])
async def test_masked_text_is_masked_in_the_whole_answer_and_cannot_be_searched_for(make_app, behind, event_filter):
    app = await make_app(model=scripted(["It is SECRET."]))
    api = (await behind(app, event_filter)).api
    routes = await everything(api, await answered(api))
    assert (holding("SECRET", routes), holding("It is ***.", routes)) == (set(), STREAMS | STORED)
    assert [len((await api.read("/streams", search=word))["items"]) for word in ("secret", "it IS", "pay")] == [0, 1, 1]


async def test_a_search_is_paged_by_what_is_shown(make_app, behind):
    app = await make_app(model=scripted(["A pear."]))
    api = (await behind(app, hiding("assistant_delta", "assistant_message"))).api
    for stream, message in enumerate(["pear", "fig", "fig", "fig", "pear", "fig", "fig"]):
        assert text_of(await api.ask(message, str(stream))) == ""
    first = await api.read("/streams", search="pear", limit=1)
    second = await api.read("/streams", search="pear", limit=1, before=first["nextCursor"])
    assert [[item["streamId"] for item in page["items"]] for page in (first, second)] == [["4"], ["0"]]
    assert "nextCursor" not in second


async def test_a_title_comes_from_the_first_message_as_it_is_shown(make_app, behind):
    app = await make_app(model=scripted(["Hello."]))
    api = (await behind(app, masking("user_message"))).api
    operation_id = await answered(api, f"{'x' * 75} SECRET tier")
    fork = (await api.post(f"/operations/{operation_id}/fork")).json()["streamId"]
    assert {item["title"] for item in (await api.read("/streams"))["items"]} == {f"{'x' * 75} ***…"}
    assert (await api.read("/streams", search="secret"))["items"] == []
    hidden = (await behind(app, hiding("user_message"))).api
    assert (await hidden.read("/streams/s"))["title"] == ""
    assert [message["role"] for message in (await hidden.read(f"/streams/{fork}/messages"))["items"]] == ["assistant"]
    assert (await hidden.patch("/streams/s", json={"title": "Mine"})).json()["title"] == "Mine"


async def test_a_forks_first_message_and_a_searchs_excerpt_are_as_shown(make_app, behind):
    app, judged = await make_app(model=scripted(["Hello."])), []

    def counting(event, caller):
        judged.append(event.type)
        return masking("user_message")(event, caller)

    api, client = (await behind(app, counting)).api, app.as_user("t1", "u1")
    await client.fork(await answered(api, "Hi"), new_stream_id="f")
    first = await client.ask('__NODE__{"graphId": "f"}\nMy SECRET tier', "f")
    for _ in range(10):
        await client.ask("Which tier?", "f")
    assert (await api.read("/streams/f"))["branch"] == "My *** tier"
    judged.clear()
    (found,) = (await api.read("/streams", search="tier"))["items"]
    assert found["match"] == {"operationId": first.operation_id, "excerpt": "My *** tier"}
    assert judged.count("user_message") < 5
    assert (await api.read("/streams", search="tier secret"))["items"] == []
