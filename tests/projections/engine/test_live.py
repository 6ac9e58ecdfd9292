import asyncio
import contextlib
import threading

import pytest

from tests.support.author import Author, eventually, table_names
from tests.support.inside import append_rows
from tests.support.tally import Tally, stored_texts, texts
from turnlog.domain.errors import ConfigurationError, InvalidInputError, ProjectionLagError, StoreError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import TextDeltaEvent, UserMessageEvent
from turnlog.projections.engine import (
    ProjectionEngine,
    folding,
    follower,
    generations,
    live,
    stillness,
    sweeping,
    tables,
)
from turnlog.projections.ports import Table


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(live, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)


@contextlib.asynccontextmanager
async def running(engine):
    task = asyncio.create_task(engine.run())
    try:
        yield
    finally:
        task.cancel()
        await engine.aclose()


def say(author, *messages):
    conversation = author.open(f"s{len(author.versions)}")
    return [author.turn(conversation, message) for message in messages]


def count_writes(store, monkeypatch):
    writes, writing = [], store.writing
    monkeypatch.setattr(store, "writing", lambda **options: writes.append(options) or writing(**options))
    return writes


def test_making_an_engine_and_adding_to_it_touch_no_database():
    engine = ProjectionEngine(None)
    engine.add(Tally())
    assert [projector.name for projector in engine.projectors()] == ["tally"]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"name": ""}, "name"),
        ({"version": "2"}, "integer"),
        ({"types": "usage"}, "set of event type names"),
        ({"types": {"usage", "tool_result"}}, "does not exist: 'tool_result'"),
        ({"apply": asyncio.sleep}, "can't be async"),
        ({"tables": {"seen": Table("id TEXT", "(id)")}}, "must be a tuple"),
        ({"tables": {"seen": "id TEXT"}}, "a Table for each name"),
        ({"tables": {"My Table": Table("id TEXT")}}, "lower-case"),
    ],
)
def test_a_malformed_projector_is_refused_when_it_is_added(changes, complaint):
    projector = Tally()
    vars(projector).update(changes)
    with pytest.raises(ConfigurationError, match=complaint):
        ProjectionEngine(None).add(projector)


async def test_names_are_unique_and_an_unknown_one_lists_the_others():
    engine = ProjectionEngine(None)
    engine.add(Tally())
    with pytest.raises(ConfigurationError, match="Two projectors"):
        engine.add(Tally())
    with pytest.raises(ConfigurationError, match="instance"):
        engine.add(Tally)
    with pytest.raises(InvalidInputError, match="There are: tally"):
        await engine.query("taly", texts)


async def test_a_query_sees_every_earlier_write_with_no_background_loop(author, engines):
    engine = engines(Tally())
    assert await engine.query("tally", texts) == []
    for number in range(3):
        say(author, str(number))
        assert await engine.query("tally", texts) == [str(n) for n in range(number + 1)]


async def test_engines_that_start_together_make_one_table_and_fold_each_event_once(author, engines, store):
    before = table_names(store)
    rivals = [engines(Tally()) for _ in range(4)]
    wanted = []
    for number in range(4):
        wanted += [f"{number}a", f"{number}b"]
        say(author, *wanted[-2:])
        assert await asyncio.gather(*(rival.query("tally", texts) for rival in rivals * 2)) == [wanted] * 8
    assert len(table_names(store) - before) == 2


async def test_a_slow_or_rolled_back_writer_makes_no_event_skipped_or_doubled(author, engines, store):
    engine = engines(Tally())
    say(author, "first")
    await engine.catch_up()

    def slowly(name, commit, begun, go):
        opening = UserMessageEvent(text=name, tenant_id="t", user_id="u")
        with contextlib.suppress(KeyError), store.writing() as sql:
            append_rows(store, sql, [store.encode(Recorded(name, 1, 1, opening))])
            begun.set()
            go.wait(60)
            if not commit:
                raise KeyError

    for name, commit in (("slow", True), ("undone", False)):
        before = await engine.query("tally", texts)
        begun, go = threading.Event(), threading.Event()
        slow = asyncio.create_task(asyncio.to_thread(slowly, name, commit, begun, go))
        await asyncio.to_thread(begun.wait, 60)
        other = asyncio.create_task(asyncio.to_thread(say, author, f"after {name}"))
        assert await engine.query("tally", texts) == before
        go.set()
        await asyncio.gather(slow, other)
    assert await engine.query("tally", texts) == ["first", "slow", "after slow", "after undone"]


async def test_a_query_gives_up_on_a_slow_projector_which_still_gets_there(author, engines):
    slow = Tally()
    slow.proceed.clear()
    engine = engines(slow, lag_seconds=0.05)
    say(author, "a")
    with pytest.raises(ProjectionLagError, match="did not catch up"):
        await engine.query("tally", texts)
    slow.proceed.set()
    await engine.catch_up()
    assert await engine.query("tally", texts) == ["a"]


async def test_a_projector_that_raises_stops_at_that_event_and_holds_up_no_other(author, engines, store):
    picky = Tally(poison="secret")
    engine = engines(picky, Tally(name="other"))
    operations = say(author, "a", "b", "c", "secret", "d")
    with pytest.raises(ProjectionLagError, match="has stopped") as raised:
        await engine.query("tally", texts)
    assert "secret" not in str(raised.value)
    assert stored_texts(store) == ["a", "b", "c"]
    assert await engine.query("other", texts) == ["a", "b", "c", "secret", "d"]

    other, stopped = await engines().status()
    assert (other.state, other.lag_events, stopped.state) == ("ok", 0, "failed")
    assert stopped.failed_at == store.position(operations[3], 1) == stopped.position + 1
    assert stopped.error == f"user_message {operations[3]}@1: ValueError: can't take secret"

    picky.poison = None
    assert await engine.query("tally", texts) == ["a", "b", "c", "secret", "d"]
    assert {(status.state, status.error) for status in await engine.status()} == {("ok", None)}


async def test_a_stop_is_logged_once_and_without_the_events_text(author, engines):
    lines = []
    log = type("Log", (), {"warning": staticmethod(lambda event, **fields: lines.append((event, fields)))})
    engine = engines(Tally(poison="secret"), log=log)
    say(author, "secret")
    for _ in range(3):
        with pytest.raises(ProjectionLagError):
            await engine.query("tally", texts)
    assert lines == [("projector_stopped", {"projector": "tally", "position": 2, "error": "ValueError"})]


async def test_a_damaged_event_stops_only_the_projectors_that_need_it(author, engines, store):
    blind = Tally(name="blind")
    blind.types = frozenset({"erased"})
    engine = engines(Tally(), blind)
    damaged = say(author, "a", "b", "c")[1]
    with store.writing() as sql:
        sql.execute("UPDATE {events} SET state = ? WHERE originator_id = ?", [b"{", damaged])
    with pytest.raises(ProjectionLagError):
        await engine.query("tally", texts)
    assert (stored_texts(store), await engine.query("blind", texts)) == (["a"], [])
    assert (await engine.status())[1].failed_at == store.position(damaged, 1)


async def test_status_gives_the_lag_and_writes_nothing(author, engines, store):
    engine = engines(Tally())
    author.at = generations.now() - 30 * 10**6
    say(author, "a")
    before = table_names(store)
    (status,) = await engine.status()
    assert (status.state, status.lag_events, status.lag_seconds >= 30) == ("behind", store.head() - 1, True)
    assert table_names(store) == before


async def test_nothing_is_written_for_events_that_a_projector_does_not_need(author, engines, store, monkeypatch):
    monkeypatch.setattr(follower, "_SAVE_SECONDS", 3600)
    engine = engines(Tally())
    operation = author.ask(author.open(), "a")
    await engine.catch_up()
    async with running(engine):
        await eventually(lambda: generations.survey(store)[0].worker)  # A worker claims it once.
        writes = count_writes(store, monkeypatch)
        for _ in range(3):
            author.add(operation, TextDeltaEvent(text="x"))
            await asyncio.sleep(0.03)
            assert await engine.query("tally", texts) == ["a"]
    assert writes == []


async def test_projectors_abreast_share_one_reading_and_a_slow_one_holds_up_no_other(
    author, engines, store, monkeypatch
):
    monkeypatch.setattr(folding, "_FIRST_PAGE", 2)
    slow, read, page = Tally(name="slow"), [], store.page
    slow.proceed.clear()
    monkeypatch.setattr(store, "page", lambda *args, **options: read.extend(found := page(*args, **options)) or found)
    say(author, *"abcde")
    async with running(engines(Tally(), Tally(name="twin"))):
        await eventually(lambda: stored_texts(store) == stored_texts(store, "twin") == list("abcde"))
    assert [logged.event.text for logged in read] == list("abcde")
    if store.location == "PostgreSQL":  # On SQLite a slow projector keeps the one write lock.
        async with running(engines(slow, Tally(name="quick"))):
            await eventually(lambda: stored_texts(store, "quick") == list("abcde"))
            slow.proceed.set()
            await eventually(lambda: stored_texts(store, "slow") == list("abcde"))


async def test_one_worker_runs_a_projector_and_another_takes_over_when_it_stops(author, engines, store, monkeypatch):
    monkeypatch.setattr(follower, "FAILOVER_SECONDS", 3600)
    first, second = Tally(), Tally()
    async with contextlib.AsyncExitStack() as standby:
        async with running(engines(first)):
            say(author, "0")
            await eventually(lambda: stored_texts(store) == ["0"])
            await standby.enter_async_context(running(engines(second)))
            for number in range(1, 5):
                say(author, str(number))
                await eventually(lambda: len(stored_texts(store)) == number + 1)  # noqa: B023
        assert (first.applied, second.applied) == (5, 0)
        monkeypatch.setattr(follower, "FAILOVER_SECONDS", 0.05)
        say(author, "5")
        await eventually(lambda: stored_texts(store) == list("012345"))
    assert second.applied == 1


async def test_a_commit_that_the_database_lost_is_made_again(author, engines, store):
    engine = engines(Tally())
    say(author, "a")
    await engine.catch_up()
    (earlier,) = generations.survey(store)
    say(author, "b")
    await engine.catch_up()
    with store.writing() as sql:
        earlier.view(sql).execute("DELETE FROM {seen} WHERE text = 'b'")
        sql.execute("UPDATE {projections} SET position = ?", [earlier.position])
    assert await engine.query("tally", texts) == ["a", "b"]


@pytest.mark.parametrize("catalog_too", [False, True])
async def test_tables_that_someone_dropped_come_back(author, engines, store, catalog_too):
    engine = engines(Tally())
    for count in (1, 2, 3):
        if count != 2:  # Once with nothing new to fold.
            say(author, "a")
        assert await engine.query("tally", texts) == ["a"] * (1 + count // 3)
        (generation,) = [found for found in generations.survey(store) if found.state == "live"]
        with store.writing() as sql:
            generation.view(sql).execute("DROP TABLE {seen}")
            if catalog_too:
                sql.execute("DROP TABLE {projections}")


async def test_a_querys_own_error_reaches_its_caller(engines):
    with pytest.raises(StoreError):
        await engines(Tally()).query("tally", lambda sql: sql.rows("SELECT nothing FROM {seen}"))


async def test_two_versions_overlap_without_fighting_and_the_idle_one_is_dropped(author, engines, store):
    old, new = Tally(version=1), Tally(version=2)
    releases = engines(old), engines(new)
    for number in range(3):
        say(author, str(number))
        for release in releases:
            assert len(await release.query("tally", texts)) == number + 1
    assert (old.applied, new.applied) == (3, 3)

    with store.writing() as sql:
        sql.execute("UPDATE {projections} SET beat = 0")
    say(author, "just now")
    sweeping.sweep(store, [new])
    assert [generation.version for generation in generations.survey(store)] == [1, 2]

    await releases[0].catch_up()
    with store.writing() as sql:
        sql.execute("UPDATE {projections} SET beat = 0")
    author.at = 1
    with store.writing() as sql:
        sql.execute("UPDATE {projections} SET position = ? WHERE version = 1", [store.head()])
    say(author, "long ago")
    sweeping.sweep(store, [new])
    assert [generation.version for generation in generations.survey(store)] == [2]


async def test_changed_tables_rebuild_even_when_the_version_was_forgotten(author, engines):
    say(author, "a")
    await engines(Tally()).catch_up()
    wider = Tally()
    wider.tables = {"seen": Table("position BIGINT, id TEXT, text TEXT, extra TEXT")}
    assert await engines(wider).query("tally", lambda sql: sql.rows("SELECT text, extra FROM {seen}")) == [("a", None)]


async def test_an_erasure_reaches_stopped_abandoned_and_half_built_tables(author: Author, engines, store):
    erased = say(author, "marker", "poison")[0]
    await engines(Tally(name="unregistered"), Tally(version=0)).catch_up()
    killed = tables.begin(store, Tally())
    with store.writing() as sql:
        killed.view(sql).execute("INSERT INTO {seen} (text) VALUES ('marker')")
    engine = engines(Tally(), Tally(name="stopped", poison="poison"))
    with pytest.raises(Exception, match="stopped at position"):
        await engine.catch_up()

    author.erase(erased)
    await engine.obey_erasure()
    with store.reading() as sql:
        left = {(found.name, found.version): texts(found.view(sql)) for found in generations.every(sql)}
    assert left == {("tally", 1): ["poison"], ("stopped", 1): [], ("unregistered", 1): []}
    assert len([name for name in table_names(store) if "seen" in name]) == 3
    assert await engines(Tally(name="unregistered")).query("unregistered", texts) == ["poison"]
