"""A worker process whose model counts: the message `200 gate` gives 200 deltas, and waits for the file after ten."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from turnlog import Turnlog
from turnlog.events import ExtensionEvent
from turnlog.testing import ScriptedModel

BEFORE_THE_GATE = 10


def counted(count):
    return "".join(f"{number} " for number in range(count))


async def script(request):
    count, _, gate = request.messages[-1].text.partition(" ")
    for number in range(int(count)):
        if number == BEFORE_THE_GATE and gate:
            yield ExtensionEvent(name="at_the_gate", payload=None)
            while not Path(gate).exists():
                await asyncio.sleep(0.01)
        yield f"{number} "
        # Another kind of event between deltas keeps them from merging.
        yield ExtensionEvent(name="tick", payload=number)
        await asyncio.sleep(0 if number % 20 else 0.005)


@contextmanager
def counting_worker(dsn, redis_url=""):
    command = [sys.executable, "-m", __name__, dsn, redis_url]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


async def read_through_the_gate(client, count, gate, fault):
    """Run a turn, await `fault()` while it stands at the gate, and check all that the subscriber got."""
    operation_id, stream_id = await client.start_chat_stream(f"{count} {gate}")
    items = []
    async with asyncio.timeout(120):
        async for item in client.subscribe(operation_id):
            items.append(item)
            if getattr(item.event, "name", "") == "at_the_gate":
                await fault()
                gate.touch()
    assert gate.exists()
    assert "".join(item.event.text for item in items if item.event.type == "assistant_delta") == counted(count)
    assert items[-1].event.status == "completed"
    assert items == [item async for item in client.subscribe(operation_id)]
    assert (await client.ask("3", stream_id)).text == counted(3)


async def main(dsn, redis_url):
    async with Turnlog(dsn, redis_url=redis_url or None, model=ScriptedModel(script)):
        print("ready", flush=True)
        await asyncio.sleep(600)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
