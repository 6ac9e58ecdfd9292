"""The backups that the deployment page gives."""

import asyncio
import sqlite3
import subprocess
from contextlib import closing

from tests.support.needs import needs_program
from tests.support.turns import assert_sound, scripted, stall, until


async def test_a_backup_taken_in_mid_turn_restores_and_the_turn_goes_on(dsn, open_app, tmp_path, request):
    app = await open_app(dsn, model=scripted(["First."], ["Half", stall]), lease_seconds=1)
    client = app.as_user("t", "u")
    await client.ask("one", "main")
    await client.messages("main")
    operation_id, _ = await client.start_chat_stream("two", "main")
    await until(client, operation_id, "assistant_delta")
    if dsn.startswith("sqlite"):
        restored = tmp_path / "backup.db"
        with closing(sqlite3.connect(dsn.removeprefix("sqlite:///"))) as connection:
            connection.execute(f"VACUUM INTO '{restored}'")
    else:
        restored, dump = request.getfixturevalue("postgres").new_database(), tmp_path / "chat.dump"
        for command in (
            [needs_program("pg_dump"), "--format=custom", f"--file={dump}", dsn],
            [needs_program("pg_restore"), f"--dbname={restored}", dump],
        ):
            await asyncio.to_thread(subprocess.run, command, check=True)

    after = await open_app(restored, model=scripted(["Second."]))
    assert (await after.as_user("t", "u").wait(operation_id)).text == "Second."
    texts = [message.text for message in await after.as_user("t", "u").messages("main")]
    assert texts == ["one", "First.", "two", "Second."]
    await assert_sound(after)
