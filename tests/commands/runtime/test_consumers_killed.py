"""Workers that are killed at random, in real processes."""

import asyncio
import os
import random
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.support.documents import Cited
from tests.support.turns import eventually

EVENTS, KILLS = 2_000, 12
HOST = """
import asyncio, os
from tests.support.documents import Cited
from turnlog import Turnlog

app = Turnlog(events=[Cited], lease_seconds=1)
file = os.open(os.environ["SEEN"], os.O_WRONLY | os.O_APPEND)

@app.consumer("crm", types={"docs.cited"}, start="beginning")
async def push(logged):
    await asyncio.sleep(0.004)
    os.write(file, f"{os.getpid()} {logged.event.document_id}\\n".encode())
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_consumer_misses_none_of_2000_events_and_sees_them_in_order(dsn, make_app, tmp_path, pytestconfig):
    chance, seen = random.Random(17), tmp_path / "seen.txt"
    seen.touch()
    (tmp_path / "host.py").write_text(HOST)
    environment = {**os.environ, "TURNLOG_DSN": dsn, "SEEN": str(seen), "PYTHONPATH": str(pytestconfig.rootpath)}
    client = (await make_app(events=[Cited], worker=False)).as_user("t", "u")

    def start():
        command = [sys.executable, "-m", "turnlog", "worker", "--app", "host:app"]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL)

    def calls():
        return [tuple(map(int, line.split())) for line in seen.read_text().split("\n")[:-1]]

    async def record(numbers):
        for number in numbers:
            await client.record(Cited(document_id=number))

    def reached(number):
        return eventually(lambda: any(given >= number for _, given in calls()[-1:]), 120)

    workers = {worker.pid: worker for worker in (start() for _ in range(3))}
    recording = asyncio.create_task(record(range(EVENTS)))
    try:
        for number in sorted(chance.sample(range(EVENTS - 300), KILLS)):
            await reached(number)
            await eventually(lambda: calls()[-1][0] in workers, 120)
            victim = workers.pop(calls()[-1][0])  # The one that is delivering.
            victim.kill()
            victim.wait()
            successor = start()
            workers[successor.pid] = successor
        await recording
        await reached(EVENTS - 1)
    finally:
        recording.cancel()
        for worker in workers.values():
            worker.kill()
            worker.wait()

    given = calls()
    assert list(dict.fromkeys(number for _, number in given)) == list(range(EVENTS))
    # It goes back only where another worker takes over, and then on without a gap.
    assert all(
        after == before + 1 or (one != other and after <= before) for (one, before), (other, after) in pairwise(given)
    )
    assert len({pid for pid, _ in given}) > KILLS
    assert len(given) > EVENTS
