"""What an import does before it takes the log's lock, and how little is left to do under it."""

import asyncio
import io
import os
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support.inside import parts, sql_store
from tests.support.killing import killed_at
from tests.support.lifecycle import asked, converse, exported, tables_holding
from tests.support.needs import running
from tests.support.turns import assert_sound, until
from tools.servers import PgBouncer
from turnlog import ConflictError
from turnlog.adapters.export.spool import spooled

MARK = "zanzibar"


@pytest.fixture
async def source(open_app, parrot, tmp_path):
    return await open_app(tmp_path / "source.sqlite", **parrot.arguments)


@pytest.fixture
def there(source):
    return source.as_user("north", "ada")


async def work_under_the_lock(app, export, monkeypatch):
    """How often the import calls each method of `Rows` in its writing transaction."""
    admin, calls = parts(app).store.admin, Counter()
    writing = admin.writing

    class Counting:
        def __init__(self, rows):
            self.rows = rows

        def __getattr__(self, name):
            calls[name] += 1
            return getattr(self.rows, name)

    @contextmanager
    def counted():
        with writing() as rows:
            decode = rows.decode
            rows.decode = lambda row: (calls.update(["decoded"]), decode(row))[1]
            yield Counting(rows)

    with monkeypatch.context() as patch:
        patch.setattr(admin, "writing", counted)
        await app.import_(io.BytesIO(export))
    return calls


async def test_the_work_under_the_lock_does_not_grow_with_the_turns(app, ada, source, there, monkeypatch):
    await converse(ada, "own", "hello")
    for number in range(12):
        await converse(there, f"s{number}", "look up?", idempotency_key=f"key {number}")
    export = await exported(source)
    calls = await work_under_the_lock(app, export, monkeypatch)
    assert calls["decoded"] <= 1 and max(calls.values()) <= 2, calls
    again = await work_under_the_lock(app, export, monkeypatch)
    assert again.keys() <= {"head", "unfinished", "aggregates"}, "what the log has is compared before"
    assert await asked(ada, "s11") == ["look up?"]
    await converse(ada, "s11", "onwards")
    await assert_sound(app)


@pytest.fixture
def meanwhile(monkeypatch):
    """`await meanwhile(app, export, work)` does the work between an import's staging and its transaction."""

    async def run(app, export, work):
        staged, go_on = threading.Event(), threading.Event()

        @contextmanager
        def held(batches):
            with spooled(batches) as ready:
                staged.set()
                go_on.wait(60)
                yield ready

        with monkeypatch.context() as patch:
            patch.setattr("turnlog.exports.spooled", held)
            importing = asyncio.create_task(app.import_(io.BytesIO(export)))
            assert await asyncio.to_thread(staged.wait, 60)
        try:
            await work()
        finally:
            go_on.set()
        return await importing

    return run


async def test_what_is_erased_while_an_import_is_staged_stays_erased(app, ada, source, there, meanwhile):
    await converse(there, "main", MARK)
    await app.import_(io.BytesIO(await exported(source)))
    await converse(there, "main", f"more {MARK}")
    imported = await meanwhile(app, await exported(source), lambda: ada.delete("main"))
    assert imported.withheld and tables_holding(app, MARK) == []
    await converse(ada, "main", "afresh")
    await assert_sound(app)


async def test_a_name_that_is_taken_while_an_import_is_staged_refuses_it_whole(app, ada, source, there, meanwhile):
    for stream_id in ("first", "main"):
        await converse(there, stream_id, MARK)
    with pytest.raises(ConflictError, match="already has another conversation with the stream id 'main'"):
        await meanwhile(app, await exported(source), lambda: converse(ada, "main", "mine"))
    assert tables_holding(app, MARK) == []
    await converse(ada, "main", "more")
    await assert_sound(app)


async def test_a_turn_that_another_import_began_meanwhile_is_ended(make_app, source, there, meanwhile):
    app, waiting = await make_app(worker=False), await there.ask("refund tea", "main")
    early = await exported(source)
    await there.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    await until(there, waiting.operation_id, "message_end")
    late = await exported(source)
    imported = await meanwhile(app, late, lambda: app.import_(io.BytesIO(early)))
    assert imported.present and imported.added and (await app.status()).unfinished == ()
    assert await exported(app) == late
    await assert_sound(app)


@pytest.mark.parametrize(
    "step", ["turnlog.exports:import_batches", "turnlog.commands.transfer.importing:_Merge.outcome"]
)
async def test_a_killed_import_leaves_nothing_and_can_be_run_again(step, dsn, app, ada, source, there, tmp_path):
    await converse(there, "main", MARK)
    await source.export(to=tmp_path / "all.jsonl")
    (tmp_path / "temp").mkdir()
    await killed_at(step, "import", tmp_path / "all.jsonl", "--dsn", dsn, env={"TMPDIR": tmp_path / "temp"})
    assert os.listdir(tmp_path / "temp") == tables_holding(app, MARK) == []
    assert (await app.import_(tmp_path / "all.jsonl")).present == 0
    assert (await ada.ask("onwards", "main")).status == "completed"
    await assert_sound(app)


async def test_it_works_behind_a_pooler_with_no_right_to_make_a_table(postgres, postgres_dsn, open_app, source, there):
    await converse(there, "main", "a\0b 猫", "look up")
    await there.ask("refund tea", "waiting")
    export, role = await exported(source), f"importer_{postgres_dsn.rpartition('/')[2]}"
    owner = await open_app(postgres_dsn, worker=False)
    await parts(owner).read_models.catch_up()
    with sql_store(owner).writing() as sql:
        database = postgres_dsn.rpartition("/")[2]
        for statement in (
            f"CREATE ROLE {role}",
            f"REVOKE TEMPORARY ON DATABASE {database} FROM PUBLIC",
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}",
            f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}",
            f"ALTER ROLE turnlog IN DATABASE {database} SET role = {role}",
        ):
            sql.execute(statement)
    with running(PgBouncer(postgres)) as pooler:
        app = await open_app(pooler.through(postgres_dsn), worker=False)
        with sql_store(app).reading() as sql:
            assert sql.rows("SELECT current_user") == [(role,)]
        assert (await app.import_(io.BytesIO(export))).unfinished_turns == 1
        assert await exported(app) == export
    await assert_sound(owner)
