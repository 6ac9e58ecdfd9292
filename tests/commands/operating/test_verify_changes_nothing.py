"""A check gives a host's projector every event again, and must not repeat what it writes to the host's tables."""

from contextlib import suppress
from typing import ClassVar

import pytest

from tests.support.inside import sql_store
from turnlog import Projector, Table

BUMP = "UPDATE counter SET n = n + 1"


class Meddler(Projector):
    name = "meddler"
    types = frozenset({"user_message"})
    tables: ClassVar = {"own": Table("text TEXT")}

    def __init__(self, act):
        self.act = act

    def apply(self, sql, events):
        for logged in events:
            self.act(sql)
            sql.execute("INSERT INTO {own} VALUES (?)", [logged.event.text])


def run(app, *statements):
    with sql_store(app).writing() as sql:
        return [sql.rows(statement) for statement in statements][-1]


@pytest.fixture
def start(make_app, open_app):
    async def start(act, dsn=None):
        arguments = {"model": "mock", "projectors": [Meddler(act)]}
        app = await (open_app(dsn, **arguments) if dsn else make_app(**arguments))
        run(app, "CREATE TABLE counter (n BIGINT)", "INSERT INTO counter VALUES (0)")
        for text in "ab":
            await app.as_user("t", "u").ask(text)
        assert await app.query("meddler", "SELECT count(*) FROM {own}") == [(2,)]
        return app

    return start


def caught(sql):
    with suppress(Exception):
        sql.execute(BUMP)


def by_trigger(sql):
    if sql.rows("SELECT 1 FROM {own}"):
        return
    if sql.dialect == "sqlite":
        sql.execute(f"CREATE TRIGGER {{own}}_bump AFTER INSERT ON {{own}} BEGIN {BUMP}; END")
        return
    sql.execute(
        f"CREATE OR REPLACE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {BUMP}; RETURN NEW; END'"
    )
    sql.execute(
        "CREATE CONSTRAINT TRIGGER bump AFTER INSERT ON {own} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION bump()"
    )


def by_cte(sql):
    if sql.dialect == "sqlite":
        sql.rows("WITH one AS (SELECT 1 AS n) INSERT INTO counter SELECT n FROM one")
    else:
        sql.rows(f"WITH bumped AS ({BUMP} RETURNING n) SELECT n FROM bumped")


WRITES = {
    "execute": lambda sql: sql.execute(BUMP),
    "rows": lambda sql: sql.rows(f"{BUMP} RETURNING n"),
    "rows_in": lambda sql: sql.rows_in(f"{BUMP} WHERE 1 IN (...) RETURNING n", [1]),
    "after select": lambda sql: (sql.select("SELECT 1"), sql.execute(BUMP)),
    "caught": caught,
    "trigger": by_trigger,
    "cte": by_cte,
}


@pytest.mark.parametrize("way", WRITES)
async def test_a_write_to_the_hosts_table_is_reported_and_not_repeated(start, way):
    app = await start(WRITES[way])
    [(before,)] = run(app, "SELECT sum(n) FROM counter")
    (problem,) = (await app.verify()).problems
    assert run(app, "SELECT sum(n) FROM counter") == [(before,)] and before > 0
    assert "meddler" in problem and "counter" in problem and "consumer" in problem
    await app.rebuild("meddler")
    assert run(app, "SELECT sum(n) FROM counter") == [(2 * before,)]


async def test_the_only_connection_of_a_database_in_memory_is_left_free_to_write(start):
    app = await start(WRITES["execute"], ":memory:")
    assert not await app.verify()
    assert run(app, BUMP, "SELECT n FROM counter") == [(3,)]


async def test_changes_to_the_schema_and_to_the_log_are_refused(start):
    statements = []
    app = await start(lambda sql: [sql.execute(statement) for statement in statements])
    for statement, table in [
        ("DROP TABLE counter", "counter"),
        ("ALTER TABLE counter ADD COLUMN m BIGINT", "counter"),
        ("CREATE INDEX by_n ON counter (n)", "counter"),
        ("CREATE TABLE another (n BIGINT)", "another"),
        ("CREATE VIEW another AS SELECT 1 AS n", "another"),
        ("DELETE FROM {events}", "turnlog_events"),
    ]:
        statements[:] = [statement]
        (problem,) = (await app.verify("meddler")).problems
        assert table in problem and "consumer" in problem, statement
    statements.clear()
    assert run(app, "CREATE TABLE another (n BIGINT)", "SELECT * FROM counter") == [(0,)]
    assert await app.verify()


@pytest.mark.parametrize("statements", [[BUMP, "COMMIT"], ["/* now */ rollback", BUMP], [f"{BUMP}; END"]])
async def test_ending_the_transaction_is_no_way_round(start, statements):
    todo = []

    def act(sql):
        for statement in todo:
            with suppress(Exception):
                sql.execute(statement)

    app = await start(act)
    todo += statements
    assert not await app.verify("meddler")
    assert run(app, "SELECT n FROM counter") == [(0,)]


async def test_reads_temporary_tables_and_its_own_tables_are_fine(start, monkeypatch, dsn):
    serial = "INTEGER PRIMARY KEY AUTOINCREMENT" if dsn.startswith("sqlite") else "BIGSERIAL PRIMARY KEY"
    monkeypatch.setitem(Meddler.tables, "more", Table(f"id {serial}, text TEXT", indexes=("(id)",)))

    def act(sql):
        sql.execute("CREATE TABLE IF NOT EXISTS counter (n BIGINT)")
        sql.execute("DROP TABLE IF EXISTS scratch")
        sql.execute("CREATE TEMPORARY TABLE scratch AS SELECT n FROM counter")
        sql.execute("CREATE INDEX scratch_n ON scratch (n)")
        sql.execute("SAVEPOINT mine")
        sql.execute("UPDATE scratch SET n = CASE WHEN n = 0 THEN 1 END")
        sql.execute("ROLLBACK TO mine")
        sql.execute("CREATE INDEX IF NOT EXISTS {own}_text ON {own} (text)")
        sql.execute("INSERT INTO {more} (text) VALUES (?)", ["".join(map(str, range(9999)))])
        assert sql.select("SELECT n FROM counter") == [(0,)]

    app = await start(act)
    assert (await app.verify()).problems == []


@pytest.mark.parametrize("kind", ["fts5(a)", "rtree(id, low, high)"])
async def test_reading_a_virtual_table_is_no_write_to_the_tables_behind_it(open_app, sqlite_dsn, kind):
    statements = ["SELECT * FROM found"]
    arguments = {"model": "mock", "projectors": [Meddler(lambda sql: sql.rows(statements[0]))]}
    first = await open_app(sqlite_dsn, model="mock")
    run(first, f"CREATE VIRTUAL TABLE found USING {kind}")
    await first.as_user("t", "u").ask("a")
    app = await open_app(sqlite_dsn, worker=False, **arguments)
    assert (await app.verify()).problems == []
    statements[0] = "DELETE FROM found"
    (problem,) = (await app.verify()).problems
    assert "to found." in problem
