"""Undo, the past, and several writers."""

import asyncio
import random

import pytest

from tests.support.strategy import LISTS, PLAN, PLAN_RESULT, Chat, Sketch, joined, search
from tests.support.strategy_fixtures import on_both_stores_always
from tests.support.turns import assert_sound, collect, crash, of_type, stall, until
from turnlog import tool
from turnlog.domain.errors import InvalidInputError, NotFoundError


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))])
async def test_random_edits_and_undos_equal_set_arithmetic_now_and_as_of_each_turn(app, chat, seed):
    sketch, dice, past = Sketch(), random.Random(seed), {}
    for _ in range(35):
        await sketch.edit_at_random(dice, chat.call)
        view = await chat.view()
        assert view.counts == sketch.counts
        past[chat.operation_id] = view.graph
    for root in sketch.roots:
        assert set(await chat.client.strategies.ids("main", root)) == sketch.result(root)
    await app.rebuild("strategies")
    for operation_id, graph in past.items():
        assert (await chat.view(as_of=operation_id)).graph == graph


async def test_several_roots_and_undo_outlive_the_process(strategy_app):
    first = await strategy_app()
    chat = Chat(first.as_user("lab", "ada"))
    # Enough edits for the aggregate to be loaded from a snapshot.
    made = await chat.calls(*[("create_step", {"search_name": "A"})] * 40)
    await first.__aexit__()

    chat = Chat((await strategy_app()).as_user("lab", "ada"))
    assert (await chat.ok("list_current_steps"))["rootStepIds"] == [result["stepId"] for result in made]
    undone = await chat.calls(*[("undo_last_change", {})] * 41)
    assert [result.get("stepCount") for result in undone] == [*range(39, -1, -1), None]
    assert await chat.search("B") not in [result["stepId"] for result in made]


@on_both_stores_always
async def test_the_graph_as_of_each_event_of_a_turn(chat, client):
    await chat.calls(*(("create_step", {"search_name": name}) for name in "ABC"))
    results = 0
    async for item in client.subscribe(chat.operation_id):
        results += item.event.type == "tool_call_end"
        view = await chat.view(as_of=chat.operation_id, version=item.version)
        assert list(view.counts.values()) == [30, 30, 20][:results]


async def test_a_moment_must_be_one_of_the_strategys_own(app, chat, client):
    await chat.search("A")
    elsewhere = await client.ask("hello", "other")
    theirs = await app.as_user("lab", "bob").ask("hello", "main")
    for operation_id in (elsewhere.operation_id, theirs.operation_id, "op_unknown"):
        with pytest.raises(NotFoundError):
            await chat.view(as_of=operation_id)
    with pytest.raises(InvalidInputError):
        await chat.view(version=3)


async def test_a_users_edit_is_an_event_that_the_model_sees_and_can_undo(chat, client):
    await chat.search("D")
    await client.strategies.update("main", plan=PLAN, name="Mine")
    assert (await chat.ok("get_result_count"))["count"] == len(PLAN_RESULT)
    await chat.ok("undo_last_change")
    assert (await chat.view()).result_count == len(LISTS["D"])


@on_both_stores_always
async def test_edits_from_two_processes_and_a_turn_are_all_kept(strategy_app):
    one, other = await strategy_app(), await strategy_app(worker=False)
    chat = Chat(one.as_user("lab", "ada"))
    await chat.search("A")
    edits = (other.as_user("lab", "ada").strategies.update("main", description=f"try {n}") for n in range(8))
    made, *_ = await asyncio.gather(chat.calls(*[("create_step", {"search_name": "B"})] * 8), *edits)

    assert [result["stepCount"] for result in made] == list(range(2, 10))
    kinds = [logged.event.type async for logged in one.events()]
    assert (kinds.count("strategy_renamed"), kinds.count("strategy_steps_added")) == (8, 9)
    await assert_sound(one)


async def test_a_crash_between_two_calls_neither_loses_nor_doubles_a_step(strategy_app):
    first = await strategy_app(tools=[tool(name="pause", idempotent=True, sequential=True)(stall)], lease_seconds=0.5)
    chat = Chat(first.as_user("lab", "ada"))
    calls = [("create_step", {"search_name": "A"}), ("pause", {}), ("create_step", {"search_name": "B"})]
    operation_id = await chat.start(*calls)
    await until(first, operation_id, "tool_call_end")
    crash(first)

    second = await strategy_app(tools=[tool(name="pause", idempotent=True, sequential=True)(lambda: "over")])
    client = second.as_user("lab", "ada")
    events = await collect(client, operation_id)
    assert [event.outcome for event in of_type(events, "tool_call_end")] == ["ok"] * 3
    assert [step["searchName"] for step in (await client.strategies.get("main")).graph["steps"]] == ["A", "B"]


async def test_a_fork_starts_from_the_graph_of_its_turn_and_then_goes_its_own_way(chat, client):
    a = await chat.search("A")
    at = chat.operation_id
    await chat.search("B")
    fork = Chat(client, await client.fork(at))
    assert (await fork.view()).counts == (await fork.view(as_of=at)).counts == {a: 30}
    await fork.ok("undo_last_change")
    assert ((await fork.view()).step_count, (await chat.view()).step_count) == (0, 2)


@on_both_stores_always
async def test_erasure_takes_strategies_experiments_and_their_blocks(app, client):
    kept = await app.as_user("lab", "bob").strategies.create(PLAN)
    strategy = await client.strategies.create(PLAN, name="Confidential")
    scored = await client.experiments.evaluate(strategy.id, ["GENE_0002"])
    recorded = await client.experiments.record("Confidential too")
    await app.erase(tenant_id="lab", user_id="ada")

    assert await client.strategies.list() == await client.experiments.list() == []
    mentions = [{"type": "experiment", "id": item.id} for item in (scored, recorded)]
    assert await client.build_mention_context([*mentions, {"type": "strategy", "id": strategy.id}]) == ""
    assert "Confidential" not in repr([logged.event async for logged in app.events()])
    assert (await app.as_user("lab", "bob").strategies.get(kept.id)).result_count == len(PLAN_RESULT)


@pytest.mark.slow
async def test_the_longest_chain_is_stored_counted_and_extended(chat, client):
    root = search("A", "s0")
    for number in range(1, 249):
        root = joined(root, "UNION", search("B", f"s{number}")) | {"id": f"u{number}"}
    await client.ask("hello", "main")
    view = await client.strategies.update("main", plan={"root": root})
    assert (view.step_count, view.result_count) == (497, len(LISTS["A"] | LISTS["B"]))
    await chat.combine("u248", "MINUS", await chat.search("C"))
    assert len(dict(chat.extracted)["graph_snapshot"]["graphSnapshot"]["steps"]) == 499
    assert (await chat.view()).result_count == len(PLAN_RESULT)
