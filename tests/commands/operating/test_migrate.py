"""`migrate`, and a service that has data rights alone."""

import asyncio

import pytest

from tests.support.documents import Citations, Cited, open_stream, quotes
from tests.support.inside import parts, sql_store
from tests.support.lifecycle import converse, tables_holding
from tests.support.roles import new_role, run, service_dsn
from tests.support.tally import Tally
from tests.support.turns import assert_sound, eventually
from turnlog import (
    ConfigurationError,
    ConflictError,
    NotFoundError,
    ProjectionLagError,
    StoreError,
    Table,
    Turnlog,
    TurnlogError,
)
from turnlog.application import derive
from turnlog.commands.operating.migrate import follow_until_deployed
from turnlog.projections.engine import generations, stillness, tables

SCHEMA = "chat log"
QUOTED = f'"{SCHEMA}"'


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)


def host(dsn, seen=None, consumer="crm", **projector):
    projectors = [Citations(view="citations", **projector)]
    app = Turnlog(dsn, events=[Cited], projectors=projectors, postgres_schema=SCHEMA, drain_seconds=0)
    if consumer:
        app.consumer(consumer, types={"docs.cited"})(lambda logged: seen.append(logged.event.quote))
    return app


def owner(dsn, **arguments):
    return derive(host(dsn, **arguments), worker=False, prepares=False)


async def migrated(dsn, **arguments):
    async with owner(dsn, **arguments) as app:
        return (await app.migrate()).changes


async def cite(app, word, **names):
    await app.as_user("t", "u").record(Cited(document_id=1, quote=word), **names)


async def test_it_makes_what_its_check_lists_and_then_nothing(dsn):
    async with owner(dsn) as app:
        await cite(app, "before")
        lacks = (await app.migrate(check=True)).changes
        assert generations.survey(sql_store(app)) == []
        assert {
            "the cursor of the consumer crm",
            "the tables of citations, version 1",
            "the view citations, of version 1",
        } < {*lacks}
        assert (await app.migrate()).changes == lacks
        assert (await app.migrate(check=True)).changes == (await app.migrate()).changes == []
        assert {status.state for status in await app.projector_status()} == {"ok"}
        await assert_sound(app)


async def test_a_service_with_data_rights_does_all_its_work_through_a_rebuild_and_a_deploy(postgres_dsn):
    dsn, seen = postgres_dsn, []
    await migrated(dsn)
    limited = service_dsn(dsn, QUOTED)
    async with host(limited, seen) as app, owner(dsn) as operator:
        client = app.as_user("t", "u")
        await converse(client, "s", "marker")
        await cite(app, "marker", stream_id="s")
        await cite(app, "kept")
        await eventually(lambda: seen == ["marker", "kept"])
        for verb in (app.rebuild, app.verify):
            with pytest.raises(Exception, match="Run them as the schema's owner"):
                await verb()
        await operator.rebuild()
        await assert_sound(operator)
        assert (await quotes(app), len(await client.messages("s"))) == (["marker", "kept"], 2)
        assert await migrated(dsn, version=2) == [
            "the tables of citations, version 2",
            "the view citations, of version 2",
        ]
    async with host(limited, seen, version=2) as app:
        await cite(app, "new")
        assert (await app.as_user("t", "u").delete("s")).pending == ()
        assert run(limited, f"SELECT quote FROM {QUOTED}.citations ORDER BY position") == [("kept",), ("new",)]
        tables = run(dsn, f"SELECT tablename FROM pg_tables WHERE schemaname = '{SCHEMA}'")
        assert not any("marker" in repr(run(dsn, f"SELECT * FROM {QUOTED}.{name}")) for (name,) in tables)
        status = await app.status()
        assert status.ready
        assert not any(one.error or one.warning for one in status.projectors)
    assert await migrated(dsn, version=2) == []
    assert len(run(dsn, "SELECT 1 FROM pg_tables WHERE tablename LIKE 'turnlog_citations%'")) == 1


async def test_a_role_that_only_reads_gains_nothing(postgres_dsn):
    await migrated(postgres_dsn)
    monitor, _ = new_role(postgres_dsn)
    run(postgres_dsn, f"GRANT SELECT ON {QUOTED}.turnlog_events, {QUOTED}.turnlog_projections TO {monitor}")
    await migrated(postgres_dsn, version=2)
    assert len(run(postgres_dsn, f"SELECT 1 FROM information_schema.table_privileges WHERE grantee = '{monitor}'")) == 2


async def test_a_service_that_was_not_migrated_says_so_and_still_runs_turns(postgres_dsn):
    dsn, advice = postgres_dsn, "As the schema's owner, run: turnlog migrate"
    with pytest.raises(StoreError, match=advice):
        await host(new_role(dsn)[1]).__aenter__()
    async with owner(dsn):
        with pytest.raises(StoreError, match="Grant it data rights"):
            await host(new_role(dsn)[1]).__aenter__()
        limited = service_dsn(dsn, QUOTED)
    with pytest.raises(ConfigurationError, match=advice):
        await host(limited).__aenter__()
    async with host(limited, consumer=None) as app:
        assert (await app.as_user("t", "u").ask("hello")).status == "completed"
        with pytest.raises(ProjectionLagError, match=advice):
            await quotes(app)
        assert all(status.state == "failed" and advice in status.error for status in await app.projector_status())
        await migrated(dsn)
        assert await quotes(app) == []
        assert {status.state for status in await app.projector_status()} == {"ok"}


@pytest.mark.parametrize("has_the_projector", [True, False])
async def test_a_stuck_projector_loses_erased_text_under_data_rights(postgres_dsn, open_app, has_the_projector):
    arguments = {"events": [Cited], "projectors": [Citations(poison="poison", view="citations")]}
    await (await open_app(postgres_dsn, worker=False, **arguments)).migrate()
    limited = service_dsn(postgres_dsn)
    app = await open_app(limited, worker=False, **arguments)
    await open_stream(app, "s")
    for word, names in [("marker", {"stream_id": "s"}), ("kept", {}), ("poison", {})]:
        await cite(app, word, **names)
    assert await quotes(app, stale_ok=True) == ["marker", "kept"]
    deleting = app if has_the_projector else await open_app(limited)
    assert (await deleting.as_user("t", "u").delete("s")).pending == ()
    assert tables_holding(app, "marker") == []
    assert await quotes(app, stale_ok=True) == ["kept"]


async def test_what_the_code_no_longer_has_can_be_dropped(dsn):
    await migrated(dsn)
    async with owner(dsn) as app:
        with pytest.raises(ConflictError, match="still has crm"):
            await app.drop("crm")
    async with Turnlog(dsn, postgres_schema=SCHEMA, worker=False) as app:
        for name in ("crm", "citations"):
            await app.drop(name)
            with pytest.raises(NotFoundError):
                await app.drop(name)
        status = await app.status()
        assert (status.consumers, [one for one in status.projectors if one.name == "citations"]) == ((), [])
        with sql_store(app).reading() as sql:
            assert sql_store(app).schema.kind_of(sql, "citations") is None


async def test_a_table_with_a_sequence_stays_writable_after_a_rebuild(postgres_dsn, open_app):
    numbered = Citations()
    numbered.tables = {"citations": Table("source TEXT, position BIGINT, turn TEXT, quote TEXT, id BIGSERIAL")}
    arguments = {"events": [Cited], "projectors": [numbered], "worker": False}
    operator = await open_app(postgres_dsn, **arguments)
    await operator.migrate()
    app = await open_app(service_dsn(postgres_dsn), **arguments)
    await operator.rebuild()
    await cite(app, "a")
    assert await quotes(app) == ["a"]


async def test_following_keeps_a_moved_view_current_until_the_deploy(postgres_dsn):
    dsn = postgres_dsn
    await migrated(dsn)
    limited = service_dsn(dsn, QUOTED)

    def shown():
        return run(limited, f"SELECT quote FROM {QUOTED}.citations ORDER BY position")

    async with host(limited, []) as old, owner(dsn, version=2) as operator:
        [note] = (await operator.migrate()).notes
        assert note.endswith("it stands still except while this does: turnlog migrate --follow")
        following = asyncio.create_task(follow_until_deployed(parts(operator).read_models))
        await converse(old.as_user("t", "u"), "s", "hello")
        await cite(old, "marker", stream_id="s")
        await cite(old, "kept")
        await eventually(lambda: len(shown()) == 2)
        await old.as_user("t", "u").delete("s")
        await eventually(lambda: shown() == [("kept",)])
        assert not following.done()
        async with host(limited, [], version=2):
            await asyncio.wait_for(following, 30)


async def test_a_changed_index_drops_no_table_of_the_running_service(dsn, make_app):
    indexed = Citations()
    indexed.tables = {"citations": Table(Citations.tables["citations"].columns, ("(source)",))}
    apps = [await make_app(events=[Cited], projectors=[one], worker=False) for one in (Citations(), indexed)]
    for app in apps:
        await app.migrate()
    assert [(await app.migrate(check=True)).changes for app in apps] == [[], []]


async def test_a_new_read_model_that_fails_fails_each_migrate_until_it_is_mended(make_app):
    picky = Citations(poison="poison")
    app = await make_app(events=[Cited], projectors=[picky], worker=False)
    await cite(app, "poison")
    for _ in range(2):
        with pytest.raises(TurnlogError, match="can't take poison"):
            await app.migrate()
    picky.poison = None
    await app.migrate()
    assert {status.state for status in await app.projector_status()} == {"ok"}


async def test_tables_that_the_owner_makes_meanwhile_leave_no_failure(make_app, monkeypatch):
    store, making = sql_store(await make_app(worker=False)), tables._making

    def overtaken(*arguments):
        making(*arguments)
        raise tables.TablesError("No rights.")

    monkeypatch.setattr(tables, "_making", overtaken)
    assert [tables.ensure_live(store, Tally())] == generations.survey(store)


async def test_a_version_that_failed_before_its_deploy_is_no_fault_of_the_running_one(dsn):
    await migrated(dsn)
    async with host(dsn, []) as app:
        await cite(app, "poison")
        with pytest.raises(TurnlogError, match="See what to do with: turnlog status"):
            await migrated(dsn, version=2, poison="poison")
        assert [one.is_spare for one in await app.projector_status() if one.state == "failed"] == [True]
        await migrated(dsn)
        assert [one.version for one in await app.projector_status() if one.name == "citations"] == [1]


async def test_a_rollback_can_be_followed_and_a_view_that_was_taken_out_is_dropped(make_app, dsn):
    def release(**projector):
        return make_app(events=[Cited], projectors=[Citations(**projector)], worker=False, create=False)

    await make_app(worker=False)
    old, new = await release(view="citations"), await release(view="citations", version=2)
    await old.migrate()
    run(dsn, "UPDATE turnlog_projections SET worker = 'long gone'")
    await new.migrate()
    await old.migrate()
    following = asyncio.create_task(follow_until_deployed(parts(old).read_models))
    await cite(old, "a")
    await eventually(lambda: run(dsn, "SELECT quote FROM citations"))
    assert following.cancel()
    renamed = await release(view="quotes")
    [warning] = (await renamed.migrate(check=True)).notes
    assert warning.startswith("The view citations is no longer in citations, so migrate drops it.")
    assert run(dsn, "SELECT quote FROM citations") == [("a",)]
    assert (await renamed.migrate()).notes == [warning]
    assert (await renamed.migrate(check=True)).notes == []
    assert run(dsn, "SELECT quote FROM quotes") == [("a",)]
    with pytest.raises(Exception, match="citations"):
        run(dsn, "SELECT 1 FROM citations")
