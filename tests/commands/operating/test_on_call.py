"""A projector that is stuck: its cause, stale answers, skipping, and erasures meanwhile."""

import io
from typing import ClassVar

import pytest

from tests.support.documents import Citations, Cited, open_stream, quotes
from tests.support.inside import parts, sql_store
from tests.support.lifecycle import converse, exported, tables_holding
from tests.support.roles import run
from tests.support.turns import assert_sound, eventually
from turnlog import InvalidInputError, NotFoundError, ProjectionLagError, Table, TurnlogError
from turnlog.projections.engine import generations, stillness, sweeping
from turnlog.projections.engine.folding import read_shared_page


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)


@pytest.fixture
def host(make_app):
    async def opened(projector=None, **arguments):
        projectors = [projector or Citations(poison="poison")]
        return await make_app(events=[Cited], projectors=projectors, **{"worker": False, **arguments})

    return opened


async def cite(app, *words, **names):
    client = app.as_user("t", "u")
    return [(await client.record(Cited(document_id=1, quote=word), **names)).position for word in words]


async def with_a_marker(app):
    await open_stream(app, "s")
    await cite(app, "marker", stream_id="s")


async def status_of(app, version=1):
    [found] = [one for one in await app.projector_status() if (one.name, one.version) == ("citations", version)]
    return found


async def test_stale_ok_answers_from_a_read_model_that_has_failed(host):
    app = await host()
    await cite(app, "a")
    assert await quotes(app, stale_ok=True) == ["a"]
    await cite(app, "b", "poison", "c")
    assert await quotes(app, stale_ok=True) == ["a", "b"]
    with pytest.raises(ProjectionLagError):
        await quotes(app)


async def test_a_skip_is_logged_and_obeyed_by_workers_rebuilds_checks_and_imports(host, make_app, open_app, tmp_path):
    worker, operator = await host(worker=True), await make_app(worker=False)
    _, poison, _ = await cite(worker, "a", "poison", "b")
    await eventually(lambda: _failed_at(worker))
    assert (await status_of(operator)).failed_at == poison
    for _ in range(2):
        skipped = await operator.skip("citations", poison, reason="A bad quote.")
    assert (skipped.type, skipped.was_passed) == ("docs.cited", False)
    [logged] = [logged.event async for logged in operator.events(types=["event_skipped"])]
    assert (logged.name, logged.reference, logged.reason) == ("citations", skipped.reference, "A bad quote.")
    await eventually(lambda: _is_ok(operator))
    await worker.rebuild()
    assert await quotes(worker) == ["a", "b"]
    await assert_sound(worker)

    copy = await open_app(tmp_path / "copy.db", events=[Cited], projectors=[Citations(poison="poison")])
    await cite(copy, "so that positions differ")
    await copy.import_(io.BytesIO(await exported(operator)))
    assert (await quotes(copy))[1:] == ["a", "b"]
    await operator.erase(tenant_id="t")
    await assert_sound(worker)


async def _failed_at(app):
    return (await status_of(app)).failed_at


async def _is_ok(app):
    return (await status_of(app)).state == "ok"


async def test_skipping_the_last_event_or_one_ahead_needs_no_failure(host):
    app = await host()
    await cite(app, "a")
    await quotes(app)
    wrong, poison = await cite(app, "wrong", "poison")
    await app.skip("citations", wrong, reason="Wrong.")
    assert await quotes(app, stale_ok=True) == ["a"]
    await app.skip("citations", poison, reason="Poison.")
    assert (await quotes(app), (await status_of(app)).state) == (["a"], "ok")
    await assert_sound(app)


async def test_a_skip_of_what_was_applied_and_its_undoing_each_call_for_a_rebuild(host):
    app = await host()
    position, _ = await cite(app, "wrong", "b")
    await quotes(app)
    for undo, right in ((False, ["b"]), (True, ["wrong", "b"])):
        assert (await app.skip("citations", position, reason="Why.", undo=undo)).was_passed
        assert not await app.verify()
        await app.rebuild("citations")
        assert await quotes(app) == right


async def test_an_event_that_cannot_be_read_can_be_skipped(host, dsn):
    app = await host()
    _, damaged, _ = await cite(app, "a", "damaged", "b")
    run(dsn, f"UPDATE turnlog_events SET state = substr(state, 1, 30) WHERE notification_id = {damaged}")
    assert (await quotes(app, stale_ok=True), (await status_of(app)).failed_at) == (["a"], damaged)
    await app.skip("citations", damaged, reason="Damaged.")
    assert await quotes(app) == ["a", "b"]
    await app.rebuild("citations")
    assert await quotes(app) == ["a", "b"]


async def test_a_wrong_skip_is_refused(host):
    app = await host()
    await with_a_marker(app)
    [position] = await cite(app, "a")
    await app.as_user("t", "u").delete("s")
    [erasure] = [logged.position async for logged in app.events(types=["erased"])]
    for name, at, reason, error, cause in [
        ("citation", position, "Why.", NotFoundError, "There are: citations, memory"),
        ("citations", 10**6, "Why.", NotFoundError, f"It ends at {erasure}"),
        ("citations", 0, "Why.", InvalidInputError, "whole number from 1"),
        ("citations", position - 1, "Why.", InvalidInputError, "record_opened, which citations does not take"),
        ("citations", erasure, "Why.", InvalidInputError, "would leave erased text"),
        ("citations", position, " ", InvalidInputError, "blank"),
    ]:
        with pytest.raises(error, match=cause):
            await app.skip(name, at, reason=reason)
    assert [logged async for logged in app.events(types=["event_skipped"])] == []


async def test_a_stuck_projector_obeys_erasures_and_keeps_its_other_rows_and_its_error(host, dsn):
    app = await host(Citations(poison="poison", view="citations"))
    await with_a_marker(app)
    await cite(app, "kept", "poison", "later")
    await quotes(app, stale_ok=True)
    before = await status_of(app)
    assert (await app.as_user("t", "u").delete("s")).pending == ()
    assert (tables_holding(app, "marker"), run(dsn, "SELECT quote FROM citations")) == ([], [("kept",)])
    after = await status_of(app)
    assert (after.state, after.error, after.position) == ("failed", before.error, before.position)
    assert len((await app.verify("citations")).problems) == 1
    mended = await host(Citations(view="citations"))
    assert await quotes(mended) == ["kept", "poison", "later"]
    await assert_sound(mended)


class Counting(Citations):
    """Giving it an erasure twice would count it twice."""

    tables: ClassVar = {**Citations.tables, "erasures": Table("position BIGINT")}

    def apply(self, sql, events):
        super().apply(sql, events)
        sql.insert("erasures", ["position"], [(logged.position,) for logged in events if logged.event.type == "erased"])


class Fragile(Citations):
    def apply(self, sql, events):
        if self.poison and any(logged.event.type == "erased" for logged in events):
            raise SystemExit("can't erase")
        super().apply(sql, events)


@pytest.mark.parametrize("projector", [Counting, Fragile])
async def test_one_that_cannot_take_an_erasure_early_starts_over(host, projector):
    app = await host(projector(poison="poison"))
    await with_a_marker(app)
    await cite(app, "kept", "poison")
    await quotes(app, stale_ok=True)
    assert (await app.as_user("t", "u").delete("s")).pending == ()
    assert (tables_holding(app, "marker"), await quotes(app, stale_ok=True)) == ([], ["kept"])
    assert (await status_of(app)).state == "failed"
    await assert_sound(await host(projector()))


async def test_it_stays_failed_when_a_process_that_lacks_it_erases(host, make_app):
    app, plain = await host(), await make_app()
    await with_a_marker(app)
    await open_stream(app, "other")
    [poison] = await cite(app, "poison", stream_id="other")
    await quotes(app, stale_ok=True)
    assert (await plain.as_user("t", "u").delete("s")).pending == ()
    status = await status_of(plain)
    assert (status.state, status.failed_at, tables_holding(app, "marker")) == ("failed", poison, [])
    assert status.error.endswith("ValueError: can't take poison")
    await plain.as_user("t", "u").delete("other")
    assert ((await status_of(plain)).state, tables_holding(app, "poison")) == ("failed", [])
    assert (await quotes(app), (await status_of(plain)).state) == ([], "ok")


async def test_the_cause_is_whole_and_in_the_databases_own_words(host):
    class Twice(Citations):
        def apply(self, sql, events):
            super().apply(sql, [*events, *events])

    long = "x" * 2_000
    for projector, word, cause in ((Citations(poison=long), long, long), (Twice(version=2), "a", "unique constraint")):
        app = await host(projector)
        await cite(app, word)
        await quotes(app, stale_ok=True)
        assert cause in (await status_of(app, projector.version)).error.lower()


async def test_tables_that_cannot_be_made_show_as_failed_until_they_are_mended(host, make_app):
    typo = Citations()
    typo.tables = {"citations": Table("source TEXT, position BIGNT(, turn TEXT, quote TEXT")}
    app, plain = await host(typo, worker=True), await make_app(worker=False)
    await cite(app, "a")
    await eventually(lambda: any(found.error for found in generations.survey(sql_store(plain))))
    for one in (app, plain):
        status = await status_of(one)
        assert (status.state, status.failed_at) == ("failed", None)
        assert status.error.startswith("The tables of citations can't be made.")
        assert "syntax error" in status.error
    with pytest.raises(ProjectionLagError, match="syntax error"):
        await quotes(app, stale_ok=True)
    assert await quotes(await host()) == ["a"]
    assert (await status_of(plain)).state == "ok"


@pytest.mark.parametrize("how", ["rebuild", "migrate"])
@pytest.mark.parametrize("is_new", [False, True])
async def test_what_is_built_ahead_survives_an_erasure_and_shows_none_of_it(host, make_app, dsn, how, is_new):
    old = await (make_app(events=[Cited]) if is_new else host(Citations()))
    await with_a_marker(old)
    await cite(old, "kept")
    ahead = Citations(version=2, view="citations")
    new = await host(ahead, create=False)
    await getattr(new, how)()
    [pending] = (await old.as_user("t", "u").delete("s")).pending
    assert pending.startswith("Version 2 of citations, which was built ahead of its deploy, has yet to obey")
    assert "dropped after 3600 s" in pending
    assert run(dsn, "SELECT quote FROM citations") == []
    follower = parts(new).read_models._follower("citations")
    assert follower.read_stale(sql_store(new).head(), lambda sql: None, None) is None

    ahead.poison = "kept"  # It would fail if it started over.
    assert await quotes(new) == ["kept"]
    assert (run(dsn, "SELECT quote FROM citations"), tables_holding(old, "marker")) == ([("kept",)], [])


async def test_what_is_built_ahead_is_emptied_if_it_does_not_obey_in_time(host):
    old = await host(Citations(), worker=True, erasure_grace_seconds=0.5)
    await with_a_marker(old)
    await cite(old, "kept")
    new = await host(Citations(version=2))
    await new.rebuild("citations")
    assert "dropped after 0.5 s" in (await old.as_user("t", "u").delete("s")).pending[0]
    await eventually(lambda: tables_holding(old, "marker") == [])
    await converse(old.as_user("t", "u"), "s", "hello")
    assert (await old.as_user("t", "u").delete("s")).pending == ()
    assert await quotes(new) == ["kept"]


async def test_no_sweep_drops_what_waits_for_its_deploy(host, monkeypatch):
    old = await host(Citations())
    await (await host(Citations(version=2))).migrate()
    await cite(old, "a")
    monkeypatch.setattr(sweeping, "_DEAD_RELEASE_SECONDS", 0)
    sweeping.sweep(sql_store(old), parts(old).read_models.projectors())
    assert (await status_of(old, version=2)).state == "behind"


async def test_taking_back_a_skip_at_the_logs_end_calls_for_a_rebuild(host):
    app = await host()
    await quotes(app)
    [position] = await cite(app, "poison")
    await app.skip("citations", position, reason="Poison.")
    assert await quotes(app) == []
    assert (await app.skip("citations", position, reason="Mended.", undo=True)).was_passed


async def test_a_page_that_was_read_before_an_erasure_is_not_folded_after_it(host, make_app):
    app, plain = await host(), await make_app()
    await quotes(app)
    await with_a_marker(app)
    await cite(app, "poison")
    store, follower = sql_store(app), parts(app).read_models._follower("citations")
    [follower.page_basis] = [found for found in generations.survey(store) if found.name == "citations"]
    page = read_shared_page(store, [follower.projector], 0, store.head())
    assert (await plain.as_user("t", "u").delete("s")).pending == ()
    while follower.advance(page.through, "worker", page):
        pass
    assert tables_holding(app, "marker") == []


async def test_a_damaged_event_stops_no_sweep(host, dsn, monkeypatch):
    old = await host(Citations(view="citations"))
    await with_a_marker(old)
    await quotes(old)
    await (await host(Citations(version=2))).rebuild("citations")
    [damaged] = await cite(old, "damaged")
    run(dsn, f"UPDATE turnlog_events SET state = substr(state, 1, 30) WHERE notification_id = {damaged}")
    assert (await old.as_user("t", "u").delete("s")).pending
    monkeypatch.setattr(sweeping, "_FROZEN_VIEW_SECONDS", 0)
    sweeping.sweep(sql_store(old), parts(old).read_models.projectors(), grace_seconds=0)
    assert tables_holding(old, "marker") == []


async def test_a_typo_in_one_projector_stops_neither_the_rebuild_nor_the_check_of_the_others(host):
    typo = Citations()
    typo.tables = {"citations": Table("position BIGNT(")}
    app = await host(typo)
    with pytest.raises(TurnlogError, match="citations was not rebuilt"):
        await app.rebuild()
    assert len([found for found in generations.survey(sql_store(app)) if found.state == "live"]) == 5
    assert ["syntax error" in problem for problem in (await app.verify()).problems] == [True]


async def test_an_error_that_quotes_an_erased_row_is_made_again(host):
    class Quoting(Citations):
        def apply(self, sql, events):
            if any(getattr(logged.event, "quote", None) == "poison" for logged in events):
                raise ValueError(f"clashes with {sql.rows('SELECT quote FROM {citations}')}")
            super().apply(sql, events)

    app = await host(Quoting())
    await with_a_marker(app)
    await cite(app, "poison")
    await quotes(app, stale_ok=True)
    assert "marker" in (await status_of(app)).error
    await app.as_user("t", "u").delete("s")
    assert (tables_holding(app, "marker"), (await status_of(app)).state) == ([], "failed")
