import asyncio

import pytest

from tests.support.author import author, engines, store, table_names
from tests.support.tally import Tally, stored_texts, texts
from turnlog.commands.operating.rebuild import rebuild
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.projections.engine import folding, generations, stillness, sweeping, tables

__all__ = ["author", "engines", "store"]
LETTERS = list("abcdefgh")


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    for name in ("_FIRST_PAGE", "_LARGEST_PAGE"):
        monkeypatch.setattr(folding, name, 2)
    monkeypatch.setattr(tables, "_ROWS_A_DELETE", 3)


@pytest.fixture
def conversation(author):
    opened = author.open()
    for text in LETTERS:
        author.turn(opened, text)
    return opened


def spoil(store, name="tally"):
    (live,) = [found for found in generations.survey(store) if found.name == name]
    with store.writing() as sql:
        live.view(sql).execute("UPDATE {seen} SET text = 'spoiled'")


async def test_a_rebuild_mends_the_named_read_model_and_leaves_no_table_behind(conversation, engines, store):
    engine = engines(Tally(), Tally(name="other"))
    await engine.catch_up()
    tables = len(table_names(store))
    spoil(store)
    spoil(store, "other")
    seen = []
    rebuilt = await rebuild(engine, ["tally"], lambda *progress: seen.append(progress))
    assert (rebuilt.names, rebuilt.position) == (["tally"], store.head())
    assert (stored_texts(store), set(stored_texts(store, "other"))) == (LETTERS, {"spoiled"})
    assert len(table_names(store)) == tables
    assert len(seen) > 3 and seen == sorted(seen) and seen[-1] == (store.head(), store.head())
    with pytest.raises(InvalidInputError, match="No read model is named nope"):
        await rebuild(engine, ["nope"])


async def test_queries_see_everything_while_rebuilds_swap_and_turns_run(author, conversation, engines):
    reader, wanted = engines(Tally()), list(LETTERS)

    async def rebuild_thrice():
        for _ in range(3):
            await rebuild(engines(Tally()))

    rebuilds = asyncio.gather(rebuild_thrice(), rebuild_thrice())
    while not rebuilds.done():
        if len(wanted) < 30:
            wanted.append(str(len(wanted)))
            await asyncio.to_thread(author.turn, conversation, wanted[-1])
        assert await reader.query("tally", texts) == wanted
    await rebuilds
    assert await reader.query("tally", texts) == wanted


async def test_a_swap_between_a_querys_start_and_its_read_does_not_fail_it(conversation, engines):
    reader, loop, swaps = engines(Tally()), asyncio.get_running_loop(), []
    await reader.catch_up()
    rebuilder = engines(Tally())

    def read(sql):
        if not swaps:
            swaps.append(asyncio.run_coroutine_threadsafe(rebuild(rebuilder), loop).result(60))
        return texts(sql)

    assert await reader.query("tally", read) == LETTERS


async def test_a_projector_that_raises_keeps_its_old_tables_and_the_others_are_rebuilt(conversation, engines, store):
    await engines(Tally(), Tally(name="other")).catch_up()
    spoil(store, "other")
    with pytest.raises(TurnlogError, match=r"tally stopped at position \d+, user_message .* can't take e"):
        await rebuild(engines(Tally(poison="e"), Tally(name="other")))
    assert stored_texts(store) == stored_texts(store, "other") == LETTERS
    assert [found.state for found in generations.survey(store)] == ["live", "live"]


async def test_a_cancelled_rebuild_takes_its_tables_along(conversation, engines, store):
    await engines(Tally()).catch_up()
    before = table_names(store)
    task = asyncio.create_task(rebuild(engines(Tally()), progress=lambda *_: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (table_names(store), stored_texts(store)) == (before, LETTERS)


async def test_a_killed_rebuilds_tables_go_with_the_next_rebuild_or_sweep(conversation, engines, store, monkeypatch):
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)
    tables.begin(store, Tally())
    await rebuild(engines(Tally()))
    assert [found.state for found in generations.survey(store)] == ["live"]

    tables.begin(store, Tally())
    sweeping.sweep(store, [])
    assert len(generations.survey(store)) == 2
    with store.writing() as sql:
        sql.execute("UPDATE {projections} SET beat = 0")
    sweeping.sweep(store, [])
    assert [found.state for found in generations.survey(store)] == ["live"]


@pytest.mark.parametrize("at_the_end", [False, True])
async def test_a_rebuild_that_was_taken_for_dead_starts_again(conversation, engines, store, at_the_end):
    dropped = []

    def drop(done, total):
        if not dropped and (done == total or not at_the_end):
            dropped.extend(generations.survey(store))
            generations.retire(store, dropped[0])
            tables.drop_retired(store)

    await rebuild(engines(Tally()), progress=drop)
    assert stored_texts(store) == LETTERS
    assert generations.survey(store)[0].id != dropped[0].id


async def test_a_running_rebuild_obeys_an_erasure(author, conversation, engines, store):
    def erase_once(done, total):
        if "op_2" in author.versions:
            del author.versions["op_2"]
            author.erase("op_2", "op_9")

    engine = engines(Tally())
    await rebuild(engine, progress=erase_once)
    assert await engine.query("tally", texts) == LETTERS[1:-1]
