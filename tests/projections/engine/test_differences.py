import pickle
import random
import sys
import tracemalloc
from collections import Counter
from contextlib import closing
from datetime import date
from decimal import Decimal
from itertools import product

import pytest

from turnlog.projections.engine.comparing import row_hash, rows_of
from turnlog.projections.engine.differences import Spool

COLUMNS = ["v", "a", "b"]


def difference(store, key, live, right):
    definition = "v BYTEA, a BIGINT, b TEXT" + (f", PRIMARY KEY ({', '.join(key)})" if key else "")
    with closing(Spool()) as spool:
        for rows in (live, right):
            with store.writing(durable=False) as sql:
                sql.execute(f"CREATE TABLE {{t}} ({definition})")
                sql.insert("t", COLUMNS, rows)
                for _ in spool.copying(sql, "t", rows_of(sql, "t"), of_live=rows is live):
                    pass
                sql.execute("DROP TABLE {t}")
        return spool.difference("model", "t", 0)


def some_rows(rng, key):
    size = rng.choice([0, 3, 40])
    rows = [(rng.choice([None, b"", b"\xff"]), rng.randrange(6), rng.choice(["", "1", "é"])) for _ in range(size)]
    return list(by_key(rows, key).values()) if key else rows


def by_key(rows, key):
    return {tuple(row[COLUMNS.index(name)] for name in key): row for row in rows}


def shown(row):
    return row and {"v": None if row[0] is None else "\\x" + row[0].hex(), "a": row[1], "b": row[2]}


@pytest.mark.parametrize("key", [[], ["a"], ["b", "a"]])
def test_it_agrees_with_a_comparison_in_memory(store, key):
    rng = random.Random(len(key))
    for _ in range(25):
        live, right = some_rows(rng, key), some_rows(rng, key)
        if key:
            held, wanted = by_key(live, key), by_key(right, key)
            pairs = [(held.get(one), wanted.get(one)) for one in held | wanted if held.get(one) != wanted.get(one)]
        else:
            pairs = [(row, None) for row in (Counter(live) - Counter(right)).elements()]
            pairs += [(None, row) for row in (Counter(right) - Counter(live)).elements()]
        expected = {"missing": [], "extra": [], "changed": []}
        for one, other in pairs:
            expected["changed" if one and other else "extra" if one else "missing"].append((shown(one), shown(other)))

        found = difference(store, key, live, right)
        assert (found.columns, found.key) == (COLUMNS, key)
        for kind, rows in expected.items():
            samples = [(sample.live, sample.right) for sample in found.samples if sample.kind == kind]
            assert getattr(found, kind) == len(rows)
            assert all(sample in rows for sample in samples) and bool(samples) == bool(rows) and len(samples) <= 3


def test_memory_does_not_grow_with_the_table(store):
    live, right = ([(bytes([side]) * 1000, number, "") for number in range(5000)] for side in range(2))
    with store.writing() as sql, closing(Spool()) as spool:
        sql.execute("CREATE TABLE {t} (v BYTEA, a BIGINT PRIMARY KEY, b TEXT)")
        tracemalloc.start()
        try:
            for rows in (live, right):
                copies = ((bytes(bytearray(row[0])), *row[1:]) for row in rows)
                assert sum(1 for _ in spool.copying(sql, "t", copies, of_live=rows is live)) == 5000
            assert spool.difference("model", "t", 0).changed == 5000
            assert tracemalloc.get_traced_memory()[1] < 2**20
        finally:
            tracemalloc.stop()


def test_a_long_text_counts_to_its_last_letter_in_a_rows_hash():
    long = "é" * 300_000
    rows = [(1, long), (1, long + "a"), (1, long + "b"), (2, long), (long, 1)]
    assert len({*map(row_hash, rows)}) == len(rows)
    assert row_hash((1, "é" * 300_000)) == row_hash(rows[0])


def test_rows_have_the_same_hash_exactly_if_they_read_the_same():
    values = [None, 0, 1, True, 1.0, 0.0, -0.0, 2**63, float("nan"), "", "1", "é", b"", b"1", [1], {"1": 1}]
    values += ["a text", sys.intern("name"), Decimal(1), Decimal("1.0"), date(2020, 1, 2), [Decimal(1)]]
    rows = list(product(values, repeat=2))
    assert len({*map(row_hash, rows)}) == len(rows)
    for row in rows:
        assert row_hash(tuple(pickle.loads(pickle.dumps(value)) for value in row)) == row_hash(row)
