"""Consumers: each event at least once and in order, on one worker at a time."""

import asyncio
import io
import threading

import pytest
from structlog.testing import capture_logs

from tests.support.consumers import Seen, cite, host, status_when
from tests.support.documents import Cited, CitedV2
from tests.support.failover import RestoredSqlite
from tests.support.lifecycle import converse, exported, tables_holding
from tests.support.roles import run
from tests.support.turns import eventually, stall
from turnlog import ConfigurationError, InvalidInputError, NotFoundError, StoreError, Turnlog
from turnlog.adapters.store.store import SqlStore
from turnlog.commands.runtime import consumers
from turnlog.commands.runtime.delivery import Delivery
from turnlog.projections.engine import cursors


async def test_it_gets_what_a_projector_gets_whether_it_is_sync_or_async(opened):
    got, threads = {"async": [], "sync": []}, set()

    async def in_the_loop(logged):
        got["async"].append(logged)

    def in_a_thread(logged):
        threads.add(threading.current_thread())
        got["sync"].append(logged)

    types = {"message_end", "docs.cited"}
    app = await opened({"async": in_the_loop, "sync": in_a_thread}, types=types)
    [turn] = await converse(app.as_user("t", "u"), "s", "hello")
    await cite(app, "a", operation_id=turn)
    await eventually(lambda: all(len(events) == 2 for events in got.values()))
    assert got["async"] == got["sync"] == [logged async for logged in app.events(types=types)]
    assert [logged.operation_id for logged in got["sync"]] == [turn, turn]
    assert threading.current_thread() not in threads


async def test_it_starts_at_the_end_or_the_beginning_and_goes_on_after_a_restart(dsn, opened, make_app):
    plain, late, whole = await make_app(events=[Cited]), Seen(), Seen()
    await cite(plain, "old")
    await opened({"late": late}, worker=False, create=False)  # A process that runs none still fixes where it starts.
    await cite(plain, "a")
    async with host(dsn, {"late": late, "whole": whole}, start="beginning"):
        await late.become("a")
        await whole.become("old", "a")
    await cite(plain, "b")
    await opened({"late": late, "whole": whole})
    await late.become("a", "b")
    await whole.become("old", "a", "b")


async def test_it_gets_the_upcast_class(opened, make_app):
    await cite(await make_app(events=[Cited]), "a")
    got = []
    await opened(lambda logged: got.append(logged.event), events=[CitedV2], start="beginning")
    assert await eventually(lambda: got) == [CitedV2(key="doc-1")]


async def test_closing_first_gives_it_what_the_log_has(dsn, monkeypatch):
    monkeypatch.setattr(consumers, "TICK_SECONDS", 600)
    seen = Seen()
    async with host(dsn, seen, drain_seconds=30) as app:
        await cite(app, "a", "b")
    assert seen == ["a", "b"]


@pytest.mark.parametrize(
    "error", [kind("no CRM") for kind in (ValueError, SystemExit, asyncio.CancelledError, BaseException)]
)
async def test_one_that_raises_is_retried_with_back_off_and_shows_in_status_and_metrics(opened, error):
    seen, times, down = Seen(), [], True

    async def push(logged):
        if logged.event.quote == "b" and down:
            times.append(asyncio.get_running_loop().time())
            raise error
        await seen(logged)

    app = await opened(push, retry_seconds=0.05, metrics=True)
    _, stuck, last = await cite(app, "a", "b", "c")
    await eventually(lambda: len(times) >= 4)
    status = await status_when(app, state="failed", failed_at=stuck)
    assert (status.lag_events, status.attempts >= 3, seen) == (last - stuck + 1, True, ["a"])
    assert status.error.startswith("docs.cited rec_")
    assert status.error.endswith(f"{type(error).__name__}: no CRM")
    assert times[3] - times[2] > 0.19
    metrics = await app.metrics()
    for name, value in [("failed", 1), ("failed_at", stuck), ("lag_events", status.lag_events)]:
        assert f'turnlog_consumer_{name}{{consumer="crm"}} {value}.0' in metrics
    down = False
    await seen.become("a", "b", "c")
    await status_when(app, state="ok", error=None, attempts=0)


async def test_a_slow_one_holds_no_transaction_and_holds_up_nothing(opened, dsn):
    entered, quick = asyncio.Event(), Seen()

    async def slow(logged):
        entered.set()
        await stall()

    app = await opened({"slow": slow, "quick": quick})
    await cite(app, "a")
    await entered.wait()
    await converse(app.as_user("t", "u"), "s", "hello")
    await cite(app, "b")
    await quick.become("a", "b")
    await app.rebuild()
    assert len(await app.as_user("t", "u").messages("s")) == 2
    if dsn.startswith("postgres"):
        busy = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"
        await eventually(lambda: not run(dsn, busy))
    else:
        await eventually(lambda: run(dsn, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0)


async def test_two_workers_never_run_it_together_even_past_the_lease(opened):
    seen, running = Seen(), []

    async def push(logged):
        running.append(logged)
        await asyncio.sleep(2.5 if logged.event.quote == "3" else 0.01)
        assert running.pop() is logged
        await seen(logged)

    apps = [await opened(push, lease_seconds=1.5) for _ in range(2)]
    words = [str(number) for number in range(12)]
    for number, word in enumerate(words):
        await cite(apps[number % 2], word)
    await seen.become(*words)


async def test_closing_hands_it_over_at_once_from_the_event_that_was_cut_off(dsn, opened):
    seen, entered = Seen(), asyncio.Event()

    async def stalls_at_b(logged):
        if logged.event.quote == "b":
            entered.set()
            await stall()
        await seen(logged)

    async with host(dsn, stalls_at_b, lease_seconds=600) as app:
        await cite(app, "a", "b", "c")
        await entered.wait()
    await opened(seen)
    await seen.become("a", "b", "c")


async def test_a_worker_that_has_lost_its_lease_stops(opened, dsn):
    entered, stopped = asyncio.Event(), asyncio.Event()

    async def push(logged):
        entered.set()
        try:
            await stall()
        finally:
            stopped.set()

    app = await opened(push, lease_seconds=0.3)
    await cite(app, "a")
    await entered.wait()
    run(dsn, "UPDATE turnlog_consumers SET worker = 'other', leased_until = leased_until + 600000")
    await asyncio.wait_for(stopped.wait(), 30)
    await status_when(app, state="behind", worker="other")


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_call_that_hangs_fails_and_is_never_overlapped(opened, is_async):
    calls, release = [], threading.Event()

    async def hangs(logged):
        calls.append(logged.event.quote)
        await (asyncio.sleep(0) if release.is_set() else stall())

    def blocks(logged):
        calls.append(logged.event.quote)
        release.wait(60)

    app = await opened(hangs if is_async else blocks, timeout=0.1)
    await cite(app, "a", "b")
    assert "It ran for more than 0.1 s" in (await status_when(app, state="failed")).error
    await asyncio.sleep(0.3)
    release.set()
    await status_when(app, state="ok")
    assert calls == ["a"] * (len(calls) - 1 if is_async else 1) + ["b"]


async def test_a_late_call_that_ends_just_as_it_is_reported_is_not_repeated(opened, monkeypatch):
    calls, release, renew = [], threading.Event(), Delivery._renew

    def blocks(logged):
        calls.append(logged.event.quote)
        release.wait(60)

    async def ending_the_call(delivery, failure):
        may_go_on = await renew(delivery, failure)
        if failure and not release.is_set():
            release.set()
            await delivery._thread
        return may_go_on

    monkeypatch.setattr(Delivery, "_renew", ending_the_call)
    app = await opened(blocks, timeout=0.1)
    await cite(app, "a", "b")
    await eventually(lambda: "b" in calls)
    assert calls == ["a", "b"]


async def test_skip_gets_it_past_a_poison_or_damaged_event(opened, make_app, dsn):
    seen, operator = Seen(), await make_app(events=[Cited], worker=False)
    _, poison, damaged, _ = await cite(operator, "a", "poison", "damaged", "b")
    run(dsn, f"UPDATE turnlog_events SET state = substr(state, 1, 30) WHERE notification_id = {damaged}")
    await opened(
        lambda logged: 1 / (logged.event.quote != "poison") and seen(logged), start="beginning", retry_seconds=60
    )
    for position in (poison, damaged):
        await status_when(operator, failed_at=position)
        skipped = await operator.skip("crm", position, reason="Why.")
        assert (skipped.is_consumer, skipped.was_passed) == (True, False)
    await seen.become("a", "b")
    await operator.seek("crm", "beginning")
    await seen.become("a", "b", "a", "b")


async def test_seek_starts_it_again_from_a_position_even_in_mid_call(opened):
    seen, entered = Seen(), asyncio.Event()

    async def push(logged):
        await seen(logged)
        if logged.event.quote == "c" and not entered.is_set():
            entered.set()
            await stall()

    app = await opened(push)
    _, second, _ = await cite(app, "a", "b", "c")
    await entered.wait()
    assert (await app.seek("crm", second)).position == second
    await seen.become("a", "b", "c", "b", "c")
    with pytest.raises(NotFoundError, match="There are: crm"):
        await app.seek("crn", 1)
    for wrong in (10**6, -1, "start", True):
        with pytest.raises(InvalidInputError, match="beginning, end or a number"):
            await app.seek("crm", wrong)


async def test_rebuilds_and_imports_do_not_feed_it_but_an_imports_erasure_does(opened, open_app, tmp_path):
    source, got = await open_app(tmp_path / "source.db", events=[Cited]), []
    app = await opened(
        lambda logged: got.append(getattr(logged.event, "quote", "erased")), types={"docs.cited", "erased"}
    )
    await converse(source.as_user("t", "u"), "s", "hello")
    for word in ("a", "b"):
        await cite(source, "imported", stream_id="s")
        await app.import_(io.BytesIO(await exported(source)))
        await cite(app, word)
        await app.rebuild()
    await cite(source, "imported")
    await source.as_user("t", "u").delete("s")
    await cite(source, "imported")
    await app.import_(io.BytesIO(await exported(source)))
    await status_when(app, state="ok")
    assert got == ["a", "b", "erased"]
    await app.seek("crm", "beginning")
    await status_when(app, state="ok")
    assert got == ["a", "b", "erased"] * 2


async def test_an_erased_event_is_not_retried_nor_quoted(dsn, opened, make_app):
    def push(logged):
        raise ValueError(logged.event.quote)

    async with host(dsn, push) as app:
        await converse(app.as_user("t", "u"), "s", "hello")
        await cite(app, "marker", stream_id="s")
        await status_when(app, state="failed")
    plain = await make_app()
    await plain.as_user("t", "u").delete("s")
    assert tables_holding(plain, "marker") == []
    await status_when(await opened(push), state="ok")


async def test_after_lost_commits_it_misses_none_at_the_reused_positions(tmp_path):
    database, seen = RestoredSqlite(tmp_path / "chat.db"), Seen()
    async with host(database.dsn, seen) as app:
        await cite(app, "kept")
        await status_when(app, state="ok")
        database.lag()
        await cite(app, "lost", "lost too")
        await status_when(app, state="ok")
        database.fail_over()
        await cite(app, "new")
        await seen.become("kept", "lost", "lost too", "new")


async def test_a_position_read_just_before_a_loss_is_noticed_is_not_stored(opened, dsn, monkeypatch):
    seen, losses, every = Seen(), [0], cursors.every
    app = await opened(seen)
    [before] = await cite(app, "first")
    await status_when(app, state="ok")

    def noticing_a_loss(sql):
        if sql.rows("SELECT max(notification_id) FROM {events}")[0][0] > before:
            losses[0] = 1
        return every(sql)

    monkeypatch.setattr(SqlStore, "losses", property(lambda _: losses[0]))
    monkeypatch.setattr(cursors, "every", noticing_a_loss)
    await cite(app, "a")
    await eventually(lambda: len(seen) > 1)
    await eventually(lambda: run(dsn, "SELECT position FROM turnlog_consumers")[0][0] > before)
    assert seen == ["first", "a", "a"]


async def test_a_wrong_consumer_is_refused(open_app):
    app = Turnlog(":memory:", events=[Cited])
    app.consumer("crm")(print)
    for register, cause in [
        (lambda: app.consumer(print), "needs a name"),
        (lambda: app.consumer(" "), "needs a name"),
        (lambda: app.consumer("crm")(print), "Two consumers are named crm"),
        (lambda: app.consumer("a", types="docs.cited"), "must be a set"),
        (lambda: app.consumer("a", types={"docs.quoted"}), "Pass its class in events="),
        (lambda: app.consumer("a", start="start"), '"end" or "beginning"'),
        (lambda: app.consumer("a", timeout=0), "positive number"),
        (lambda: app.consumer("a")(lambda: None), r"takes \(logged\)"),
        (lambda: app.consumer("a")(lambda logged: (yield)), "is a generator"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            register()
    async with app:
        with pytest.raises(ConfigurationError, match="before the application opens"):
            app.consumer("late")(print)
    with pytest.raises(ConfigurationError, match="both named streams"):
        await host(":memory:", {"streams": print}).__aenter__()


async def test_a_seek_past_an_erasure_says_so(opened):
    app = await opened(lambda logged: 1 / 0, types={"docs.cited", "erased"})
    await converse(app.as_user("t", "u"), "s", "hello")
    [poison] = await cite(app, "poison")
    assert (await app.seek("crm", poison)).passed_erasure is None
    await app.as_user("t", "u").delete("s")
    [erasure] = [logged.position async for logged in app.events(types=["erased"])]
    assert (await app.seek("crm", "end")).passed_erasure == erasure


async def test_while_its_position_cannot_be_stored_nothing_is_given_again_or_overlapped(opened, monkeypatch):
    calls, release = [], threading.Event()
    app = await opened(lambda logged: calls.append(logged.event.quote) or release.wait(60), lease_seconds=0.6)
    await cite(app, "a")
    await eventually(lambda: calls)
    refusals = []

    def refuse(*_):
        refusals.append(None)
        raise StoreError("Permission denied.")

    with monkeypatch.context() as patch:
        patch.setattr(cursors, "save", refuse)
        patch.setattr(cursors, "claim", refuse)
        await eventually(lambda: len(refusals) > 2)
        release.set()
        await eventually(lambda: len(refusals) > 8)
        assert calls == ["a"]
    await status_when(app, state="ok")
    assert calls == ["a", "a"]


async def test_a_skip_frees_it_from_a_thread_that_hangs(opened):
    seen, release = [], threading.Event()
    app = await opened(
        lambda logged: release.wait(60) if logged.event.quote == "hangs" else seen.append(1), timeout=0.1
    )
    position, _, other = await cite(app, "hangs", "b", "c")
    await status_when(app, failed_at=position)
    await app.skip("crm", other, reason="Another event.")
    await asyncio.sleep(0.5)
    assert len([thread for thread in threading.enumerate() if thread.name == "turnlog-call"]) == 1
    await app.skip("crm", position, reason="It hangs.")
    assert await eventually(lambda: seen) == [1]
    release.set()


async def test_skipping_another_event_before_the_timeout_does_not_free_it(opened):
    calls, release = [], threading.Event()
    app = await opened(lambda logged: calls.append(logged.event.quote) or release.wait(60), timeout=2)
    position, _, other = await cite(app, "hangs", "b", "c")
    await eventually(lambda: calls)
    await app.skip("crm", other, reason="Another event.")
    try:
        await status_when(app, failed_at=position)
        await asyncio.sleep(0.3)
        assert calls == ["hangs"]
    finally:
        release.set()
    await status_when(app, state="ok")
    assert calls == ["hangs", "b"]


async def test_a_skip_that_is_undone_during_a_call_loses_nothing(dsn, opened):
    calls, release = [], threading.Event()
    async with host(dsn, print, worker=False) as operator:
        _, skipped = await cite(operator, "a", "b")
        await operator.skip("crm", skipped, reason="By mistake.")
    app = await opened(lambda logged: calls.append(logged.event.quote) or release.wait(60), lease_seconds=0.6)
    await eventually(lambda: calls)
    await app.skip("crm", skipped, reason="It is sound.", undo=True)
    await asyncio.sleep(0.6)
    release.set()
    await status_when(app, state="ok")
    assert calls == ["a", "b"]


async def test_a_coroutine_behind_a_plain_wrapper_is_cancelled_too(opened):
    app = await opened(lambda logged: stall(), timeout=0.1)
    await cite(app, "a")
    await status_when(app, attempts=2)


async def test_a_dropped_cursor_stays_dropped(opened, make_app):
    seen = Seen()
    app = await opened(seen, start="beginning")
    await cite(app, "a")
    await status_when(app, state="ok")
    with capture_logs() as lines:
        await (await make_app()).drop("crm")
        await eventually(lambda: [line for line in lines if line["event"] == "consumer_has_no_cursor"])
    assert "Make one with: turnlog migrate" in (await status_when(app, state="failed")).error
    assert seen == ["a"]
