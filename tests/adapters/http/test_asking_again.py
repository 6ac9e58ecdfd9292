"""What lists, stored messages and refusals say once a conversation has been edited or forked."""

import pytest
from fastapi import FastAPI

from tests.support.turns import assert_sound, scripted, stall
from turnlog import UnseenMessagesError
from turnlog.events import NoticeEvent, UsageEvent


async def api_of(app, serve, event_filter):
    host = FastAPI()
    host.include_router(app.router(event_filter=event_filter))
    return (await serve(host)).api


async def test_an_edit_that_would_drop_unseen_turns_is_refused_and_stops_nothing(make_service):
    service = await make_service(model=scripted(["One."], ["Two."], ["Three", stall], ["Again."], ["On."]))
    api, client = service.api, service.app.as_user("t1", "u1")
    first, second = [(await client.ask(text, "s")).operation_id for text in ("a", "b")]
    running, _ = await client.start_chat_stream("c", "s")
    async for item in client.subscribe(running):
        if item.event.type == "assistant_delta":
            break

    for verb, seen in [("regenerate", first), ("edit", second), ("edit", "op_unknown")]:
        refusal = await api.post(f"/operations/{first}/{verb}", json={"message": "x", "lastSeen": seen})
        assert (refusal.status_code, refusal.json()["code"]) == (409, "UNSEEN_MESSAGES")
    assert "does not show" in refusal.json()["detail"]
    assert (await client.operation(running)).status == "active"
    assert [it.text for it in await client.messages("s")] == ["a", "One.", "b", "Two.", "c"]

    again, _ = await client.regenerate(first, last_seen=running, idempotency_key="k")
    assert (await client.regenerate(first, last_seen=running, idempotency_key="k")).operation_id == again
    await client.wait(again)
    added = await client.add_message("s", "From a person.", role="assistant")
    with pytest.raises(UnseenMessagesError, match="1 more"):
        await client.edit(again, "x", last_seen=again)
    await client.wait((await client.edit(again, "x", last_seen=added.message_ids[0])).operation_id)
    assert [it.text for it in await client.messages("s")] == ["x", "On."]
    await assert_sound(service.app)


@pytest.mark.parametrize("event_filter", [None, lambda event, caller: event], ids=["plain", "filtered"])
async def test_earlier_answers_counts_and_search_follow_edits_and_forks(make_app, serve, event_filter):
    answers = ["Hello.", "Oslo.", "Bergen.", "Tromsø.", "Paris."]
    app = await make_app(model=scripted(*([it] for it in answers)))
    api, client = await api_of(app, serve, event_filter), app.as_user("t1", "u1")
    await client.ask("Good morning", "s")
    asked = [(await client.ask("Which town?", "s")).operation_id]
    for _ in range(2):
        asked.append((await client.wait((await client.regenerate(asked[-1])).operation_id)).operation_id)
    await client.fork(asked[-1], new_stream_id="f")
    await client.wait((await client.edit(asked[-1], "Which city?", stream_id="f")).operation_id)

    async def earlier(stream):
        return [it.get("earlierIds") for it in (await api.read(f"/streams/{stream}/messages"))["items"]]

    async def found(search):
        return {it["streamId"]: it["match"]["excerpt"] for it in (await api.read("/streams", search=search))["items"]}

    assert (await earlier("s"), await earlier("f")) == ([None, None, asked[:2], None], [None, None, asked, None])
    listed = [(it["title"], it.get("branch"), it["turns"]) for it in (await api.read("/streams"))["items"]]
    assert listed == [("Good morning", "Which city?", 2), ("Good morning", None, 2)]
    assert await found("hello") == {"s": "Hello.", "f": "Hello."}
    assert (await found("tromso town"), await found("oslo")) == ({"s": "Which town?"}, {})
    assert (await api.read("/streams", search="tromso"))["items"][0]["match"]["operationId"] == asked[-1]

    await client.delete("s")
    assert (await earlier("f"), await found("hello")) == ([None, None, asked[-1:], None], {"f": "Hello."})
    await assert_sound(app)


@pytest.mark.parametrize("hides", [None, False, True], ids=["plain", "filtered", "hidden"])
async def test_a_stored_answer_keeps_its_notices_and_says_what_was_estimated(make_app, serve, hides):
    class Agent:
        async def run(self, ctx):
            yield NoticeEvent(code="late", message="Prices are\nyesterday's.")
            yield UsageEvent(input_tokens=5, output_tokens=2, estimated=True)
            yield "Cheap."

    def event_filter(event, caller):
        return None if hides and event.type == "notice" else event

    app = await make_app(agent=Agent())
    api = await api_of(app, serve, None if hides is None else event_filter)
    await app.as_user("t1", "u1").ask("How much?", "s")
    answer = (await api.read("/streams/s/messages"))["items"][-1]
    assert answer.get("notices") == (None if hides else [{"code": "late", "message": "Prices are\nyesterday's."}])
    assert (answer["usage"]["estimatedCalls"], answer["usage"]["unpricedCalls"]) == (1, 1)
