import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from turnlog import ConfigurationError, StoreError
from turnlog.adapters.store.opening import open_store

CHATTER = """
import asyncio, resource, signal, sys
from turnlog import StoreFullError, Turnlog
from turnlog.testing import ScriptedModel

async def script(request):
    for n in range(20):
        yield f"word{n} " * 20
        await asyncio.sleep(0.002)

async def chat(client):
    while True:
        operation_id, _ = await client.start_chat_stream("Hello")
        async for item in client.subscribe(operation_id):
            print(operation_id, item.version, item.event.model_dump_json(), flush=True)

async def main():
    async with Turnlog(sys.argv[1], model=ScriptedModel(script), commit_window_ms=5, drain_seconds=0) as app:
        if len(sys.argv) > 2:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
        chats = [asyncio.create_task(chat(app.as_user("t", "u"))) for _ in range(4)]
        # A running turn waits for room, so it is a new message that finds out.
        while len(sys.argv) == 2 or (await app.status()).ready and not any(task.done() for task in chats):
            await asyncio.sleep(0.05)
        refused = await asyncio.gather(app.as_user("t", "u").start_chat_stream("x" * 200_000), return_exceptions=True)
        print({f"{type(error).__name__}: {error}" for error in refused}, file=sys.stderr)
    await asyncio.gather(*chats, return_exceptions=True)

asyncio.run(main())
"""


def assert_all_in_log(path, output):
    lines = [line.split(" ", 2) for line in output.splitlines(keepends=True) if line.endswith("\n")]
    assert len(lines) > 10
    with closing(open_store(str(path))) as store:
        for operation_id, version, data in lines:
            [stored] = store.read(operation_id, after=int(version) - 1, until=int(version))
            assert stored.event.model_dump_json() == data.strip()


@pytest.mark.parametrize("seed", range(3))
def test_all_that_a_subscriber_saw_survives_kill_9(dsn, seed):
    moment = random.Random(seed)
    with subprocess.Popen([sys.executable, "-c", CHATTER, dsn], stdout=subprocess.PIPE, text=True) as process:
        output = "".join(process.stdout.readline() for _ in range(moment.randint(20, 150)))
        time.sleep(moment.random() / 50)
        process.kill()
        output += process.stdout.read()
    assert_all_in_log(dsn, output)


def test_a_full_disk_is_one_clear_error_and_loses_nothing_seen(tmp_path):
    command = [sys.executable, "-c", CHATTER, tmp_path / "chat.db", "1500000"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "StoreFullError: Can't write to" in done.stderr
    assert "Traceback" not in done.stderr
    assert_all_in_log(tmp_path / "chat.db", done.stdout)


def test_events_are_synced_to_a_wal(tmp_path):
    with closing(open_store(str(tmp_path / "odd ?#%20 name.db"))) as store, store.writing() as sql:
        assert sql.rows("PRAGMA journal_mode") + sql.rows("PRAGMA synchronous") == [("wal",), (2,)]
    assert [path.name for path in tmp_path.iterdir()] == ["odd ?#%20 name.db"]


@pytest.mark.parametrize("content", [b"x", b"notes\n", b"a long letter " * 500])
def test_another_kind_of_file_is_refused_and_left_alone(tmp_path, content):
    path = tmp_path / "notes.txt"
    path.write_bytes(content)
    with pytest.raises(StoreError, match="is not a turnlog database"):
        open_store(str(path))
    assert path.read_bytes() == content


def test_the_hosts_own_database_can_be_shared_but_is_not_changed_by_a_reader(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as shop:
        shop.executescript("CREATE TABLE events (name); INSERT INTO events VALUES ('sale')")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="is not a turnlog database"):
        open_store(str(path), create=False)
    assert path.read_bytes() == before
    with closing(open_store(str(path))) as store, store.reading() as sql:
        assert sql.rows("SELECT name FROM events") == [("sale",)]


def test_options_in_a_dsn_do_not_become_a_files_name(tmp_path):
    with pytest.raises(ConfigurationError, match="takes no options"):
        open_store(f"sqlite:///{tmp_path}/chat.db?check_same_thread=False")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "dsn", ["mysql://me:hunter2@db/x", "sqlite:///", "", "host=db password=hunter2", "postgresql://me:hunter2@[db/x"]
)
def test_a_bad_dsn_is_refused_without_its_password(dsn):
    with pytest.raises(ConfigurationError) as refusal:
        open_store(dsn)
    assert "DSN" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
