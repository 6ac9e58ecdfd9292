"""What a command that gets a real signal leaves of users' data in a folder."""

import asyncio
import os
import signal

import pytest

from tests.support.cli import spawn
from tests.support.killing import held_at, killed_at
from tests.support.lifecycle import converse, exported
from tests.support.turns import assert_sound

WRITING = "turnlog.adapters.export.lines:trailer"
ON_SQLITE = pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)


@pytest.fixture
async def folder(ada, tmp_path):
    await converse(ada, "main", "zanzibar " * 10_000)
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def holding_text(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"zanzibar" in path.read_bytes()]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
async def test_a_terminated_export_leaves_no_draft(number, dsn, app, ada, folder):
    async with held_at(WRITING, "export", "--dsn", dsn, "-o", folder / "all.jsonl") as export:
        assert holding_text(folder)
        export.send_signal(number)
        assert await export.ended() == -number
    assert os.listdir(folder) in ([], ["all.jsonl"])
    assert (await ada.ask("More", "main")).status == "completed"
    await assert_sound(app)


async def test_the_next_export_to_that_folder_removes_a_killed_ones_draft(dsn, app, folder):
    (folder / ".notes").write_text("Not ours")
    await killed_at(WRITING, "export", "--dsn", dsn, "-o", folder / "first.jsonl")
    assert holding_text(folder)
    await app.export(to=folder / "second.jsonl")
    assert sorted(os.listdir(folder)) == [".notes", "second.jsonl"]


@ON_SQLITE
async def test_exports_side_by_side_leave_each_others_drafts_alone(dsn, app, folder):
    names = [f"{number}.jsonl" for number in range(12)]
    async with held_at(WRITING, "export", "--dsn", dsn, "-o", folder / "slow.jsonl") as slow:
        for _ in range(5):
            await asyncio.gather(*(app.export(to=folder / name) for name in names))
        assert await slow.ended() == 0
    assert sorted(os.listdir(folder)) == [*sorted(names), "slow.jsonl"]
    assert {path.read_bytes() for path in folder.iterdir()} == {await exported(app)}


@ON_SQLITE
async def test_the_scratch_copy_of_an_export_goes_as_a_draft_does(app, ada, folder, tmp_path):
    await app.export(to=tmp_path / "all.jsonl")
    reading = ("turnlog.adapters.store.sqlite:SqliteBackend.close", "replay", tmp_path / "all.jsonl")
    await killed_at(*reading, env={"TMPDIR": folder})
    [killed] = os.listdir(folder)
    async with held_at(*reading, env={"TMPDIR": folder}) as replay:
        assert holding_text(folder) and killed not in os.listdir(folder)
        replay.terminate()
        assert await replay.ended() == -signal.SIGTERM
    assert os.listdir(folder) == []


@ON_SQLITE
@pytest.mark.slow
async def test_an_export_that_is_stuck_on_a_pipe_still_obeys_sigterm(dsn, folder):
    with spawn("export", "--dsn", dsn, cwd=folder) as export:
        try:
            await asyncio.to_thread(export.stdout.read, 1)
            export.terminate()
            assert await asyncio.to_thread(export.wait, 60) == -signal.SIGTERM
        finally:
            export.kill()
