"""That the benchmark's own parts still run and check what they measure. Nothing here is timed."""

import asyncio
from contextlib import aclosing

import pytest

from benchmarks import cpu_time, importing, large_log, reruns, search, trials
from benchmarks.bench import apart
from benchmarks.serving import load, replies
from benchmarks.systems import Stores, open_system
from benchmarks.workload import Turn
from tests.support.roles import run
from tests.support.service import SECRET
from tools.noisy_tenant import NoisyTenant
from turnlog import Turnlog


async def test_a_subscriber_that_misses_a_delta_fails_its_turn():
    whole, holed = Turn(1), Turn(1)
    deltas = [delta for part in (0, 1) async for delta in whole.deltas(part)]
    whole.saw("".join(deltas))
    whole.check()
    holed.saw("".join(deltas[:50] + deltas[51:]))
    with pytest.raises(AssertionError, match="wrong text"):
        holed.check()


async def test_a_server_whose_tool_failed_gets_no_second_reply():
    history = [{"role": "user", "content": Turn(1).message}, {"role": "tool", "content": "It failed."}]
    with pytest.raises(AssertionError, match="lacks its tool's result"):
        await anext(replies.chat_completions({"model": "m", "messages": history}))


async def test_a_server_that_falls_behind_is_charged_for_the_work_that_it_does_late(monkeypatch):
    class Slow:
        """One turn at a time, each for 7 ms of CPU time."""

        done, lock = 0, asyncio.Lock()

        def cpu_seconds(self):
            return self.done * 0.007

        async def run(self, turn):
            async with self.lock:
                await asyncio.sleep(0.05)
                self.done += 1
            turn.delays_between = lambda *_: [0, 0]

    monkeypatch.setattr(load, "PACED_TURN_SECONDS", 0.02)
    monkeypatch.setattr(load, "MOST_OVERRUN_SECONDS", 0.01)
    stretch = load.Stretch(Slow(), at_once=2, seconds=0.08)
    await stretch.start_turns()
    assert (await stretch.figures())["cpu_ms"] == pytest.approx(7)


async def test_the_workload_runs_through_turnlog(dsn):
    assert (await trials.burst(Stores(dsn), "turnlog", at_once=3, seconds=0.05))["turns_per_second"] > 0


async def test_the_trial_against_the_last_release_runs(dsn):
    async with aclosing(cpu_time.slices(dsn, paced=False, at_once=3, turns_each=1)) as costs:
        assert [await anext(costs) > 0 for _ in range(3)] == [False, True, True]


async def test_the_trial_with_consumers_waits_for_them(dsn):
    async with open_system("turnlog:consumers", Stores(dsn)) as system:
        await system.run(Turn(0))
        await system.settle()
        assert run(dsn, "SELECT count(worker) FROM turnlog_consumers") == [(3,)]


@pytest.mark.slow
@pytest.mark.parametrize("api", ["anthropic+tls", "chat", "responses"])
async def test_the_workload_runs_through_each_server_that_needs_no_peers_package(sqlite_dsn, postgres_dsn, api):
    bare = ["sdk", "sdk_events"] if api.endswith("tls") else ["sdk", "sdk_events", "sockets"]
    stores = {**dict.fromkeys(bare, ""), "serve": sqlite_dsn, "mounted": postgres_dsn}
    sides = {name: [name, store, {}] for name, store in stores.items()}
    found = await load.measure("paired", api, sides, at_once=8, seconds=1)
    # Each turn has checked its own text.
    assert [found[name]["frames_a_second"] for name in bare] == [50] * len(bare)
    assert all(found[name]["cpu_ms"] > 0 for name in ("sdk", "serve", "mounted"))


async def test_both_kinds_of_import_add_the_same_events(dsn, tmp_path):
    export = str(tmp_path / "export.jsonl")
    added = await importing.measure("messages", dsn, export, "3")
    assert added["events"] == (await importing.measure("export", ":memory:", export, "3"))["events"] == 3 * 103


@pytest.mark.slow
async def test_the_server_takes_every_kind_of_the_noisy_tenants_requests(make_service):
    noise = NoisyTenant([(await make_service()).port], SECRET)
    await noise.stock(1)
    kinds = (noise.message, noise.memory, noise.attachment, noise.body, noise.strategy)
    statuses = [(await kind(0)).status for kind in (*kinds, noise.search, noise.history, noise.replay)]
    assert statuses == [202, 201, 202, 202, 201, 200, 200, 200]


@pytest.mark.slow
async def test_a_copied_log_is_sound_and_answers_during_a_rebuild(dsn):
    assert (await large_log.fill(dsn, 10_000))["events"] >= 10_000
    await large_log.measure(dsn, "read")
    await large_log.measure(dsn, "verify")
    figures = await large_log.chat_during_a_rebuild(dsn)
    assert figures["turns"] and not figures["wrong"]


@pytest.mark.slow
def test_the_recorded_turns_rerun_with_no_difference(sqlite_dsn):
    assert apart("benchmarks.rerun_shop", sqlite_dsn, "4", "2") == {"requests": 8}
    figures, ids = reruns.command(sqlite_dsn, "--last", "3")
    assert len(set(ids)) == 3 and figures["peak_mb"] > 0


async def test_each_search_finds_what_its_name_says(dsn):
    search.fill(dsn, "small", 30)
    async with Turnlog(dsn, worker=False) as app:
        assert {name: bool(await query(app, "small")) for name, (query, _) in search.QUERIES.items()} == {
            name: finds for name, (_, finds) in search.QUERIES.items()
        }
