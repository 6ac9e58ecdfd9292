import json

import pytest

from tests.support.strategy import PLAN, PLAN_RESULT, joined, search
from tests.support.strategy_fixtures import on_both_stores_always
from turnlog.domain.errors import InvalidInputError, NotFoundError


def authored_plans(shared_data):
    files = sorted((shared_data / "wdk" / "authored").glob("strategies_*.json"))
    return [plan for path in files for plan in json.loads(path.read_text())]


def as_authored(node):
    """Without what a plan adds to each combination."""
    filler = ("searchName", "parameters") if "operator" in node else ()
    return {key: as_authored(v) if key.endswith("Input") else v for key, v in node.items() if key not in filler}


async def test_the_authored_plans_load_round_trip_and_survive_a_rebuild(app, client, wdk, shared_data):
    plans = authored_plans(shared_data)
    assert len(plans) == 72
    views = [await client.strategies.create(plan) for plan in plans]
    mentions = [{"type": "strategy", "id": view.id} for view in views]
    blocks = [await client.build_mention_context([mention]) for mention in mentions]
    head = len([logged async for logged in app.events()])
    for plan, view in zip(plans, views, strict=True):
        assert as_authored(view.plan["root"]) == plan["root"]
        assert view.plan["metadata"] == {"name": plan["name"], "description": plan["description"]}
        assert (view.site_id, view.record_type) == (plan["siteId"], plan["recordType"])
        assert await client.strategies.update(view.id, plan=view.plan) == view
        assert await client.strategies.update(view.id, plan=view.graph) == view
    assert len([logged async for logged in app.events()]) == head

    await app.rebuild()
    assert (await client.strategies.list())[::-1] == views
    assert [await client.build_mention_context([mention]) for mention in mentions] == blocks
    assert all(blocks) and not wdk.requests


async def test_create_update_undo(client):
    created = await client.strategies.create(PLAN, name="First")
    assert (created.name, created.site_id, created.result_count) == ("First", None, len(PLAN_RESULT))
    assert (await client.conversation(created.id)).title == "First"
    changed = await client.strategies.update(created.id, plan={"root": search("D")}, is_saved=True)
    assert (changed.counts, changed.is_saved) == ({"d": 30}, True)
    assert (await client.strategies.undo(created.id)).graph == created.graph


@on_both_stores_always
async def test_lists_are_filtered_and_paged(client):
    await client.ask("hello", "plain")
    local = await client.strategies.create(PLAN)
    remote = await client.strategies.create(PLAN, site_id="ToxoDB")
    hidden = await client.strategies.update((await client.strategies.create(PLAN)).id, dismissed=True)

    async def listed(**filters):
        return [view.id for view in await client.strategies.list(**filters)]

    assert await listed() == [remote.id, local.id, "plain"]
    assert await listed(has_steps=True, site_id="local") == [local.id]
    assert await listed(site_id="toxodb") == await listed(limit=1) == [remote.id]
    assert await listed(limit=1, before=remote.cursor) == [local.id]
    assert await listed(dismissed=True) == [hidden.id]


async def test_anothers_strategy_is_an_unknown_one(app, client):
    mine = await client.strategies.create(PLAN)
    for other in (app.as_user("lab", "bob"), app.as_user("other lab", "ada")):
        strategies = other.strategies
        for verb in (strategies.get, strategies.update, strategies.undo, strategies.build, strategies.ids):
            with pytest.raises(NotFoundError):
                await verb(mine.id)
        with pytest.raises(NotFoundError):
            await other.experiments.evaluate(mine.id, ["GENE_0002"])
        assert await strategies.list() == []
        await other.ask('[["clear_strategy", {"confirm": true}]]', mine.id, domain="strategy")
    assert await client.strategies.get(mine.id) == mine


async def test_a_refused_edit_keeps_nothing_of_itself(client):
    view = await client.strategies.create(PLAN)
    for change in (
        {"plan": {"root": joined(search("A"), "UNION", search("A"))}, "name": "New"},
        {"plan": {"root": search("D")}, "name": " "},
        {"plan": {"root": search("D")}, "wdk_strategy_id": 7},
        {"name": 7},
    ):
        with pytest.raises(InvalidInputError):
            await client.strategies.update(view.id, **change)
    with pytest.raises(NotFoundError, match="The sites are plasmodb"):
        await client.strategies.create(PLAN, site_id="nowhere")
    assert await client.strategies.list() == [view]


async def test_a_plan_with_an_unknown_search_is_kept_and_says_which_step_is_wrong(client):
    view = await client.strategies.create({"root": joined(search("A"), "UNION", search("Z"))})
    assert view.counts == {"a": 30}
    assert "no search 'Z'" in {step["id"]: step for step in view.graph["steps"]}["z"]["validationError"]
    with pytest.raises(NotFoundError, match="no search 'Z'"):
        await client.strategies.build(view.id)


@on_both_stores_always
async def test_awkward_text_is_stored_on_both_stores(client):
    root = {**search("A"), "displayName": "left\0right \ud800", "parameters": {"a\0": "'; --"}}
    view = await client.strategies.create({"root": root}, name="100% \0 {strategies} ?")
    assert "{strategies} ?" in view.name
    assert "'; --" in await client.build_mention_context([{"type": "strategy", "id": view.id}])
    assert await client.build_mention_context([{"type": "strategy", "id": "\0\ud800"}]) == ""
    assert (await client.experiments.record("a\0b", ["x\0"], parameters={"\0": "\ud800"})).name.endswith("b")
