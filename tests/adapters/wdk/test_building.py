"""Strategies on a made-up site."""

import json
import random

import pytest

from tests.support.inside import site_sync
from tests.support.strategy import LISTS, PLAN, PLAN_RESULT, Chat, Sketch, combination, joined, search
from tests.support.wdk.site import nodes
from turnlog.domain.errors import NotFoundError

NEW_STEP = r"POST /users/\d+/steps"


@pytest.fixture
def chat(client):
    return Chat(client, site_id="plasmodb")


async def test_a_union_b_minus_c_counts_genes_and_links_to_the_site(chat, wdk):
    a, b, c = [await chat.search(name) for name in "ABC"]
    await chat.combine(await chat.combine(a, "UNION", b), "MINUS", c)
    assert not wdk.sent(NEW_STEP)

    built = await chat.ok("build_strategy")
    assert (built["resultCount"], built["counts"][c]) == (len(PLAN_RESULT), len(LISTS["C"]))
    [remote_id] = wdk.sites["plasmodb"].strategies
    link = dict(chat.extracted)["strategy_link"]
    assert link["wdkStrategyId"] == remote_id
    assert link["wdkUrl"].endswith(f"/plasmodb/app/workspace/strategies/{remote_id}")
    sample = await chat.ok("get_sample_records", step_id=c, limit=3)
    assert [record["id"] for record in sample["records"]] == sorted(LISTS["C"])[:3]
    assert sample["records"][0]["organism"] == "organism & co"
    remote_step = (await chat.ok("list_current_steps"))["steps"][2]["wdkStepId"]
    assert (await chat.ok("get_result_count", wdk_step_id=remote_step))["stepId"] == c
    experiment = await chat.client.experiments.evaluate("main", PLAN_RESULT, LISTS["C"])
    assert (experiment.metrics.mcc, experiment.metrics.total_results) == (1, len(PLAN_RESULT))


async def test_only_changed_steps_are_sent_again_by_any_process(strategy_app, client, wdk):
    view = await client.strategies.build((await client.strategies.create(PLAN, site_id="plasmodb")).id)
    chat = Chat((await strategy_app(name="another")).as_user("lab", "ada"), view.id)
    wdk.requests.clear()
    await chat.ok("build_strategy")
    assert not wdk.sent("(POST|PUT|PATCH) .*")

    await chat.ok("update_step", step_id="b", search_name="D")
    assert (await chat.view()).counts.keys() == {"a", "c"}
    built = await chat.ok("build_strategy")
    assert built["resultCount"] == len((LISTS["A"] | LISTS["D"]) - LISTS["C"])
    assert [request.body["searchName"] for request in wdk.sent(NEW_STEP)] == ["D"]
    assert len(wdk.sent(".*/reports/standard")) == 3

    await chat.calls(("rename_step", {"step_id": "a", "new_name": "Evens"}), ("rename_strategy", {"new_name": "Mine"}))
    await chat.ok("build_strategy")
    assert [request.body for request in wdk.sent("PATCH .*")] == [{"name": "Mine"}, {"customName": "Evens"}]
    assert len(wdk.sent(NEW_STEP)) == 1 and list(wdk.sites["plasmodb"].strategies) == [view.wdk_strategy_id]


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 4))])
async def test_random_edits_and_undos_equal_set_arithmetic(chat, wdk, seed):
    sketch, dice = Sketch(), random.Random(seed)
    for _ in range(25):
        await sketch.edit_at_random(dice, chat.call)
        if sketch.steps:
            step_id = dice.choice(sorted(sketch.steps))
            assert set(await chat.client.strategies.ids("main", step_id)) == sketch.result(step_id)
            assert (await chat.view()).counts.items() <= sketch.counts.items()
    assert len(wdk.sites["plasmodb"].strategies) == 1


async def test_vocabularies_id_lists_and_transforms(chat, wdk):
    taxon = await chat.search("GenesByTaxon", organism="species")
    study = await chat.search("GenesByStudy", study="late", sample=["C"])
    listed = await chat.search("GeneByLocusTag", ds_gene_ids="GENE_0003, GENE_0005\nGENE_0007")
    both = await chat.combine(await chat.combine(taxon, "MINUS", study), "INTERSECT", listed)
    await chat.ok("create_step", search_name="GenesByOrthologs", primary_input_step_id=both, record_type="gene")

    assert await chat.client.strategies.ids("main") == ["ORTHOLOG_0003"]
    sent = {request.body["searchName"]: request.body["searchConfig"]["parameters"] for request in wdk.sent(NEW_STEP)}
    assert json.loads(sent["GenesByTaxon"]["organism"]) == ["B", "C"]
    assert sent["GenesByStudy"] == {"study": "late", "sample": "C"}


async def test_discovery(chat, wdk):
    types, found, again, described = await chat.calls(
        ("get_record_types", {}),
        ("search_for_searches", {"query": "organism"}),
        ("search_for_searches", {"query": "boolean"}),
        ("get_search_parameters", {"search_name": "GenesByStudy", "parameters": {"study": "late"}}),
    )
    assert types["recordTypes"] == ["transcript", "compound"]
    assert [(item["name"], item["summary"]) for item in found["searches"]] == [
        ("GenesByTaxon", "All genes of some organisms.")
    ]
    assert again["searches"] == [] and len(wdk.sent("GET .*/searches")) == 1
    assert described["parameters"][1]["options"] == ["B", "C"]


async def test_a_step_that_the_site_would_refuse_is_refused_first_with_advice(chat, wdk):
    a = await chat.search("A")
    compound = (await chat.ok("create_step", search_name="Compounds", record_type="compound"))["stepId"]
    mistakes = [
        ({"search_name": "GenesByTaxa"}, "SEARCH_NOT_FOUND", '"similar": ["GenesByTaxon"'),
        ({"search_name": "../../users/current"}, "SEARCH_NOT_FOUND", "search_for_searches"),
        ({"search_name": "GenesByTaxon"}, "VALIDATION_ERROR", '"missing": ["organism"]'),
        ({"search_name": "GenesByTaxon", "parameters": {"organism": "spec"}}, "VALIDATION_ERROR", '["Species"]'),
        ({"search_name": "GenesByOrthologs"}, "INVALID_STRATEGY", "primary_input_step_id"),
        ({"search_name": "A", "primary_input_step_id": a}, "INVALID_STRATEGY", "INTERSECT"),
        ({"search_name": "GenesByOrthologs", "primary_input_step_id": compound}, "INCOMPATIBLE_STEPS", "transcript"),
        (combination(a, "UNION", compound), "INCOMPATIBLE_STEPS", "one record type"),
    ]
    results = await chat.calls(*(("create_step", mistake[0]) for mistake in mistakes))
    for (_, code, advice), result in zip(mistakes, results, strict=True):
        assert result["code"] == code and advice in json.dumps(result), result
    assert all(request.line.startswith("GET /record-types/") and ".." not in request.line for request in wdk.requests)


async def test_colocation_is_a_span_search_and_keeps_its_distances(chat, wdk):
    await chat.combine(await chat.search("A"), "colocate", await chat.search("B"), upstream=500, strand="same")
    await chat.ok("build_strategy")
    sent = wdk.sent(NEW_STEP)[-1].body
    values = sent["searchConfig"]["parameters"]
    assert sent["searchName"] == "GenesBySpanLogic"
    assert (values["span_begin_direction_a"], values["span_begin_offset_a"]) == ("-", "500")
    near = {"upstream": 500, "downstream": 0, "strand": "same"}
    assert (await chat.view()).graph["steps"][2]["colocationParams"] == near


async def test_the_same_number_on_two_sites_is_two_strategies(client, wdk):
    views = [
        await client.strategies.build((await client.strategies.create({"root": search(name)}, site_id=site)).id)
        for site, name in (("plasmodb", "A"), ("toxodb", "C"))
    ]
    assert views[0].wdk_strategy_id == views[1].wdk_strategy_id
    assert [view.result_count for view in views] == [30, 20]
    for view in views:
        assert await site_sync(client).adopt(view.site_id, view.wdk_strategy_id) == view.id


async def test_a_strategy_stays_on_the_site_of_its_steps(chat, client):
    await chat.search("A")
    assert (await Chat(client, site_id="toxodb").ok("list_sites"))["currentSiteId"] == "plasmodb"
    assert (await Chat(client, "other", site_id="nowhere").call("get_record_types"))["code"] == "SITE_NOT_FOUND"


async def test_a_strategy_that_was_deleted_or_changed_on_the_site_is_put_right(client, wdk):
    view = await client.strategies.build((await client.strategies.create(PLAN, site_id="plasmodb")).id)
    site, path = wdk.sites["plasmodb"], f"/users/1/strategies/{view.wdk_strategy_id}"
    leaf = nodes(site.strategies[view.wdk_strategy_id]["stepTree"])[-1]
    site.answer("PUT", f"{path}/step-tree", {"stepTree": leaf}, 1)
    for key in [key for key in site.steps if key != leaf["stepId"]]:
        del site.steps[key]
    assert set(await client.strategies.ids(view.id)) == PLAN_RESULT
    site.answer("DELETE", path, None, 1)
    assert set(await client.strategies.ids(view.id)) == PLAN_RESULT
    assert list(site.strategies) == [(await client.strategies.get(view.id)).wdk_strategy_id]


async def test_a_sites_strategy_is_imported_and_then_built_without_sending_a_step(app, client, wdk):
    near = {"colocationParams": {"upstream": 0, "downstream": 9, "strand": "both"}}
    root = joined(PLAN["root"], "COLOCATE", search("GenesByTaxon", organism='["D"]')) | near
    made = await client.strategies.create({"recordType": "transcript", "root": root}, name="Theirs", site_id="toxodb")
    made = await client.strategies.build(made.id)
    other = app.as_user("lab", "the same person elsewhere")
    wdk.requests.clear()

    view = await other.strategies.build(await site_sync(other).adopt("toxodb", made.wdk_strategy_id))
    assert (view.name, sorted(view.counts.values())) == ("Theirs", sorted(made.counts.values()))
    assert view.plan["root"]["colocationParams"] == near["colocationParams"]
    assert not wdk.sent(f"{NEW_STEP}|PUT .*")
    with pytest.raises(NotFoundError):
        await site_sync(other).adopt("toxodb", 1)
