import asyncio
import json

import pytest

from tests.support.cli import turnlog
from tests.support.lifecycle import Parrot, converse, files_holding
from turnlog import Turnlog


@pytest.fixture
def turns(tmp_path):
    async def fill():
        async with Turnlog(tmp_path / "turnlog.db", **Parrot().arguments) as app:
            await converse(app.as_user("north", "bob"), "main", "hello")
            return await converse(app.as_user("north", "ada"), "main", "look zanzibar", "later")

    return asyncio.run(fill())


@pytest.mark.slow
def test_a_log_moves_to_postgres_through_a_pipe(turns, tmp_path, postgres_dsn):
    export = turnlog("export", cwd=tmp_path).ok().out
    events = len(export.splitlines()) - 2
    assert (
        turnlog("import", "-", "--dsn", postgres_dsn, input=export, cwd=tmp_path).out == f"Imported {events} events.\n"
    )
    assert turnlog("export", "--dsn", postgres_dsn, cwd=tmp_path).out == export
    (tmp_path / "cut.jsonl").write_text(export[:-40])
    assert f"cut.jsonl, line {events + 1}: " in turnlog("import", "cut.jsonl", cwd=tmp_path).error()


@pytest.mark.slow
def test_replay_and_request_read_an_exported_turn(turns, tmp_path):
    turnlog("export", turns[0], "-o", "bug.jsonl", cwd=tmp_path).ok()
    body = turnlog("request", turns[0], cwd=tmp_path).json()
    (tmp_path / "turnlog.db").rename(tmp_path / "away")
    assert turnlog("request", "bug.jsonl", cwd=tmp_path).json() == body
    replayed = turnlog("replay", "bug.jsonl", cwd=tmp_path).ok().out
    assert "found zanzibar" in replayed and "later" not in replayed


def test_erase_asks_for_yes_and_prints_a_receipt(turns, tmp_path):
    whose = ("--tenant-id", "north", "--user-id", "ada")
    assert "user 'ada' of tenant 'north', for good. Add --yes" in turnlog("erase", *whose, cwd=tmp_path).error(2)
    assert "Say what to erase" in turnlog("erase", "--yes", cwd=tmp_path).error(2)
    assert "--idle-since takes" in turnlog("erase", "--idle-since", "01/02/2024", "--yes", cwd=tmp_path).error(2)
    assert files_holding(tmp_path, "zanzibar")

    receipt = json.loads(turnlog("erase", *whose, "--yes", "--json", cwd=tmp_path).ok().out)
    assert (receipt["user_id"], receipt["turns"], receipt["files_overwritten"]) == ("ada", 2, True)
    assert files_holding(tmp_path, "zanzibar") == []
    shown = turnlog("erase", "--idle-since", "0s", "--yes", "--no-vacuum", cwd=tmp_path).ok().out
    assert shown.startswith("Erased the conversations idle since") and "conversations 1" in " ".join(shown.split())
    assert shown.split()[-3:] == ["files", "overwritten", "no"]
