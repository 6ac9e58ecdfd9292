"""From a failure in `status` to its remedy, and the commands on the way."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.cli import paste
from turnlog.projections.engine import stillness

APP = """
import asyncio, os
from typing import ClassVar
from turnlog import Projector, Table, Turnlog
from turnlog.events import Event

class Cited(Event):
    type: ClassVar[str] = "docs.cited"
    quote: str

class Quotes(Projector):
    name = "my quotes"
    types = {"docs.cited", "erased"}
    tables = {"quotes": Table("position BIGINT PRIMARY KEY, quote TEXT", view="quotes")}

    def apply(self, sql, events):
        for logged in events:
            if "poison" in logged.event.quote:
                raise ValueError(logged.event.quote)
            quote = logged.event.quote.upper() if os.path.exists("mended") else logged.event.quote
            sql.execute("INSERT INTO {quotes} VALUES (?, ?)", [logged.position, quote])

app = Turnlog(%r, postgres_schema="shop", events=[Cited], projectors=[Quotes()])
without = Turnlog(%r, postgres_schema="shop")

@app.consumer("crm", types={"docs.cited"})
def push(logged):
    assert "poison" not in logged.event.quote, "amqp://me:hunter2@crm refused it."

async def cite(*quotes):
    async with app:
        client = app.as_user("t", "u")
        turn = await client.ask("Hi", "s")
        await client.rate(turn.operation_id, "down")
        for quote in quotes:
            await client.record(Cited(quote=quote), operation_id=turn.operation_id)
        await app.query("my quotes", "SELECT 1", stale_ok=True)

if __name__ == "__main__":
    asyncio.run(cite(*os.sys.argv[1:]))
"""
FLAGS = ("--app", "myapp:app")
POISON = f"poison \x1b[2J{'x' * 600}. Run: turnlog verify"


@pytest.fixture
def cite(dsn, tmp_path):
    (tmp_path / "myapp.py").write_text(APP % (dsn, dsn))
    return lambda *quotes: subprocess.run([sys.executable, "myapp.py", *quotes], cwd=tmp_path, check=True, timeout=60)


def test_pasting_what_status_prints_leads_to_the_event_the_wrong_rows_and_the_remedy(here, cite, tmp_path):
    cite("first", POISON, "last")
    (tmp_path / "mended").touch()
    status = here("status", *FLAGS)
    assert status.code == 1
    assert f"ValueError: poison \\x1b[2J{'x' * 600}. Run: turnlog verify\n" in status.out
    assert "AssertionError: amqp://me:***@crm refused it." in status.out
    assert "hunter2" not in status.out + here("status", "--json", *FLAGS).out
    hints = re.findall(r"^  (?:See|Deploy|If).*?: (turnlog .*)", status.out, re.M)
    event, diff, skip, rebuild, same_event, skip_consumer = (paste(hint, cwd=tmp_path) for hint in hints)

    assert event.ok().out == same_event.out
    assert re.search(r"^type +docs\.cited$", event.out, re.M)
    assert json.loads(event.out[event.out.index("{") :]) == {"quote": POISON}
    assert diff.code == 1
    assert "0 missing, 0 extra and 1 changed rows" in diff.out
    assert re.search(r"live +position=\d+, quote='first'\n +right +position=\d+, quote='FIRST'", diff.out)
    assert skip.ok().out.startswith("my quotes now skips docs.cited rec_")
    assert rebuild.ok().out.startswith("Rebuilt my quotes")
    assert skip_consumer.ok().out.startswith("crm now skips")
    assert "failed" not in here("status", *FLAGS).ok().out
    assert here("verify", "my quotes", "--diff", *FLAGS).ok().out == "OK: read models my quotes.\n"
    here("verify", *FLAGS).ok()


def test_events_lists_filters_and_shows_damage(here, cite, dsn):
    from turnlog.adapters.store.opening import open_store

    cite("a\x1b[31m", "b")

    def listed(*options, app="myapp:app"):
        return [json.loads(line) for line in here("events", "--json", "--app", app, *options).ok().out.splitlines()]

    everything = listed()
    assert [line["position"] for line in everything] == sorted({line["position"] for line in everything})
    first, second = cited = listed("--type", "docs.cited")
    assert cited == listed("--type", "docs.cited", "--since", "7d", app="myapp:without")
    assert (first["data"], first["user_id"], first["operation_id"][:3]) == ({"quote": "a\x1b[31m"}, "u", "op_")
    assert listed("--position", first["position"]) == [first]
    assert listed("--after", first["position"], "--type", "docs.cited", "--type", "turn_rated") == [second]
    assert listed("--user-id", "other") == listed("--until", "7d") == []
    text = here("events", *FLAGS).ok().out
    assert ("\x1b" not in text, len(text.splitlines())) == (True, len(everything))
    assert "Your own types have a dot" in here("events", "--type", "cited", *FLAGS).err
    assert f"The log ends at {second['position']}" in here("events", "--position", 10**6, *FLAGS).err

    store = open_store(dsn, schema="shop")
    with store.writing() as sql:
        sql.execute("UPDATE {events} SET state = ? WHERE notification_id = ?", [b"[garbled", first["position"]])
    store.close()
    damaged = here("events", "--type", "docs.cited", *FLAGS)
    assert (damaged.code, len(damaged.out.splitlines())) == (1, 1)
    assert f"Position {first['position']}: Event 2 of rec_" in damaged.err
    assert "[garbled" in damaged.err


def test_events_follows_the_log(cite, tmp_path):
    cite("before")
    command = [sys.executable, "-m", "turnlog", "events", "--follow", "--json", "--type", "docs.cited", *FLAGS]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as following:
        try:
            assert json.loads(following.stdout.readline())["data"] == {"quote": "before"}
            cite("after")
            assert json.loads(following.stdout.readline())["data"] == {"quote": "after"}
        finally:
            following.kill()


def test_migrate_and_its_check(here, cite, tmp_path):
    unready = here("migrate", "--check", *FLAGS)
    assert (unready.code, list(tmp_path.glob("*.db"))) == (1, [])
    made = paste(unready.err[unready.err.rindex("turnlog migrate") :].strip(), cwd=tmp_path).ok().out
    assert {"Made: the view quotes, of version 1", "Made: the cursor of the consumer crm"} < set(made.splitlines())
    assert here("migrate", "--check", *FLAGS).ok().out == "Nothing is missing.\n"
    assert json.loads(here("migrate", "--json", *FLAGS).ok().out) == {"changes": [], "notes": []}


def test_log_seek_and_drop(here, cite):
    cite("a")
    for options, count in [(("--rating", "down"), 1), (("--rating", "up"), 0), (("--text", "docs.cited"), 1)]:
        assert len(json.loads(here("log", "--json", *options, *FLAGS).ok().out)) == count

    def consumers():
        return [(one["name"], one["state"]) for one in json.loads(here("status", "--json", *FLAGS).out)["consumers"]]

    assert here("seek", "crm", "--position", "beginning", *FLAGS).ok().out == "crm goes on from position 1.\n"
    assert consumers() == [("crm", "behind")]
    here("seek", "crm", "--position", "end", *FLAGS).ok()
    assert consumers() == [("crm", "ok")]
    assert here("seek", "crm", "--position", "-1", *FLAGS).code == 2
    assert "still has crm" in here("drop", "crm", *FLAGS).err
    here("drop", "crm", "--app", "myapp:without").ok()
    assert json.loads(here("status", "--json", "--app", "myapp:without").out)["consumers"] == []


def test_an_erasure_without_the_projector_says_what_it_emptied(here, cite, monkeypatch):
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)
    cite("a", "poison")
    assert "Emptied my quotes" in here("erase", "--tenant-id", "t", "--yes", "--app", "myapp:without").ok().err
