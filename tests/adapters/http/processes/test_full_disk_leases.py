"""A limit on the size of files stands for a full disk: reads work, and writes fail."""

import asyncio
import resource

import pytest

from tests.adapters.http.processes.kitchen import APP, plan
from tests.support.turns import assert_sound, collect, of_type, until

pytestmark = pytest.mark.slow


def limit_files(server, size):
    hard = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)[1]
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard))


async def test_a_full_disk_costs_no_turn_though_another_worker_can_write_first(launch, open_app, sqlite_dsn, tmp_path):
    app = await open_app(sqlite_dsn, worker=False)
    client, arguments = app.as_user("t", "u"), ("--dsn", sqlite_dsn, "--app", APP)
    owner = await launch(*arguments, command="worker", lease_seconds=3)
    turn, stream_id = await client.start_chat_stream(plan(("wait_for", {"gate": "go"})))
    await until(app, turn, "tool_call_start")
    other = await launch(*arguments, command="worker", lease_seconds=3)
    for server, size, seconds in ((other, 0, 0), (owner, 0, 4), (other, None, 0.5), (owner, None, 3)):
        limit_files(server, size)
        await asyncio.sleep(seconds)
    (tmp_path / "go").touch()
    assert [event.outcome for event in of_type(await collect(app, turn), "tool_call_end")] == ["ok"]
    assert (await client.ask("And now?", stream_id)).status == "completed"
    await assert_sound(app)
