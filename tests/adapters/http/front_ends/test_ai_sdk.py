import json

import pytest

from tests.support.front_ends import AiSdk, events_of, of_kind
from tests.support.strict_provider import Call, StrictProvider, Thinking
from tests.support.turns import scripted
from turnlog import tool
from turnlog.testing import ToolCall

RESUME = "/ai-sdk/chat%2F1/stream"


async def test_resume_replays_the_unfinished_answer_to_its_owner_alone(service, make_service, shop):
    page, elsewhere = AiSdk(service.api), await make_service(**shop.arguments)
    assert (await service.api.get(RESUME)).status_code == 204
    first = await page.say("refund 5")
    assert await events_of(await elsewhere.api.get(RESUME)) == [*first, "[DONE]"]
    assert (await service.as_user("t2").get(RESUME)).status_code == 204
    await page.approve(*page.approvals(first))
    assert (await service.api.get(RESUME)).status_code == 204
    named = {"messageId": page.turn(first)}
    whole = await events_of(await service.api.get(RESUME, params=named))
    assert (page.text(whole), page.approvals(whole)) == ("I need your approval.Tools: ok.", [])
    assert (await service.as_user("t2").get(RESUME, params=named)).status_code == 404
    assert (await service.api.get("/ai-sdk/other/stream", params=named)).status_code == 404


@pytest.mark.parametrize(("headers", "resets"), [({}, 1), ({"X-AI-SDK-Version": "6"}, 0)])
async def test_only_a_client_that_knows_reset_step_gets_it(sqlite_service, headers, resets):
    sqlite_service.api.headers.update(headers)
    events = await AiSdk(sqlite_service.api).say("retry 17")
    assert [len(of_kind(events, kind)) for kind in ("reset-step", "data-attempt_superseded")] == [resets, 1 - resets]


async def test_a_client_may_send_one_message_and_regenerate_with_none(service):
    page = AiSdk(service.api)
    bare = {"id": page.chat, "trigger": "regenerate-message"}
    assert (await page.post(bare)).status_code == 404
    first = await page.read({"id": page.chat, "message": page.user("one")})
    second, again = await page.say("two"), await page.read(bare)
    assert (page.text(again), page.turn(again) == page.turn(second)) == ("You said: one / two", False)
    assert page.text(await page.read({**bare, "messageId": page.turn(first)})) == "You said: one"
    assert page.text(await page.say("three")) == "You said: one / three"


async def test_an_approval_that_the_user_passed_over_shows_as_denied(sqlite_service, shop):
    page = AiSdk(sqlite_service.api)
    body = page.approving(*page.approvals(await page.say("refund 5")))
    await page.say("two")
    events = await page.read({**body, "messages": [*body["messages"], *page.forged()], "messageId": "a"})
    assert (len(of_kind(events, "tool-output-denied")), shop.refunds) == (1, [])


@pytest.mark.parametrize(
    "result", ['{"__proto__": {"admin": true}}', "[" * 60 + "]" * 60, '{"n": NaN}', '["\\ud800"]', "{not JSON"]
)
async def test_a_result_that_the_client_could_not_parse_or_post_back_stays_text(serve, open_app, sqlite_dsn, result):
    @tool
    async def look() -> str:
        return result

    app = await open_app(sqlite_dsn, model=scripted([ToolCall("look")], ["Done."]), tools=[look])
    (output,) = of_kind(await AiSdk((await serve(app)).api).say("look"), "tool-output-available")
    assert output["output"].replace(" ", "") == result.replace(" ", ""), json.dumps(output)


@pytest.mark.slow
async def test_a_providers_call_streams_its_arguments(serve, open_app, sqlite_dsn, shop):
    with StrictProvider([Thinking("Hm."), Call("order_status", {"order_id": "17"})], "Today.") as provider:
        app = await open_app(sqlite_dsn, **{**shop.arguments, "model": provider.model("anthropic")})
        events = await AiSdk((await serve(app)).api).say("Where is 17?")
    assert json.loads("".join(event["inputTextDelta"] for event in of_kind(events, "tool-input-delta"))) == {
        "order_id": "17"
    }
    assert [event["type"] for event in events if not event["type"].endswith("-delta")] == [
        *("start", "start-step", "reasoning-start", "reasoning-end"),
        *("tool-input-start", "tool-input-available", "tool-output-available", "finish-step"),
        *("start-step", "text-start", "text-end", "finish-step", "finish"),
    ]
