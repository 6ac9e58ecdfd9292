import random
from types import SimpleNamespace

import pytest

from turnlog.projections.engine.comparing import digest, rows_of
from turnlog.projections.engine.matching import hold_the_same

COLUMNS = ["id", "number", "text", "data"]
VALUES = [range(8), [None, 0, 1, 2**62], [None, "", "1", "é", "É", "a", "A", "a "], [None, b"", b"1", b"\xff"]]


def side(sql, name, definition, rows):
    names = {"t": name}
    sql.execute(f"DROP TABLE IF EXISTS {{{name}}}")
    sql.execute(f"CREATE TABLE {{{name}}} ({definition})")
    sql.insert(name, COLUMNS, rows)
    return SimpleNamespace(table_names=names, view=lambda sql: sql.renamed(names))


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id)", ", PRIMARY KEY (id, number)"])
def test_it_agrees_with_the_digests(store, key):
    chance, verdicts = random.Random(len(key)), set()
    definition = f"id BIGINT, number BIGINT, text TEXT, data BYTEA{key}"
    values = [VALUES[0], VALUES[1][1:] if "number" in key else VALUES[1], *VALUES[2:]]
    for _ in range(80):
        right = [[number, *map(chance.choice, values[1:])] for number in range(chance.choice([0, 1, 5]))]
        held = [list(row) for row in chance.sample(right, len(right))]
        change = chance.choice(["none", "value", "value", "fewer", "more"]) if held else "none"
        if change == "value":
            place = chance.randint(1, 3)
            held[0][place] = chance.choice(values[place])
        elif change == "fewer":
            held.pop()
        elif change == "more":
            held.append([9, *held[0][1:]] if key else held[0])
        with store.writing(durable=False) as sql:
            sides = side(sql, "live", definition, held), side(sql, "fresh", definition, right)
            one, other = (digest(rows_of(found.view(sql), "t")) for found in sides)
            assert hold_the_same(sql, *sides) == (one == other), (held, right)
            verdicts.add(one == other)
    assert verdicts == {True, False}


def test_a_table_that_was_made_again_in_another_form_is_not_confirmed(store):
    definition = "id BIGINT PRIMARY KEY, number BIGINT, text TEXT, data BYTEA"
    rows = [(1, 1, "a", b""), (2, 1, "a", b"")]
    forms = [(definition.replace(" PRIMARY KEY", ""), [rows[0]] * 2), (f"{definition}, more TEXT", rows)]
    with store.writing() as sql:
        if sql.dialect == "sqlite":
            forms.append((definition.replace("number BIGINT", "number REAL"), rows))
            forms.append((definition.replace("TEXT", "TEXT COLLATE NOCASE"), [rows[0], (2, 1, "A", b"")]))
        fresh = side(sql, "fresh", definition, rows)
        for form in forms:
            assert not hold_the_same(sql, side(sql, "live", *form), fresh), form
