import json
import random
import uuid

import pytest

from tests.support.service import SECRET, data_of, text_of
from tests.support.strategy import LISTS, PLAN, PLAN_RESULT, Sketch, combination, joined, search
from tests.support.strategy_fixtures import on_both_stores_always
from tests.support.turns import stall
from turnlog import tool
from turnlog.testing import ScriptedModel, ToolCall

# PathFinder's client drops one of these events if any field but those listed is null.
MAY_BE_NULL = {"strategy_update": (), "graph_plan": (), "strategy_meta": ("recordType",), "strategy_link": ("isSaved",)}


@pytest.fixture
def strategy_settings(strategy_settings):
    return {**strategy_settings, "domain": "strategy", "auth_secret": SECRET}


async def sent(api, method, path, body=None, status=200, **params):
    response = await api.request(method, path, json=body, params=params)
    assert response.status_code == status, response.text
    return response.json() if response.content else None


async def created(api, site_id="local", plan=PLAN):
    strategy = await sent(api, "POST", "/strategies", {"name": "Mine", "siteId": site_id, "plan": plan}, 201)
    return f"/strategies/{strategy['id']}"


def counts(strategy):
    return {step["id"]: step["resultCount"] for step in strategy["steps"]}


async def a_union_b_minus_c(request):
    results = [json.loads(part.result) for item in request.messages if item.role == "tool" for part in item.parts]
    match [result.get("stepId") for result in results]:
        case []:
            for name in "ABC":
                yield ToolCall("create_step", {"search_name": name})
        case [a, b, _]:
            yield ToolCall("create_step", combination(a, "UNION", b))
        case [_, _, c, union]:
            yield ToolCall("create_step", combination(union, "MINUS", c))
            yield ToolCall("build_strategy")
        case _:
            yield f"{results[-1]['resultCount']} genes"


@pytest.mark.parametrize("site_id", ["local", "plasmodb"])
async def test_a_scripted_model_builds_a_union_b_minus_c(serve, strategy_app, site_id):
    api = (await serve(await strategy_app(model=ScriptedModel(a_union_b_minus_c)))).api
    strategy_id = (await sent(api, "POST", "/strategies/open", {"siteId": site_id}))["strategyId"]
    frames = await api.ask("A or B, but not C", strategy_id, siteId=site_id)

    expected = [len(ids) for ids in (LISTS["A"], LISTS["B"], LISTS["C"], LISTS["A"] | LISTS["B"], PLAN_RESULT)]
    assert text_of(frames) == f"{len(PLAN_RESULT)} genes"
    snapshot = data_of(frames, "graph_snapshot")[-1]["graphSnapshot"]
    assert [step["estimatedSize"] for step in snapshot["steps"]] == expected
    assert len(data_of(frames, "strategy_update")) == 5
    assert len(data_of(frames, "strategy_link")) == (site_id != "local")
    for name, nullable in MAY_BE_NULL.items():
        assert all(
            value is not None or key in nullable for data in data_of(frames, name) for key, value in data.items()
        )

    path = f"/strategies/{strategy_id}"
    strategy = await api.read(path)
    assert (uuid.UUID(strategy["id"]).version, strategy["siteId"], strategy["thinking"]) == (4, site_id, None)
    assert list(counts(strategy).values()) == expected
    asked, answered = strategy["messages"]
    assert (asked["content"], answered["content"]) == ("A or B, but not C", text_of(frames))
    assert answered["toolCalls"][0]["arguments"] == {"search_name": "A"}
    assert answered["tokenUsage"]["llmCallCount"] == 4 and strategy["modelId"] == "scripted"
    assert await api.read(f"{path}/graph") == snapshot
    assert await api.read(f"{path}/ast") == data_of(frames, "graph_plan")[-1]["plan"]
    assert await sent(api, "POST", f"{path}/ids") == {"ids": sorted(PLAN_RESULT)}
    [listed] = await api.read("/strategies", siteId=site_id)
    assert listed == {**strategy, "steps": [], "messages": None, "modelId": None}
    assert (listed["stepCount"], listed["resultCount"]) == (5, len(PLAN_RESULT))


@pytest.mark.slow
async def test_random_edits_and_undos_equal_set_arithmetic(api):
    async def call(name, **arguments):
        return json.loads(data_of(await api.ask(json.dumps([[name, arguments]]), "main"), "tool_call_end")[0]["result"])

    sketch, dice = Sketch(), random.Random(11)
    for _ in range(25):
        await sketch.edit_at_random(dice, call)
        assert counts(await api.read("/strategies/main")) == sketch.counts


@on_both_stores_always
async def test_each_edit_is_an_event_and_the_past_can_be_read(app, service, api):
    path = await created(api)
    operation_id = await api.start("hello", path.rpartition("/")[2])
    await api.frames(operation_id)
    first = await api.read(f"{path}/graph")
    plan = await api.read(f"{path}/ast")
    plan["root"]["operator"] = "INTERSECT"
    changed = await sent(api, "PATCH", path, {"plan": plan, "name": "Changed", "isSaved": True, "wdkStrategyId": None})
    assert (changed["title"], changed["isSaved"]) == ("Changed", True)
    assert changed["resultCount"] == len((LISTS["A"] | LISTS["B"]) & LISTS["C"])

    await app.rebuild()
    assert await api.read(path) == changed
    assert await api.read(f"{path}/graph", asOf=operation_id, version=1) == first
    assert await service.as_user("lab", "root", admin=True).read(f"{path}/graph", asOf=operation_id) == first
    for other in (service.as_user("lab", "bob"), service.as_user("other lab", "root", admin=True)):
        await sent(other, "GET", f"{path}/graph", status=404, asOf=operation_id)
    assert (await sent(api, "POST", f"{path}/undo"))["resultCount"] == len(PLAN_RESULT)


async def test_anothers_strategy_is_not_found_on_any_route(service, api):
    path = await created(api)
    before = await api.read(path)
    for other in (service.as_user("lab", "bob"), service.as_user("other lab", "ada")):
        for route in [
            "GET ",
            "GET /ast",
            "GET /graph",
            "PATCH ",
            "DELETE ",
            "POST /undo",
            "POST /build",
            "POST /ids",
            "POST /restore",
        ]:
            method, tail = route.split(" ")
            assert (await sent(other, method, path + tail, {"name": "Taken"}, 404))["code"] == "STRATEGY_NOT_FOUND"
        await sent(other, "POST", "/strategies/open", {"strategyId": before["id"]}, 404)
        await sent(other, "POST", "/experiments", {"strategyId": before["id"], "positiveControls": ["x"]}, 404)
        assert await other.read("/strategies") == []
    assert await api.read(path) == before
    await sent(service.client(), "GET", "/strategies", status=401)


async def test_bad_requests_name_their_cause(api, wdk):
    empty = (await sent(api, "POST", "/strategies/open", {}))["strategyId"]
    twice = {"root": joined(search("A"), "UNION", search("A"))}
    wdk.users = {}
    for method, path, body, status, code in (
        ("POST", "/strategies", {"name": "x"}, 422, "VALIDATION_ERROR"),
        ("POST", "/strategies", {"name": "", "plan": PLAN}, 422, "VALIDATION_ERROR"),
        ("POST", "/strategies", {"plan": twice}, 422, "INVALID_STRATEGY"),
        ("POST", "/strategies", {"plan": {**PLAN, "siteId": 7}}, 422, "VALIDATION_ERROR"),
        ("POST", "/strategies/open", {"siteId": "nowhere"}, 404, "SITE_NOT_FOUND"),
        ("POST", "/strategies/open", {"wdkStrategyId": 7}, 422, "INVALID_STRATEGY"),
        ("PATCH", f"/strategies/{empty}", {"wdkStrategyId": 2**70}, 422, "VALIDATION_ERROR"),
        ("GET", f"/strategies/{empty}/ast", None, 404, "NOT_FOUND"),
        ("POST", f"/strategies/{empty}/build", None, 422, "INVALID_STRATEGY"),
        ("POST", f"{await created(api, 'toxodb')}/build", None, 502, "WDK_ERROR"),
    ):
        assert (await sent(api, method, path, body, status))["code"] == code, (path, body)


async def test_deleting_erases_but_only_dismisses_what_stays_on_a_site(api, wdk):
    local, linked = await created(api), await created(api, "toxodb")
    remote_id = (await sent(api, "POST", f"{linked}/build"))["wdkStrategyId"]
    for path in (local, linked):
        await sent(api, "DELETE", path, status=204)
    await sent(api, "GET", local, status=404)
    assert await api.read("/strategies") == await sent(api, "POST", "/strategies/sync-wdk", siteId="toxodb") == []
    [hidden] = await api.read("/strategies/dismissed", siteId="toxodb")
    assert hidden["dismissedAt"] and list(wdk.sites["toxodb"].strategies) == [remote_id]

    assert (await sent(api, "POST", f"{linked}/restore"))["dismissedAt"] is None
    await sent(api, "DELETE", linked, status=204, deleteFromWdk=True)
    await sent(api, "GET", linked, status=404)
    assert not wdk.sites["toxodb"].strategies


async def test_a_sites_strategies_are_imported_once(service, api):
    path = await created(api, "toxodb")
    remote_id = (await sent(api, "POST", f"{path}/build"))["wdkStrategyId"]
    assert (await sent(api, "PATCH", path, {"wdkStrategyId": None}))["wdkStrategyId"] is None
    other = service.as_user("lab", "the same person elsewhere")
    for _ in range(2):
        [imported] = await sent(other, "POST", "/strategies/sync-wdk", siteId="toxodb")
    opened = await sent(other, "POST", "/strategies/open", {"siteId": "toxodb", "wdkStrategyId": remote_id})
    assert (opened["strategyId"], imported["name"], imported["stepCount"]) == (imported["id"], "Mine", 5)


async def test_a_plan_is_counted_and_normalized_without_being_kept(api, wdk):
    for site_id in ("local", "toxodb"):
        found = await sent(api, "POST", "/strategies/step-counts", {"siteId": site_id, "plan": PLAN})
        assert found["counts"]["a_b_c"] == len(PLAN_RESULT)
    plan = {"recordType": "transcript", "root": joined(search("GenesByTaxon", organism="Species"), "or", search("Z"))}
    reply = await sent(api, "POST", "/strategies/plan/normalize", {"siteId": "toxodb", "plan": plan})
    assert reply["plan"]["root"]["primaryInput"]["parameters"] == {"organism": '["B", "C"]'}
    assert [(warning["stepId"], warning["code"]) for warning in reply["warnings"]] == [("z", "SEARCH_NOT_FOUND")]
    assert await api.read("/strategies") == [] and not wdk.sites["toxodb"].strategies


async def test_a_long_chain_goes_in_as_a_graph_and_comes_out_as_a_plan(api):
    steps = [{"id": f"s{n}", "searchName": "T", "primaryInputStepId": f"s{n - 1}" if n else None} for n in range(500)]
    node = (await api.read(f"{await created(api, 'toxodb', {'steps': steps})}/ast"))["root"]
    for _ in range(499):
        node = node["primaryInput"]
    assert node["id"] == "s0"


async def test_a_running_call_shows_as_thinking(serve, strategy_app):
    api = (await serve(await strategy_app(tools=[tool(name="pause")(stall)]))).api
    await api.frames(await api.start('[["pause", {}]]', "main"), until="tool_call_start")
    strategy = await api.read("/strategies/main")
    assert [call["name"] for call in strategy["thinking"]["toolCalls"]] == ["pause"]
    assert [message["role"] for message in strategy["messages"]] == ["user"]


async def test_experiments_are_evaluated_recorded_listed_and_mentioned(service, api, model):
    strategy_id = (await created(api)).rpartition("/")[2]
    controls = {"positiveControls": "Gene ID,Note\ngene_0002,in\nGENE_0005,out\n", "negativeControls": ["GENE_0010"]}
    scored = await sent(api, "POST", "/experiments", {"strategyId": strategy_id, **controls}, 201)
    matrix = {"truePositives": 1, "falseNegatives": 1, "falsePositives": 0, "trueNegatives": 1}
    assert scored["metrics"] == (
        {"confusionMatrix": matrix, "totalResults": len(PLAN_RESULT)}
        | {"sensitivity": 0.5, "specificity": 1, "precision": 1, "f1": 2 / 3, "mcc": 0.5, "balancedAccuracy": 0.75}
    )
    assert scored["missedPositives"] == ["GENE_0005"]
    given = {"name": "Elsewhere", "metrics": {"confusionMatrix": matrix}, "crossValidation": {"k": 3, "meanF1": 0.1}}
    recorded = await sent(api, "POST", "/experiments", given, 201)
    assert (recorded["metrics"]["mcc"], recorded["crossValidation"]["overfittingLevel"]) == (0.5, "high")

    page = await api.read("/experiments", limit=1)
    assert page["items"] == [recorded]
    assert await api.read("/experiments", before=page["nextCursor"]) == {"items": [scored]}
    assert await api.read(f"/experiments/{scored['id']}") == scored
    await sent(service.as_user("lab", "bob"), "GET", f"/experiments/{scored['id']}", status=404)
    for body in ({**given, "strategyId": strategy_id}, {"stepId": "a"}, {"status": "odd"}, {"metrics": {"f1": 2}}):
        await sent(api, "POST", "/experiments", body, 422)
    await api.ask("Compare", mentions=[{"type": "experiment", "id": recorded["id"], "displayName": "It"}])
    assert "## Experiment `Elsewhere`" in model.requests[-1].system
