"""What the results of a user's own tools do to the stream and the graph."""

from threading import current_thread

from tests.support.strategy import LISTS, Chat
from tests.support.turns import assert_sound, of_type
from turnlog.commands.strategy import extraction

SNAPSHOT = {
    "name": "Drawn",
    "steps": [{"id": "a", "searchName": "A"}, {"id": "b", "searchName": "B"}, {"id": "both", "operator": "and"}],
    "edges": [
        {"sourceId": "a", "targetId": "both", "kind": "primary"},
        {"sourceId": "b", "targetId": "both", "kind": "secondary"},
    ],
}


async def echo(result: dict) -> dict:
    """Gives its argument back."""
    return result


async def chat_with(strategy_app, **arguments):
    app = await strategy_app(tools=[echo], **arguments)
    return app, Chat(app.as_user("lab", "ada"))


async def test_a_snapshot_becomes_an_edit_that_can_be_undone(strategy_app):
    app, chat = await chat_with(strategy_app)
    d = await chat.search("D")
    await chat.call("echo", result={"graphSnapshot": SNAPSHOT})
    view = await chat.view()
    assert (view.name, view.result_count) == ("Drawn", len(LISTS["A"] & LISTS["B"]))
    assert chat.extracted == [("graph_snapshot", {"graphId": "main", "graphSnapshot": view.graph})]
    await chat.ok("undo_last_change")
    assert (await chat.view()).counts == {d: 30}
    await assert_sound(app)


async def test_a_failed_result_or_a_broken_snapshot_changes_no_graph(strategy_app):
    _, chat = await chat_with(strategy_app)
    d = await chat.search("D")
    await chat.call("echo", result={"ok": False, "graphSnapshot": SNAPSHOT, "stepId": "a", "cleared": True})
    assert chat.extracted == []

    told = await chat.call("echo", result={"graphSnapshot": {**SNAPSHOT, "steps": SNAPSHOT["steps"][1:]}})
    assert "is no step" in told["graphSnapshotError"]
    assert [notice.code for notice in of_type(chat.events, "notice")] == ["invalid_graph_snapshot"]
    assert chat.extracted == []
    assert (await chat.view()).counts == {d: 30}


async def test_events_are_extracted_in_any_domain(strategy_app):
    app, _ = await chat_with(strategy_app)
    client = app.as_user("lab", "ada")
    outcome = await client.ask('[["echo", {"result": {"citations": [{"id": "1"}], "reasoning": "why"}}]]')
    events = [item.event async for item in client.subscribe(outcome.operation_id)]
    after = events[[event.type for event in events].index("tool_call_end") + 1 :]
    assert [event.name for event in after[:2]] == ["citations", "reasoning"]


async def test_a_users_extractors_follow_the_built_in_ones_and_a_faulty_one_costs_nothing(strategy_app):
    def faulty(result):
        raise KeyError("oops")

    def size(result, *, get_graph):
        return {"type": "graph_size", "data": {"steps": len(get_graph(None)["steps"])}}

    app, chat = await chat_with(strategy_app, extractors=[faulty, size])
    await chat.search("A")
    assert chat.extracted[-1] == ("graph_size", {"steps": 1})
    assert await chat.call("echo", result={"reasoning": "why"}) == {"reasoning": "why"}
    assert [name for name, _ in chat.extracted] == ["reasoning", "graph_size"]
    internal = [item.event async for item in app.subscribe(chat.operation_id)]
    assert "oops" in of_type(internal, "diagnostic")[0].detail


async def test_a_results_events_are_not_walked_on_the_event_loop(strategy_app, monkeypatch):
    walked, walk = [], extraction.nests_deeper_than
    monkeypatch.setattr(extraction, "nests_deeper_than", lambda *it: walked.append(current_thread()) or walk(*it))
    _, chat = await chat_with(strategy_app)
    await chat.call("echo", result={"citations": [{"title": "A paper"}]})
    assert walked and current_thread() not in walked
