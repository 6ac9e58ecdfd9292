"""A command is killed outright, and then run again."""

import asyncio

import httpx
import pytest

from tests.support.cli import turnlog
from tests.support.inside import sql_store
from tests.support.killing import killed_at
from tests.support.lifecycle import asked, converse, exported, files_holding, tables_holding
from tests.support.service import SECRET, Api, token
from tests.support.turns import assert_sound, eventually
from tools.servers import accepts, free_port
from turnlog import NotFoundError, Turnlog
from turnlog.projections.engine import generations

MARK = "zanzibar"
ADA = ("--tenant-id", "north", "--user-id", "ada")
CONVERSATION = (*ADA, "--stream-id", MARK)
AFTER_THE_COMMIT = "turnlog.commands.erasure.purge:Purger.purge"
LATER_STEPS = {
    "read models": "turnlog.projections.engine.erasing:enforce",
    "redis": "turnlog.adapters.relays.redis:RedisRelay.clear",
    "files": "turnlog.adapters.store.sqlite:SqliteBackend.scrub_files",
    "the end": "turnlog.adapters.store.admin:SqlRows.mark_purged",
}
ON_SQLITE = pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)


@pytest.fixture
async def idle(dsn, make_app, parrot, redis_server):
    """An application without a worker, so that it clears nothing by itself. It keeps SQLite's write-ahead file."""
    async with Turnlog(dsn, **parrot.arguments, redis_url=redis_server.url) as app:
        await converse(app.as_user("north", "ada"), MARK, f"hello {MARK}")
        await app.rebuild()
    with redis_server.client() as redis:
        for key in redis.scan_iter():
            redis.persist(key)
    return await make_app(worker=False, redis_url=redis_server.url, auth_secret=SECRET)


@pytest.fixture
def env(redis_server):
    return {"TURNLOG_REDIS_URL": redis_server.url}


@pytest.fixture
def assert_cleared(idle, make_app, parrot, redis_server, tmp_path):
    async def check():
        assert tables_holding(idle, MARK) == files_holding(tmp_path, MARK) == tables_holding(idle, "unpurged") == []
        with redis_server.client() as redis:
            assert MARK not in repr([redis.xrange(key) for key in redis.scan_iter(_type="stream")])
        ada = (await make_app(**parrot.arguments)).as_user("north", "ada")
        with pytest.raises(NotFoundError):
            await ada.delete(MARK)
        assert (await ada.ask("Afresh", MARK)).status == "completed"
        await assert_sound(idle)

    return check


async def test_the_command_finishes_a_conversations_erasure(dsn, idle, env, assert_cleared, tmp_path):
    erase = ("erase", *CONVERSATION, "--yes", "--dsn", dsn)
    await killed_at(AFTER_THE_COMMIT, *erase, env=env)
    assert tables_holding(idle, MARK)
    for other in (("north", "ada", "other"), ("north", "bob", MARK), ("south", "ada", MARK)):
        with pytest.raises(NotFoundError):
            await idle.as_user(*other[:2]).delete(other[2])
    assert (await idle.preview_erase(tenant_id="north", user_id="ada", stream_id=MARK)).events == 0
    again = await asyncio.to_thread(turnlog, *erase, cwd=tmp_path, env=env)
    assert again.ok().out.startswith("Finished the erasure of conversation 'zanzibar'")
    await assert_cleared()


@ON_SQLITE
@pytest.mark.parametrize("step", LATER_STEPS)
async def test_wherever_it_was_killed(step, dsn, idle, env, assert_cleared):
    await killed_at(LATER_STEPS[step], "erase", *CONVERSATION, "--yes", "--dsn", dsn, env=env)
    receipt = await idle.erase(tenant_id="north", user_id="ada", stream_id=MARK)
    assert (receipt.events, len(receipt.erasure_ids), receipt.files_overwritten) == (0, 1, True)
    await assert_cleared()


@ON_SQLITE
@pytest.mark.parametrize("scope", [ADA, ADA[:2], ("--idle-since", "0min")], ids=["user", "tenant", "idle"])
async def test_a_wider_erasure_finishes_too(scope, dsn, idle, env, assert_cleared, tmp_path):
    erase = ("erase", *scope, "--yes", "--dsn", dsn)
    await killed_at(AFTER_THE_COMMIT, *erase, env=env)
    assert tables_holding(idle, MARK)
    (await asyncio.to_thread(turnlog, *erase, cwd=tmp_path, env=env)).ok()
    await assert_cleared()


@ON_SQLITE
async def test_erasing_the_user_finishes_what_nobody_ran_again(dsn, idle, env, assert_cleared):
    await killed_at(AFTER_THE_COMMIT, "erase", *CONVERSATION, "--yes", "--dsn", dsn, env=env)
    await idle.erase(tenant_id="north", user_id="ada")
    await assert_cleared()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["streams", "strategies"])
async def test_a_delete_whose_server_was_killed_finishes_on_another(route, dsn, idle, env, assert_cleared, serve):
    port, path = free_port(), f"/{route}/{MARK}"

    async def delete():
        await eventually(lambda: accepts(port), 120)
        async with Api(f"http://127.0.0.1:{port}", token("north", "ada")) as api:
            await api.delete(path)

    cut_off = asyncio.create_task(delete())
    server = ("serve", "--no-worker", "--port", port, "--dsn", dsn)
    await killed_at(AFTER_THE_COMMIT, *server, env={**env, "TURNLOG_AUTH_SECRET": SECRET})
    with pytest.raises(httpx.TransportError):
        await cut_off
    assert tables_holding(idle, MARK)
    api = (await serve(idle)).as_user("north", "ada")
    assert [(await api.delete(path)).status_code for _ in range(2)] == [204, 404]
    await assert_cleared()


async def test_an_import_finishes_the_erasure_that_it_brought(dsn, idle, env, assert_cleared, open_app, tmp_path):
    source, file = await open_app(":memory:"), tmp_path / "all.jsonl"
    file.write_bytes(await exported(idle))
    await source.import_(file)
    await source.as_user("north", "ada").delete(MARK)
    await source.export(to=file)
    await killed_at(AFTER_THE_COMMIT, "import", file, "--dsn", dsn, env=env)
    assert tables_holding(idle, MARK)
    assert (await idle.import_(file)).added == 0
    await assert_cleared()


@ON_SQLITE
@pytest.mark.slow
@pytest.mark.parametrize("step", ["swapping:swap", "generations:retire"])
async def test_a_rebuild_leaves_no_tables_of_a_killed_one(step, dsn, idle):
    await killed_at(f"turnlog.projections.engine.{step}", "rebuild", "--dsn", dsn)
    assert {found.state for found in generations.survey(sql_store(idle))} != {"live"}
    await idle.rebuild()
    assert {found.state for found in generations.survey(sql_store(idle))} == {"live"}
    assert await asked(idle.as_user("north", "ada"), MARK) == [f"hello {MARK}"]
    await assert_sound(idle)


@ON_SQLITE
async def test_a_memory_command_that_is_run_again_adds_nothing_twice(dsn, idle, tmp_path):
    memory, closing = idle.as_user("north", "ada").memory, "turnlog.commands.memory.memory:Memory.get"
    add = ("memory", "add", "I keep bees", *ADA, "--dsn", dsn)
    await killed_at(closing, *add)
    entry_id = (await asyncio.to_thread(turnlog, *add, cwd=tmp_path)).ok().out.strip()
    assert [entry.id for entry in await memory.list()] == [entry_id]
    await assert_sound(idle)
