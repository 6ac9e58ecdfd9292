"""One user or tenant can't take every thread, and their queries have a deadline that stops the work."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from tests.support.author import eventually
from tests.support.inside import parts
from tests.support.tally import Tally, texts
from tests.support.turns import assert_sound
from turnlog.domain.errors import LimitError, UnavailableError
from turnlog.projections.streams import conversations

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


class Slow:
    """Stands for a read that takes long."""

    def __init__(self):
        self.running, self.release = [], threading.Event()

    def __call__(self, *_, **__):
        self.running.append(1)
        assert self.release.wait(60)
        return []


@asynccontextmanager
async def under_way(slow, queries, threads):
    tasks = [asyncio.create_task(query) for query in queries]
    try:
        await eventually(lambda: len(slow.running) >= threads)
        async with asyncio.timeout(20):
            yield tasks
        assert len(slow.running) == threads
    finally:
        slow.release.set()
        await asyncio.wait(tasks)


@pytest.mark.parametrize(("users", "threads", "other"), [("aaaaaa", 2, ("t", "z")), ("aabbcc", 3, ("other", "a"))])
async def test_slow_searches_leave_a_thread_for_others(make_app, monkeypatch, users, threads, other):
    app, slow = await make_app(enable_hms=True, query_seconds=60), Slow()
    monkeypatch.setattr(conversations, "conversations", slow)
    searches = [app.as_user("t", user).conversations(search="x") for user in users]
    async with under_way(slow, searches, threads) as tasks:
        client = app.as_user(*other)
        assert (await client.ask("Hi", "s")).status == "completed"
        assert len(await client.messages("s")) == 2
    assert [task.result() for task in tasks] == [[]] * 6
    await assert_sound(app)


async def test_reads_of_memory_count_towards_the_same_share(make_app, monkeypatch):
    app, slow = await make_app(query_seconds=60), Slow()
    monkeypatch.setattr("turnlog.commands.memory.memory.search", slow)
    async with under_way(slow, [app.as_user("t", "u").memory.recall("x") for _ in range(6)], 2):
        assert await app.as_user("t", "v").memory.list() == []


async def test_a_caller_that_gives_up_frees_no_thread_before_its_read_has_ended(engines):
    engine, slow = engines(Tally(), query_seconds=60), Slow()
    await engine.catch_up()
    async with under_way(slow, [engine.query("tally", slow, asker=("t", "u")) for _ in range(4)], 2) as tasks:
        for task in tasks[:2]:
            task.cancel()
        for _ in range(3):
            assert await engine.query("tally", texts, asker=("t", "v")) == []


async def test_a_query_does_not_wait_for_its_users_others_without_end(engines):
    engine, slow = engines(Tally(), query_seconds=1), Slow()
    await engine.catch_up()
    async with under_way(slow, [engine.query("tally", slow, asker=("t", "u")) for _ in range(2)], 2) as tasks:
        with pytest.raises(UnavailableError, match=r"other queries.*query_seconds"):
            await engine.query("tally", texts, asker=("t", "u"))
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_a_query_past_its_deadline_is_stopped_and_refused(make_service, monkeypatch):
    service = await make_service(query_seconds=0.5)
    with monkeypatch.context() as patched:
        patched.setattr(conversations, "conversations", lambda sql, *_, **__: sql.rows(ENDLESS))
        refusal = await service.api.get("/streams", params={"search": "x"})
    assert refusal.json()["code"].lower() == "limit_exceeded"
    assert "0.5 seconds (query_seconds)" in refusal.json()["detail"]

    def still_running(sql):
        active = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query = ?"
        return sql.dialect == "postgresql" and sql.rows(active, [ENDLESS])

    assert not await parts(service.app).read_models.query("streams", still_running)
    assert (await service.api.ask("And then?"))[-1].data["status"] == "completed"
    await assert_sound(service.app)


async def test_only_a_query_of_all_tenants_may_take_longer(engines):
    engine = engines(Tally(), query_seconds=0.05)

    def slow(sql):
        threading.Event().wait(0.2)
        return sql.rows(ENDLESS.replace("SELECT i FROM n", "SELECT i + 1 FROM n WHERE i < 300000"))

    assert await engine.query("tally", slow, asker=(None, None)) == [(300_000,)]
    with pytest.raises(LimitError, match="query_seconds"):
        await engine.query("tally", slow, asker=("t", None))
