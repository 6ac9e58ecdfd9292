"""Several processes on one SQLite file, which has one writer at a time."""

import json
import subprocess
import sys
from contextlib import ExitStack

from tests.support.cli import environment
from tests.support.turns import assert_sound

PROCESS = """
import asyncio, json, sys
from turnlog import Turnlog

async def main(dsn, user):
    app = Turnlog(dsn)
    print("ready", flush=True)
    sys.stdin.readline()
    async with app:
        client, answers, rebuilds = app.as_user("t", user), {}, asyncio.create_task(rebuild(app))

        async def chat(stream_id):
            said = answers[stream_id] = []
            while len(said) < 5 or not rebuilds.done():
                outcome = await client.ask(f"{user} {stream_id} {len(said)}", stream_id=stream_id)
                assert outcome.status == "completed", outcome
                said.append(outcome.text)
                assert [message.text for message in await client.messages(stream_id)][1::2] == said

        await asyncio.gather(rebuilds, chat("a"), chat("b"))
    print(json.dumps(answers))

async def rebuild(app):
    for _ in range(2):
        await app.rebuild()

asyncio.run(main(*sys.argv[1:]))
"""


async def test_four_open_a_new_file_at_once_and_run_turns_during_rebuilds(sqlite_dsn, open_app):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = {}
        for user in ("u1", "u2", "u3", "u4"):
            command = [sys.executable, "-P", "-c", PROCESS, sqlite_dsn, user]
            processes[user] = stack.enter_context(subprocess.Popen(command, env=environment(), **pipes))
            stack.callback(processes[user].kill)
        assert [process.stdout.readline() for process in processes.values()] == ["ready\n"] * 4
        for process in processes.values():
            print(file=process.stdin, flush=True)
        outputs = {user: process.communicate(timeout=150) for user, process in processes.items()}
    assert [errors for _, errors in outputs.values()] == [""] * 4

    app = await open_app(sqlite_dsn, worker=False)
    for user, (output, _) in outputs.items():
        answers = json.loads(output)
        for stream_id, said in answers.items():
            assert said == [f"[mock] Responding to: {user} {stream_id} {number}" for number in range(len(said))]
            assert [message.text for message in await app.as_user("t", user).messages(stream_id)][1::2] == said
        (used,) = await app.usage(user_id=user, by="user")
        assert used.calls == sum(map(len, answers.values()))
    await assert_sound(app)
