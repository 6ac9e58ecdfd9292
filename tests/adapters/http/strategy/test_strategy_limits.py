"""A strategy and an experiment have the same limits in Python, over HTTP and in the model's tools."""

import asyncio
from pathlib import Path

import pytest

from tests.support.capped import capped
from tests.support.service import SECRET
from tests.support.strategy import Chat, joined, obedient_model, search
from turnlog import InvalidInputError, LimitError, Turnlog, tool

SMALL = {
    "max_description_chars": 100,
    "max_step_bytes": 1_000,
    "max_strategy_bytes": 2_500,
    "max_experiment_bytes": 2_000,
}


@pytest.fixture
def strategy_settings(strategy_settings):
    return {**strategy_settings, "auth_secret": SECRET}


def plan(*sizes, **heading):
    root, *others = (search("A", f"s{number}", ids="x" * size) for number, size in enumerate(sizes))
    for other in others:
        root = joined(root, "UNION", other)
    return {"root": root, **heading}


PAST = [
    (plan(1, description="é" * 101), "max_description_chars"),
    (plan(1_000), "max_step_bytes"),
    ({"root": search("A") | {"reports": [{"text": "é" * 500}]}}, "max_step_bytes"),
    (plan(800, 800, 800), "max_strategy_bytes"),
    (plan(1, name="n" * 256), "255"),
]


async def test_a_plan_past_a_limit_is_refused_on_every_way_in(make_app, strategy_settings, serve):
    @tool
    def draw(number: int) -> dict:
        """Give a graph."""
        given = PAST[number][0]
        return {"graphSnapshot": {**given, "steps": [given["root"]]}}

    app = await make_app(**strategy_settings | SMALL | {"model": obedient_model(), "tools": [draw]})
    client, api = app.as_user("lab", "ada"), (await serve(app)).as_user("lab", "ada")
    kept = await client.strategies.create(plan(800, 800, description="é" * 100))
    for given, limit in PAST:
        for refused in (client.strategies.create(given), client.strategies.update(kept.id, plan=given)):
            with pytest.raises(InvalidInputError, match=limit) as raised:
                await refused
            assert isinstance(raised.value, LimitError) or limit == "255"
        for verb, path in (
            ("POST", ""),
            ("PATCH", f"/{kept.id}"),
            ("POST", "/step-counts"),
            ("POST", "/plan/normalize"),
        ):
            response = await api.request(verb, f"/strategies{path}", json={"plan": given})
            assert (response.status_code, limit in response.text) == (422, True)
    assert "max_description_chars" in (await api.patch(f"/strategies/{kept.id}", json={"description": "d" * 101})).text
    chat = Chat(client, kept.id)
    assert "max_description_chars" in (await chat.call("draw", number=0))["graphSnapshotError"]
    assert "max_step_bytes" in (await chat.call("draw", number=1))["graphSnapshotError"]
    [after] = await client.strategies.list()
    assert (after.graph["steps"], after.description) == (kept.graph["steps"], kept.description)
    assert (await client.ask("Hello", kept.id)).status == "completed"
    assert (await app.verify()).ok


async def test_the_models_tools_are_told_the_limit(make_app, strategy_settings):
    app = await make_app(**strategy_settings | SMALL | {"model": obedient_model()})
    client = app.as_user("lab", "ada")
    chat = Chat(client, (await client.strategies.create(plan(900, 900))).id)
    told = await chat.call("rename_strategy", new_name="Mine", description="d" * 101)
    assert (told["code"], "max_description_chars" in told["message"]) == ("LIMIT_EXCEEDED", True)
    results = await chat.calls(*[("create_step", {"search_name": "A"})] * 12)
    assert results[0]["ok"]
    assert "max_strategy_bytes" in results[-1]["message"]
    assert (await chat.view()).step_count == 3 + sum(result["ok"] for result in results)
    assert (await app.verify()).ok


async def test_what_was_stored_past_a_limit_can_be_changed_but_not_grown(make_app, strategy_settings):
    large = plan(3_000, 3_000, description="d" * 200)
    earlier = await make_app(**strategy_settings, worker=False)
    strategy_id = (await earlier.as_user("lab", "ada").strategies.create(large)).id
    app = await make_app(**strategy_settings | SMALL | {"model": obedient_model()})
    client = app.as_user("lab", "ada")
    chat, strategies = Chat(client, strategy_id), client.strategies
    await chat.ok("rename_step", step_id="s0", new_name="A longer name than it had")
    await strategies.update(strategy_id, plan=(await chat.view()).plan, name="Sent back")
    await strategies.update(strategy_id, plan=plan(2_000, 3_000), description="d" * 150)
    with pytest.raises(LimitError, match="max_step_bytes"):
        await strategies.update(strategy_id, plan=plan(2_001, 1))
    assert (await strategies.undo(strategy_id)).description == "d" * 200
    assert (await strategies.get(await client.fork(chat.operation_id))).step_count == 3
    assert (await app.verify()).ok


async def test_an_experiment_past_its_limit_is_refused(make_app, strategy_settings, serve):
    app = await make_app(**strategy_settings | SMALL)
    client, api = app.as_user("lab", "ada"), (await serve(app)).as_user("lab", "ada")
    strategy_id, ids = (await client.strategies.create({"root": search("A")})).id, [f"G_{n:05}" for n in range(200)]
    for refused in (
        client.experiments.evaluate(strategy_id, ids),
        client.experiments.record("Mine", parameters={"text": "é" * 1_000}),
    ):
        with pytest.raises(LimitError, match="max_experiment_bytes"):
            await refused
    response = await api.post("/experiments", json={"strategyId": strategy_id, "positiveControls": ids})
    assert (response.status_code, "max_experiment_bytes" in response.text) == (422, True)
    kept = await client.experiments.evaluate(strategy_id, ids[:150])
    assert await client.experiments.list() == [kept]
    assert (await app.verify()).ok


@pytest.mark.parametrize("field", ["positiveControls", "enrichment"])
async def test_only_the_first_wrong_item_of_a_list_is_looked_at(api, field):
    response = await api.post("/experiments", json={field: [None] * 1_000})
    assert response.status_code == 422
    assert f"{field}.1" not in response.text.replace("list[str].", "")


async def far_past(folder):
    text, messages = "x" * 30_000_000, []
    async with Turnlog(Path(folder, "far.db"), model="mock") as app:
        client = app.as_user("lab", "ada")
        for refused in (
            client.strategies.create({"root": search("A"), "description": text}),
            client.strategies.create({"root": search("A", ids=text)}),
            client.strategies.create(plan(*[2_000_000] * 15)),
            client.strategies.create({"root": search("A") | {"reports": [0] * 2_000_000}}),
            client.experiments.record("Mine", parameters={"text": text}),
            client.experiments.record("Mine", enrichment=[{"analysisType": "word", "terms": [0] * 2_000_000}]),
        ):
            with pytest.raises(InvalidInputError) as raised:
                await refused
            messages.append(str(raised.value))
        return messages, await client.strategies.list()


@pytest.mark.slow
async def test_far_past_the_limits(tmp_path):
    messages, stored = await asyncio.to_thread(capped, far_past, tmp_path)
    causes = [
        "max_description_chars",
        "max_step_bytes",
        "max_strategy_bytes",
        "reports.0",
        "max_experiment_bytes",
        "terms.0",
    ]
    assert [cause in message for cause, message in zip(causes, messages, strict=True)] == [True] * 6
    assert stored == []


async def test_a_list_of_strategies_is_whole_or_refused_and_can_be_paged(make_app, strategy_settings, serve):
    app = await make_app(**strategy_settings, max_listed_strategies=3)
    strategies, api = app.as_user("lab", "ada").strategies, (await serve(app)).as_user("lab", "ada")
    for path, dismissed in (("/strategies", False), ("/strategies/dismissed", True)):
        made = []
        for number in range(4):
            assert [item["id"] for item in await api.read(path)] == made
            made.insert(0, (await strategies.create(plan(1), name=f"No\0{number}")).id)
            await strategies.update(made[0], dismissed=dismissed)
        for asked in ({}, {"limit": 4}):
            response = await api.get(path, params=asked)
            assert (response.status_code, "max_listed_strategies" in response.text) == (422, True)
        first = await api.read(path, limit=3)
        rest = await api.read(path, before=first[-1]["cursor"])
        assert [item["id"] for item in first + rest] == made
        assert rest == [await api.read(f"/strategies/{made[-1]}") | {"steps": []}]
        assert [view.id for view in await strategies.list(dismissed=dismissed)] == made


async def test_a_page_of_large_items_ends_early_and_says_so(app, api, monkeypatch):
    monkeypatch.setattr("turnlog.projections.strategies.queries.MOST_PAGE_BYTES", 2_500)
    client = app.as_user("lab", "ada")
    made = [
        (await client.experiments.record("E", parameters={"text": "x" * size})).id for size in (3_000, 900, 900, 900)
    ]
    pages = [await api.read("/experiments")]
    while "nextCursor" in pages[-1]:
        pages.append(await api.read("/experiments", before=pages[-1]["nextCursor"]))
    assert [[item["id"] for item in page["items"]] for page in pages] == [made[:1:-1], [made[1]], [made[0]]]

    for _ in range(2):
        await client.strategies.create(plan(1, description="d" * 3_000))
    assert "limit and before" in (await api.get("/strategies")).text
    assert len(await api.read("/strategies", limit=1)) == 1


async def test_a_list_of_strategies_reads_no_steps(app, api, monkeypatch):
    await app.as_user("lab", "ada").strategies.create(plan(1, 1))
    monkeypatch.setattr("turnlog.projections.strategies.queries.StrategyState", None)
    assert [item["stepCount"] for item in await api.read("/strategies")] == [3]
