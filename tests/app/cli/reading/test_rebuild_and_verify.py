import contextlib
import os
import pty
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.author import eventually, table_names
from tests.support.cli import spawn
from turnlog.adapters.store.opening import open_store
from turnlog.projections.engine import generations, stillness

EXAMPLE = Path(__file__).parents[4] / "examples" / "custom_projector.py"
STUCK_APP = """
import pathlib, time
from turnlog import Projector, Table, Turnlog

class Stuck(Projector):
    name = "stuck"
    tables = {"rows": Table("position BIGINT")}

    def apply(self, sql, events):
        sql.execute("INSERT INTO {rows} VALUES (1)")
        pathlib.Path("stuck").touch()
        time.sleep(120)

app = Turnlog(projectors=[Stuck()])
"""


@pytest.fixture
def turns(author):
    return [author.turn(author.open(f"s{number}"), f"question {number}") for number in range(3)]


async def test_verify_finds_a_wrong_row_and_the_rebuild_that_it_names_mends_it(cli, turns, store):
    assert "OK: 24 events, 3 turns" in (await cli("verify")).ok().out
    (streams,) = [found for found in generations.survey(store) if found.name == "streams"]
    with store.writing() as sql:
        streams.view(sql).execute("UPDATE {entries} SET answer = 'forged' WHERE id = ?", [turns[1]])
    wrong = await cli("verify")
    assert "is wrong" in wrong.error() and turns[1] in wrong.out
    assert (await cli(*wrong.out.split("turnlog ")[-1].split(), "--json")).json()["names"] == ["streams"]
    assert (await cli("verify", "--json")).json()["ok"] is True
    assert "forged" not in (await cli("log", "--json")).ok().out


async def test_own_projectors_are_reached_with_app_and_named_without_it(cli, turns, tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for command in ("rebuild", "verify"):
        assert "tool_outcomes" in (await cli(command, "--app", "custom_projector:app")).ok().out
        assert "(see --app): tool_outcomes" in (await cli(command)).ok().err


async def test_a_rebuild_killed_inside_a_transaction_harms_nothing(cli, turns, dsn, store, tmp_path, monkeypatch):
    (await cli("rebuild")).ok()
    before, tables = (await cli("log", "--json")).json(), table_names(store)
    (tmp_path / "stuck_app.py").write_text(STUCK_APP)
    with spawn("rebuild", "--dsn", dsn, "--app", "stuck_app:app", cwd=tmp_path) as rebuild:
        try:
            await eventually((tmp_path / "stuck").exists)
            assert (await cli("log", "--json")).json() == before
        finally:
            rebuild.kill()
    assert table_names(store) > tables
    assert (await cli("log", "--json")).json() == before
    monkeypatch.setattr(stillness, "STILL_SECONDS", 0.1)
    (await cli("rebuild")).ok()
    assert len(table_names(store)) == len(tables)
    assert (await cli("verify")).ok().err == ""


def test_a_terminal_gets_a_progress_bar(sqlite_dsn, tmp_path):
    open_store(sqlite_dsn).close()
    ours, theirs = pty.openpty()
    with spawn("rebuild", "--dsn", sqlite_dsn, cwd=tmp_path, stderr=theirs, env={"TERM": "xterm"}) as rebuild:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
            while chunk := os.read(ours, 65_536):
                shown += chunk
        os.close(ours)
        assert rebuild.stdout.read().startswith("Rebuilt streams, usage")
    assert b"Rebuilding" in shown and b"time left" in shown
