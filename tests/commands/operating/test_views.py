"""Views that follow a rebuild, and a host's own views on a generation's tables."""

import asyncio
from typing import ClassVar

import pytest

from tests.support.documents import Citations, Cited, quotes
from tests.support.inside import parts, sql_store
from tests.support.lifecycle import converse, tables_holding
from tests.support.roles import connection, new_role, run
from tests.support.tally import Tally
from tests.support.turns import assert_sound, eventually
from turnlog import ConfigurationError, Table, TurnlogError
from turnlog.projections.engine import follower, generations, stillness, sweeping, views

VIEW = "citations"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)


class Renamed(Citations):
    """A version whose view can't just be replaced."""

    def __init__(self):
        super().__init__(version=2)
        self.tables = {"citations": Table("source TEXT, position BIGINT, operation TEXT, quote TEXT", view=VIEW)}


@pytest.fixture
def host(make_app):
    async def opened(projector=None, **arguments):
        return await make_app(events=[Cited], projectors=[projector or Citations(view=VIEW)], **arguments)

    return opened


async def cite(app, *words, **names):
    for word in words:
        await app.as_user("t", "u").record(Cited(document_id=1, quote=word), **names)


def shown(dsn, view=VIEW):
    return [row[0] for row in run(dsn, f"SELECT quote FROM {view} ORDER BY position")]


def live_table(app, name="citations"):
    [found] = [found for found in generations.survey(sql_store(app)) if (found.name, found.state) == (name, "live")]
    return f"turnlog_{next(iter(found.table_names.values()))}"


async def run_by_a_worker(app, dsn, *words):
    await cite(app, *words)
    await eventually(lambda: shown(dsn)[-len(words) :] == list(words))


async def test_a_view_is_there_on_opening_and_follows_the_log_and_each_rebuild(host, dsn):
    app = await host()
    assert shown(dsn) == []
    run(dsn, f"CREATE VIEW mine AS SELECT * FROM {VIEW}")
    for words in (["a"], ["a", "b"], ["a", "b", "c"]):
        await run_by_a_worker(app, dsn, words[-1])
        before = live_table(app)
        run(dsn, f"UPDATE {before} SET quote = 'spoilt'")
        assert (await app.rebuild("citations")).notes == ()
        assert (shown(dsn), shown(dsn, "mine")) == (words, words)
        assert len(generations.survey(sql_store(app))) == len(await app.projector_status())
    await assert_sound(app)
    assert shown(dsn) == words


async def test_adding_a_view_rebuilds_nothing(host, dsn):
    old = await host(Citations())
    await cite(old, "a")
    await quotes(old)
    table = live_table(old)
    assert (live_table(await host()), shown(dsn)) == (table, ["a"])


async def test_no_row_leaves_the_view_at_a_swap(host, dsn, monkeypatch):
    app, operator, loop = await host(worker=False), await host(worker=False), asyncio.get_running_loop()
    await cite(app, "a")
    patiently, late = views.patiently, ["b"]

    def overtaken(*arguments):
        for word in late[:]:
            late.clear()
            asyncio.run_coroutine_threadsafe(cite(app, word), loop).result()
            asyncio.run_coroutine_threadsafe(quotes(app), loop).result()
        return patiently(*arguments)

    monkeypatch.setattr(views, "patiently", overtaken)
    await operator.rebuild("citations")
    assert shown(dsn) == ["a", "b"]


async def test_a_version_built_ahead_leaves_the_view_until_its_worker_starts(host, dsn):
    old = await host()
    await run_by_a_worker(old, dsn, "a")
    [note] = (await (await host(Renamed(), worker=False, create=False)).rebuild("citations")).notes
    assert note.startswith("The view citations stays with the version that is running.")
    await run_by_a_worker(old, dsn, "b")
    assert run(dsn, f"SELECT turn FROM {VIEW}") == [(None,), (None,)]

    new = await host(Renamed())
    assert await quotes(new) == ["a", "b"]
    assert run(dsn, f"SELECT operation FROM {VIEW}") == [(None,), (None,)]
    await quotes(await host())  # A worker of the old release that starts again does not take it back.
    assert run(dsn, f"SELECT count(operation) FROM {VIEW}") == [(0,)]


async def test_after_a_rollback_the_view_returns_to_the_version_that_runs(host, dsn, monkeypatch):
    old = await host(worker=False)
    run(dsn, "UPDATE turnlog_projections SET worker = 'one of the old release'")
    await (await host(Renamed(), worker=False)).migrate()
    await cite(old, "a")
    assert (await quotes(old), shown(dsn)) == (["a"], [])
    [warning] = [status.warning for status in await old.projector_status() if status.warning]
    assert warning.endswith("later version 2. Only after a rollback, point it back with: turnlog migrate")
    projectors = parts(old).read_models.projectors()
    sweeping.sweep(sql_store(old), projectors)
    assert shown(dsn) == []
    monkeypatch.setattr(sweeping, "_FROZEN_VIEW_SECONDS", 0)
    sweeping.sweep(sql_store(old), projectors)
    assert shown(dsn) == ["a"]


@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
async def test_a_name_of_the_hosts_is_never_taken(host, make_app, dsn, kind):
    await make_app()
    run(dsn, f"CREATE {kind} {VIEW} AS SELECT 7 AS mine")
    taken = f"already has a {kind.lower()} citations"
    with pytest.raises(ConfigurationError, match=taken):
        await host()
    operator = await host(worker=False, create=False)
    for verb in (operator.rebuild, operator.migrate):
        with pytest.raises(TurnlogError, match=taken):
            await verb()
    assert run(dsn, f"SELECT mine FROM {VIEW}") == [(7,)]


@pytest.mark.parametrize("view", ["Citations", "turnlog_events", "a b", 'a"', "", "x" * 64, 7])
async def test_a_wrong_name_is_refused(open_app, view):
    projector = Citations()
    projector.tables = {"citations": Table("a TEXT", view=view)}
    with pytest.raises(ConfigurationError, match="has the view"):
        await open_app(":memory:", events=[Cited], projectors=[projector])


async def test_a_reserved_word_will_do_but_not_twice(host, make_app, dsn):
    class Other(Citations):
        name = "other"

    await host(Citations(view="order"))
    assert shown(dsn, '"order"') == []
    with pytest.raises(ConfigurationError, match="Two tables have the view order"):
        await make_app(events=[Cited], projectors=[Citations(view="order"), Other(view="order")])


async def test_a_rebuild_refuses_to_freeze_a_hosts_own_view_and_rebuilds_the_others(host, dsn):
    app = await host(Citations())
    await converse(app.as_user("t", "u"), "s", "hello")
    await cite(app, "a")
    await app.rebuild()
    table, streams = live_table(app), live_table(app, "streams")
    run(dsn, f"CREATE VIEW report AS SELECT * FROM {table}")
    for _ in range(2):
        with pytest.raises(TurnlogError, match=r"citations was not rebuilt\. report refers to .*Table\(view=\)"):
            await app.rebuild()
    await cite(app, "b")
    assert await quotes(app) == shown(dsn, "report") == ["a", "b"]
    assert live_table(app, "streams") != streams
    assert {found.state for found in generations.survey(sql_store(app))} == {"live"}


async def test_a_table_that_cannot_be_dropped_is_emptied_and_keeps_no_other(make_app, dsn):
    class Two(Tally):
        tables: ClassVar = {**Tally.tables, "more": Table("text TEXT")}

    names = ("a_first", "z_last")
    old = await make_app(worker=False, projectors=[Two(name=name) for name in names])
    app = await make_app(projectors=[Two(name=name, version=2) for name in names])
    await converse(app.as_user("t", "u"), "s", "marker")
    await old.rebuild()
    [held] = [found for found in generations.survey(sql_store(app)) if (found.name, found.version) == ("a_first", 1)]
    run(dsn, f"CREATE VIEW report AS SELECT * FROM turnlog_{held.table_names['seen']}")
    assert (await app.as_user("t", "u").delete("s")).pending == ()
    assert (tables_holding(app, "marker"), run(dsn, "SELECT * FROM report")) == ([], [])
    left = [(found.name, found.state) for found in generations.survey(sql_store(app)) if found.id == held.id]
    assert left == [("a_first", "retired")]
    assert not any((found.name, found.version) == ("z_last", 1) for found in generations.survey(sql_store(app)))
    await app.rebuild()
    assert (await app.migrate()).notes == ["Old tables of a_first are empty, but report still refers to them."]
    run(dsn, "DROP VIEW report")
    await app.migrate()
    assert {found.state for found in generations.survey(sql_store(app))} == {"live"}


async def test_a_long_transaction_delays_the_swap_and_no_reader(open_app, postgres_dsn, monkeypatch):
    dsn = postgres_dsn
    app = await open_app(dsn, events=[Cited], projectors=[Citations(view=VIEW)])
    await run_by_a_worker(app, dsn, "a")
    with connection(dsn) as slow:
        slow.execute(f"BEGIN; SELECT * FROM {VIEW}")
        with monkeypatch.context() as patch:
            patch.setattr(views, "PATIENCE_SECONDS", 0)
            with pytest.raises(TurnlogError, match="A transaction has kept the view citations in use"):
                await app.rebuild("citations")
        rebuild = asyncio.create_task(app.rebuild("citations"))
        await eventually(
            lambda: run(dsn, f"SELECT 1 FROM pg_locks WHERE NOT granted AND relation = '{VIEW}'::regclass")
        )
        await run_by_a_worker(app, dsn, "b")
        assert not rebuild.done()
    await rebuild
    assert shown(dsn) == ["a", "b"]


async def test_changed_columns_keep_the_views_grants_and_name_what_depends_on_it(open_app, postgres_dsn):
    dsn = postgres_dsn
    await open_app(dsn, events=[Cited], projectors=[Citations(view=VIEW)], worker=False)
    analyst, analysts_dsn = new_role(dsn)
    run(dsn, f"GRANT SELECT ON {VIEW} TO {analyst}; CREATE VIEW mine AS SELECT turn FROM {VIEW}")
    new = await open_app(dsn, events=[Cited], projectors=[Renamed()], worker=False)
    with pytest.raises(TurnlogError, match="columns of the view citations have changed, and mine depends on it"):
        await new.migrate()
    run(dsn, "DROP VIEW mine")
    assert (await new.migrate()).changes == ["the view citations, of version 2"]
    assert run(analysts_dsn, f"SELECT operation FROM {VIEW}") == []


async def test_on_a_quiet_log_a_version_built_ahead_still_leaves_the_view(host, dsn):
    operator = await host(worker=False)
    await operator.migrate()
    await host()
    await eventually(lambda: not run(dsn, "SELECT 1 FROM turnlog_projections WHERE worker = 'ahead'"))
    await operator.rebuild()
    assert len((await (await host(Renamed(), worker=False)).rebuild("citations")).notes) == 1


async def test_a_view_shows_nothing_of_tables_that_are_retired(host, dsn):
    app = await host(worker=False)
    await cite(app, "a")
    await quotes(app)
    run(dsn, "UPDATE turnlog_projections SET state = 'retired'")
    assert shown(dsn) == []


async def test_a_worker_that_has_just_started_keeps_its_view_through_an_erasure_by_another(
    host, make_app, dsn, monkeypatch
):
    monkeypatch.setattr(stillness, "STILL_SECONDS", 2)
    monkeypatch.setattr(follower, "FAILOVER_SECONDS", 2.5)
    plain, projector = await make_app(events=[Cited]), Citations(view=VIEW)
    await converse(plain.as_user("t", "u"), "s", "hello")
    await cite(plain, "kept")
    await quotes(await host(worker=False))
    run(dsn, "UPDATE turnlog_projections SET worker = 'gone' WHERE name = 'citations'")
    projector.poison = "kept"  # It would fail if it started over.
    await host(projector)
    await plain.as_user("t", "u").delete("s")
    assert shown(dsn) == ["kept"]
