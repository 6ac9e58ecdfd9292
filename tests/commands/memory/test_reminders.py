import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.support.memory import op


@pytest.mark.parametrize("by_model", [True, False])
async def test_a_reminder_is_due_at_the_whole_time_that_it_names(ada, chat, by_model):
    if by_model:
        await chat.say(ada, "so", op("set_trigger", id="visa", condition="2 April 2999 at 9:30", task="Renew it"))
    else:
        await ada.memory.remember("Renew the visa on 2 April 2999 at 9:30, in room 4", "prospective")
    [entry] = await ada.memory.list(layer="prospective")
    assert entry.due == datetime(2999, 4, 2, 9, 30, tzinfo=UTC)


def test_dateparser_is_imported_only_for_a_phrase_and_off_the_event_loop():
    program = """
import asyncio, sys, threading, turnlog, turnlog.cli.reading
importers = []
class Watch:
    def find_spec(self, name, *_):
        if name == "dateparser":
            importers.append(threading.current_thread())
sys.meta_path.insert(0, Watch())
async def main():
    async with turnlog.Turnlog(":memory:", enable_hms=True) as app:
        memory = app.as_user("t", "u").memory
        await memory.remember("When I mention the dentist", "prospective")
        await memory.remember("File it on 2999-01-01", "prospective")
        await memory.recall("What happened on 8 May?")
        assert "dateparser" not in sys.modules
        await memory.remember("Call on Friday at 9:30", "prospective")
        assert importers and threading.main_thread() not in importers
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
