"""An unnamed strategy goes by its conversation's title."""

from fastapi import FastAPI

from tests.support.turns import assert_sound, scripted
from turnlog.domain.errors import ProjectionLagError
from turnlog.events import UserMessageEvent
from turnlog.projections.streams import conversations

PLAN = {"root": {"searchName": "kinases"}}


async def names(api):
    listed = {found["id"]: found["name"] for found in await api.read("/strategies")}
    assert listed == {stream: (await api.read(f"/strategies/{stream}"))["title"] for stream in listed}
    return listed


async def test_lists_and_mentions_follow_the_title_until_a_name_is_given(make_service):
    service = await make_service(model=scripted(["Fine."]), domain="strategy")
    client, stranger = service.app.as_user("t1", "u1"), service.app.as_user("t1", "u2")
    await stranger.ask("Another's", "a")
    await stranger.strategies.update("a", plan=PLAN)
    first = await client.ask("Before the edit", "a")
    await client.edit(first.operation_id, "Find `kinases`\n## here")
    await client.ask("Go on", "a")
    await client.ask("No steps yet", "empty")
    await client.strategies.update("a", plan=PLAN)
    assert await names(service.api) == {"a": "Find `kinases` ## here", "empty": "New Conversation"}
    heading, note, *_ = (await client.build_mention_context([{"type": "strategy", "id": "a"}])).split("\n")
    assert heading.startswith("## Strategy `") and "Find" in heading and "here" in heading and "here" not in note

    await client.strategies.update("a", name="Given")
    await client.rename("a", "A new title")
    assert (await names(service.api))["a"] == "Given"
    assert "## Strategy `Given`" in await client.build_mention_context([{"type": "strategy", "id": "a"}])
    offered = await service.api.read(f"{service.url}/_inspector/mentionable")
    assert [(item["name"], item["title"]) for item in offered] == [("Given", "A new title")]
    await assert_sound(service.app)


async def test_a_name_gives_away_no_message_that_a_filter_hides(make_app, serve):
    def event_filter(event, caller):
        if not isinstance(event, UserMessageEvent):
            return event
        return None if "hidden" in event.text else event.model_copy(update={"text": event.text.replace("4111", "****")})

    app = await make_app(model=scripted(["Fine."]), domain="strategy")
    client, host = app.as_user("t1", "u1"), FastAPI()
    for stream, text in {"a": "Card 4111", "b": "All hidden"}.items():
        await client.ask(text, stream)
        await client.strategies.update(stream, plan=PLAN)
    host.include_router(app.router(event_filter=event_filter))
    assert await names((await serve(host)).api) == {"a": "Card ****", "b": (await client.strategies.get("b")).name}
    await assert_sound(app)


async def test_titles_are_read_together_and_a_list_can_do_without_them(make_service, monkeypatch):
    service = await make_service(model=scripted(["Fine."]), domain="strategy")
    client, reads, starts = service.app.as_user("t1", "u1"), [], conversations._starts
    for stream in "abc":
        await client.ask(f"About {stream}", stream)
        await client.strategies.update(stream, plan=PLAN)
    monkeypatch.setattr(conversations, "_starts", lambda sql, entries: reads.append(entries) or starts(sql, entries))
    assert {found["name"] for found in await service.api.read("/strategies")} == {"About a", "About b", "About c"}
    assert [len(entries) for entries in reads] == [3]

    def lagging(sql, entries):
        raise ProjectionLagError("The read model streams has stopped.")

    monkeypatch.setattr(conversations, "_starts", lagging)
    assert await names(service.api) == {stream: (await client.strategies.get(stream)).name for stream in "abc"}
    monkeypatch.undo()
    await assert_sound(service.app)
