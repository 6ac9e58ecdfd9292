"""Checking some read models alone, and saying which rows differ."""

import asyncio
import json
import shlex
from typing import ClassVar

import pytest

from tests.support.author import Author
from tests.support.inside import sql_store
from turnlog import Projector, Table
from turnlog.commands.operating import verify_models
from turnlog.domain.errors import InvalidInputError
from turnlog.projections.engine import differences, generations


class Notes(Projector):
    name = "my notes"
    types = frozenset({"user_message"})
    tables: ClassVar = {
        "notes": Table("size BIGINT, text TEXT, user_id TEXT, PRIMARY KEY (user_id, text)"),
        "heard": Table("text TEXT"),
        "total": Table("id BIGINT PRIMARY KEY, n BIGINT"),
    }
    poison = None

    def apply(self, sql, events):
        for logged in events:
            text = logged.event.text
            if text == self.poison:
                raise ValueError("no")
            sql.execute("INSERT INTO {notes} VALUES (?, ?, ?)", [len(text), text, logged.identity.user_id])
            sql.execute("INSERT INTO {heard} VALUES (?)", [text[0]])
            sql.execute("INSERT INTO {total} AS t VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1")


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
async def app(make_app, notes):
    app = await make_app(model="mock", projectors=[notes])
    await say(app, "a", "ab", "c")
    await app.query("my notes", "SELECT 1")
    return app


async def say(app, *texts, user="u"):
    for text in texts:
        await app.as_user("t", user).ask(text, stream_id="s")


def tamper(app, *statements):
    store = sql_store(app)
    (live,) = [found for found in generations.survey(store) if (found.name, found.state) == ("my notes", "live")]
    with store.writing() as sql:
        for statement in statements:
            live.view(sql).execute(statement)


def counts(report):
    return {found.table: (found.missing, found.extra, found.changed) for found in report.differences}


async def test_names_limit_the_check_to_those_read_models(app):
    tamper(app, "DELETE FROM {heard}", "DELETE FROM {aggregates} WHERE kind = 'conversation'")
    assert any("index" in problem for problem in (await app.verify()).problems)
    steps = []
    report = await app.verify("usage", "usage", progress=lambda *step: steps.append(step))
    assert (report.problems, report.read_models, report.unchecked, report.events) == ([], ["usage"], [], 0)
    head = sql_store(app).head()
    assert steps == sorted(steps) and steps[-1] == (head, head) and {total for _, total in steps} == {head}
    report = await app.verify("my notes")
    (problem,) = report.problems
    assert shlex.split(problem.rpartition(": ")[2]) == ["turnlog", "rebuild", "my notes"]
    assert report.differences == []


async def test_an_unknown_name_is_refused_before_any_work(app, monkeypatch):
    monkeypatch.setattr(verify_models, "building", None)
    with pytest.raises(InvalidInputError, match="No read model is named nope"):
        await app.verify("usage", "nope", progress=lambda done, total: pytest.fail("It began."))


async def test_rows_are_paired_by_key_and_only_differing_tables_are_copied(app, monkeypatch):
    copied, copy = set(), differences.Spool.copying

    def copying(self, sql, table, *arguments, **options):
        copied.add(table)
        return copy(self, sql, table, *arguments, **options)

    monkeypatch.setattr(differences.Spool, "copying", copying)
    assert (await app.verify(diff=True)).differences == [] and not copied
    tamper(
        app,
        "UPDATE {notes} SET size = 9 WHERE text = 'ab'",
        "UPDATE {notes} SET user_id = 'v' WHERE text = 'c'",
        "UPDATE {heard} SET text = 'a'",
    )
    report = await app.verify(diff=True)
    assert counts(report) == {"notes": (1, 1, 1), "heard": (1, 1, 0)} and copied == {"notes", "heard"}
    assert "1 missing, 1 extra and 1 changed" in report.problems[0]
    assert all(problem.endswith(": turnlog rebuild 'my notes'") for problem in report.problems)
    found = report.model_dump(mode="json")["differences"][0]
    assert (found["read_model"], found["columns"]) == ("my notes", ["size", "text", "user_id"])
    assert found["key"] == ["user_id", "text"]
    ab, c = {"size": 2, "text": "ab", "user_id": "u"}, {"size": 1, "text": "c", "user_id": "u"}
    assert found["samples"] == [
        {"kind": "changed", "columns": ["size"], "live": {**ab, "size": 9}, "right": ab},
        {"kind": "missing", "columns": [], "live": None, "right": c},
        {"kind": "extra", "columns": [], "live": {**c, "user_id": "v"}, "right": None},
    ]


async def test_a_live_table_that_lost_a_column_is_compared(app):
    tamper(app, "ALTER TABLE {notes} DROP COLUMN size")
    (found,) = (await app.verify("my notes", diff=True)).differences
    assert (found.changed, found.samples[0].columns) == (3, ["size"])


async def test_every_value_can_be_written_as_json_and_a_long_one_is_clipped_where_it_differs(make_app, dsn):
    rich = ", at TIMESTAMPTZ DEFAULT '2020-01-02Z', d NUMERIC DEFAULT 1.5, j JSONB DEFAULT '[1]', a INT[] DEFAULT '{1}'"

    class Kinds(Notes):
        tables: ClassVar = {"kinds": Table("id BIGINT PRIMARY KEY, b BYTEA, f DOUBLE PRECISION, t TEXT, n TEXT" + rich)}

        def apply(self, sql, events):
            row = 2**62, b"\xff\0" * 999, float("inf"), "x" * 5000 + "right" + "y" * 5000
            sql.insert("kinds", ["id", "b", "f", "t"], [row])

    app = await make_app(model="mock", projectors=[Kinds()])
    await say(app, "a")
    await app.query("my notes", "SELECT 1")
    tamper(app, "UPDATE {kinds} SET t = replace(t, 'right', 'wrong')")
    report = await app.verify(diff=True)
    (sample,) = json.loads(json.dumps(report.model_dump(mode="json"), allow_nan=False))["differences"][0]["samples"]
    live, right = sample["live"], sample["right"]
    assert (live["id"], live["f"], live["n"], live["b"][:6]) == (2**62, "inf", None, "\\xff00")
    assert "xwrongy" in live["t"] and "xrighty" in right["t"] and len(live["t"]) < 250 > len(live["b"])
    assert type(report).model_validate_json(report.model_dump_json()) == report


async def test_the_counts_are_exact_while_turns_move_the_live_tables(app):
    tamper(app, "UPDATE {total} SET n = n + 100", "DELETE FROM {notes} WHERE text = 'c'")

    async def chat(user):
        for number in range(12):
            await say(app, str(number), user=user)
            await app.query("my notes", "SELECT 1")

    chats = asyncio.gather(*map(chat, "xyz"))
    while not chats.done():
        report = await app.verify("my notes", diff=True)
        assert counts(report) == {"notes": (1, 0, 0), "total": (0, 0, 1)}
        (sample,) = report.differences[1].samples
        assert sample.live["n"] == sample.right["n"] + 100
    await chats


@pytest.mark.parametrize("diff", [False, True])
async def test_a_failed_projector_is_compared_up_to_where_it_stopped(app, notes, diff):
    notes.poison = "bad"
    await say(app, "bad", "later")
    (stopped,) = (await app.verify(diff=diff)).problems
    tamper(app, "UPDATE {total} SET n = 7")
    report = await app.verify(diff=diff)
    assert "my notes stopped" in stopped and report.problems[0] == stopped
    (differs,) = report.problems[1:]
    assert "table total" in differs and "projector is fixed" in differs
    assert [found.samples[0].right["n"] for found in report.differences] == [3] * diff


async def test_a_wrong_row_that_stops_only_the_live_projector_is_shown(app):
    tamper(app, "INSERT INTO {notes} VALUES (0, 'next', 'u')")
    await say(app, "next", "later")
    report = await app.verify("my notes", diff=True)
    assert counts(report) == {"notes": (0, 1, 0)}
    assert "stopped" in report.problems[0] and report.problems[0].endswith(": turnlog rebuild 'my notes'")
    assert {found.state for found in generations.survey(sql_store(app))} == {"live"}
    await app.rebuild("my notes")
    assert await app.verify()


async def test_a_fresh_fold_that_fails_before_the_live_position_is_not_compared(app, notes):
    notes.poison = "ab"
    report = await app.verify(diff=True)
    (problem,) = report.problems
    assert "stopped" in problem and report.differences == []


async def test_a_projector_that_stopped_before_an_erasure_is_not_blamed_for_it(make_app, notes):
    app = await make_app(projectors=[notes], worker=False)
    author, notes.poison = Author(sql_store(app)), "bad"
    gone, kept = author.open(), author.open(stream_id="other")
    turn = author.turn(gone, "secret")
    author.turn(kept, "bad")
    assert len((await app.verify("my notes")).problems) == 1
    author.erase(gone, turn)
    report = await app.verify("my notes", diff=True)
    assert "stopped at" in report.problems[0] and "erasure" in report.problems[1] and report.differences == []


async def test_rows_kept_by_a_projector_that_ignores_erasure_are_extra(make_app, notes):
    app = await make_app(projectors=[notes], worker=False)
    author = Author(sql_store(app))
    conversation = author.open()
    turn = author.turn(conversation, "secret")
    assert await app.verify("my notes")
    author.erase(conversation, turn)
    assert counts(await app.verify("my notes", diff=True)) == dict.fromkeys(Notes.tables, (0, 1, 0))
