"""A walk that reads ahead gives what the plain calls give, wherever its pages end and whatever is damaged."""

import random
from contextlib import closing
from itertools import islice

import pytest

from tests.support.author import Author
from turnlog import StoreError
from turnlog.adapters.store import read_ahead
from turnlog.adapters.store.admin import SqlRows
from turnlog.adapters.store.opening import open_store
from turnlog.adapters.store.sql import PAGE_BYTES
from turnlog.domain.events.turn import TextDeltaEvent

OWN_EVENTS = 5
"""Of a turn, beside its deltas."""
DAMAGE = [
    "UPDATE {events} SET state = 'no' WHERE originator_id = ? AND originator_version % 1000 = 3",
    "UPDATE {events} SET state = 'no' WHERE originator_id = ? AND originator_version > 1000",
    "UPDATE {events} SET originator_version = 0 WHERE originator_id = ? AND originator_version = 1",
    "DELETE FROM {events} WHERE originator_id = ? AND originator_version = 2",
    "DELETE FROM {aggregates} WHERE aggregate_id = ?",
    "UPDATE {aggregates} SET aggregate_id = aggregate_id || ' é\"\\' WHERE aggregate_id = ?",
    "UPDATE {aggregates} SET kind = 'record' WHERE aggregate_id = ?",
    "INSERT INTO {snapshots} VALUES (?, 1, '{\"queue\": []}')",
    "INSERT INTO {snapshots} VALUES (?, 1, 'no')",
]


@pytest.fixture
def store(dsn):
    with closing(open_store(dsn)) as store:
        yield store


def walked(walk, roots, most=None):
    """All that it gives in turn, with each error in its place."""
    seen = []

    def note(read):
        try:
            for item in read():
                seen.append(item)
        except StoreError as error:
            seen.append(str(error))

    for root, identity in roots.items():
        note(lambda root=root: [walk.load_snapshot(root)])
        note(lambda root=root: islice(walk.history(root), most))
        for turn in walk.turns_of(root).items() if identity.kind == "conversation" else ():
            seen.append(turn)
            note(lambda turn=turn: islice(walk.history(turn[0]), most))
    return seen


def walks_agree(store):
    with store.reading() as sql:
        rows = SqlRows(store.backend, sql)
        roots = rows.roots("", 100)
        return all(walked(rows.walk(roots), roots, most) == walked(rows, roots, most) for most in (None, 2))


@pytest.mark.parametrize("seed", range(4))
def test_it_gives_what_the_plain_calls_give(store, monkeypatch, seed):
    chance, author = random.Random(seed), Author(store)
    monkeypatch.setattr(read_ahead, "_AGGREGATES_A_READ", [3, 200][seed % 2])
    monkeypatch.setattr(read_ahead, "_MOST_TURNS", [5_000, 4][seed // 2])
    conversations = [author.open(f"s{number}") for number in range(6)]
    full = read_ahead.PAGE - OWN_EVENTS
    shapes = [(count, 1) for count in (*[0] * 12, 400, 400, full - 1, full, full + 1, full + 9)]
    shapes += [(1, PAGE_BYTES // 2), (4, PAGE_BYTES // 3)]
    for count, size in chance.sample(shapes, len(shapes)):
        author.turn(chance.choice(conversations[1:]), "Hi", *[TextDeltaEvent(text="x" * size)] * count)

    assert walks_agree(store)
    with store.writing() as sql:
        for statement, key in zip(DAMAGE * 2, chance.sample(list(author.versions), 2 * len(DAMAGE)), strict=True):
            sql.execute(statement, [key])
    assert walks_agree(store)


def test_small_aggregates_share_a_few_statements_on_postgresql(postgres_dsn, monkeypatch):
    with closing(open_store(postgres_dsn)) as store:
        author, statements = Author(store), []
        for number in range(20):
            author.turn(author.open(f"s{number}"), "Hi")
        with store.reading() as sql:
            rows, run = SqlRows(store.backend, sql), sql.rows
            roots = rows.roots("", 100)
            monkeypatch.setattr(sql, "rows", lambda *arguments: statements.append(arguments) or run(*arguments))
            walked(rows.walk(roots), roots)
    assert len(statements) == 3
