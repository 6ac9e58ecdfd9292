"""The work that one entry causes is bounded, and none of it is done while other writers wait."""

import asyncio
import random
import threading
import unicodedata
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.support.author import eventually
from tests.support.inside import parts, sql_store
from turnlog.domain.memory import terms
from turnlog.projections.memory import nodes

LENGTH = 199_000


def han(seed):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x9FFF), k=LENGTH)))


TEXTS = {
    "han": han,
    "ligature": lambda seed: "\ufdfa" * (LENGTH + seed),
    "marks": lambda seed: "a" + "\u20d0\u20e8" * (LENGTH // 2 + seed),
}


@pytest.fixture
def cut_into_words(monkeypatch):
    """The length of each text that was cut into words."""
    lengths, words = [], terms._words
    monkeypatch.setattr(terms, "_words", lambda folded: lengths.append(len(folded)) or words(folded))
    return lengths


@pytest.mark.parametrize("kind", TEXTS)
async def test_the_longest_entries_cause_bounded_work(make_app, cut_into_words, monkeypatch, kind):
    normalize = unicodedata.normalize

    def in_short_pieces(form, text):
        assert len(text) < 10_000, "Ordering a run of marks takes quadratic time."
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", in_short_pieces)
    app = await make_app()
    noisy, quiet = app.as_user("noisy", "u"), app.as_user("quiet", "u")
    ids = [await noisy.memory.remember(f"Zebra {TEXTS[kind](seed)}") for seed in range(2)]
    await quiet.memory.remember("I live in Porto")
    await parts(app).read_models.catch_up("memory")

    assert max(cut_into_words) <= 20_000
    [(postings,)] = await app.query("memory", "SELECT count(*) FROM {memory_postings}")
    assert postings < 2 * 2_020
    assert [hit.text for hit in await quiet.memory.recall("Porto")] == ["I live in Porto"]
    assert {hit.id for hit in await noisy.memory.recall("zebra")} == set(ids)
    assert len((await noisy.memory.get(ids[0])).text) >= LENGTH
    assert (await noisy.ask("Hi")).status == "completed"
    assert (await app.verify()).ok


async def test_a_long_entry_is_found_by_its_start(make_app):
    memory = (await make_app()).as_user("t", "u").memory
    await memory.remember("so " * 6_660 + "walrus " + "so " * 10 + "narwhal")
    await memory.remember(" ".join(f"w{number}" for number in range(2_001)))
    found = {word: len(await memory.recall(word)) for word in ("walrus", "narwhal", "w1999", "w2000")}
    assert found == {"walrus": 1, "narwhal": 0, "w1999": 1, "w2000": 0}


def test_a_word_is_not_cut_where_a_long_text_is_normalised_in_pieces():
    text = unicodedata.normalize("NFD", "한국어 が résumé ") * 500
    assert terms.words(text) == ["한국어", "が", "resume"] * 500


async def test_stating_an_entry_again_does_not_fold_its_history_again(make_app, monkeypatch):
    app = await make_app(worker=False)
    memory, folded, restate = app.as_user("t", "u").memory, [], nodes.restate
    monkeypatch.setattr(nodes, "restate", lambda *given: folded.append(1) or restate(*given))
    for _ in range(10):
        await memory.get(await memory.remember("The same again"))
    assert len(folded) == 10
    assert (await app.verify()).ok


async def test_no_text_is_indexed_inside_a_write_transaction(make_app, monkeypatch):
    app = await make_app(worker=False)
    store, writers, indexed = sql_store(app), set(), []
    writing, words = store.writing, terms._words

    @contextmanager
    def watched(**options):
        with writing(**options) as sql:
            writers.add(threading.current_thread())
            yield sql
            writers.discard(threading.current_thread())

    monkeypatch.setattr(store, "writing", watched)
    monkeypatch.setattr(terms, "_words", lambda it: indexed.append(threading.current_thread() in writers) or words(it))
    memory = app.as_user("t", "u").memory
    ids = [await memory.remember(f"Entry {number}") for number in range(3)]
    await memory.forget(ids[0])
    await app.rebuild("memory")
    assert len(await memory.list()) == 2
    assert set(indexed) == {False}


async def test_writes_run_ahead_of_the_index_by_little_text(make_app, monkeypatch):
    """All tenants' deletes and reads of memory wait for the index, and a thousand Han characters are 2,000 terms."""
    app = await make_app(worker=False)
    memory, indexed = app.as_user("noisy", "u").memory, []
    monkeypatch.setattr(nodes, "searchable_terms", lambda text: indexed.append(text) or [])
    for written in range(1, 61):
        await memory.remember(f"{written} {'漢' * 1_000}")
        assert written - len(indexed) <= 25


async def test_a_tenants_writes_do_not_queue_behind_anothers(make_app, monkeypatch):
    app = await make_app(worker=False)
    noisy, reached, release = app.as_user("noisy", "u").memory, threading.Event(), threading.Event()
    monkeypatch.setattr(nodes, "searchable_terms", lambda _: reached.set() or (release.wait(60) and []))
    monkeypatch.setattr(parts(app).read_models, "_lag_seconds", 60)
    await noisy.remember("The first")
    waiting = asyncio.create_task(noisy.remember(han(0)))
    try:
        await eventually(reached.is_set)
        async with asyncio.timeout(20):
            await app.as_user("quiet", "u").memory.remember("I live in Porto")
    finally:
        release.set()
        await waiting


async def test_an_erasure_reads_no_text_that_it_removes(make_app, monkeypatch):
    app = await make_app(worker=False)
    memory = app.as_user("t", "u").memory
    for _ in range(3):
        await memory.get(await memory.remember("A walrus"))
    read, make = [], nodes.Refresh.__init__

    def watched(self, sql, *given):
        rows_in = sql.rows_in
        make(self, SimpleNamespace(rows_in=lambda *asked: read.append(rows_in(*asked)) or read[-1]), *given)

    monkeypatch.setattr(nodes.Refresh, "__init__", watched)
    await app.erase(tenant_id="t", user_id="u")
    assert any(read)
    assert "walrus" not in str(read)
    assert await app.query("memory", "SELECT count(*) FROM {memory_postings}") == [(0,)]
