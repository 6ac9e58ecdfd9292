import asyncio
from types import SimpleNamespace

from turnlog.commands.runtime import command_locks
from turnlog.commands.runtime.command_locks import CommandLocks


class Commands:
    def __init__(self, trouble=None):
        self.locks = CommandLocks(SimpleNamespace(trouble=lambda: trouble))
        self.ran, self.gate = [], asyncio.Event()

    async def start(self, name, key="cv", *, waits=False):
        async def run():
            async with self.locks.of(key):
                self.ran.append(name)
                if waits:
                    await self.gate.wait()

        task = asyncio.create_task(run())
        await asyncio.sleep(0)
        return task


async def test_commands_take_turns_in_order_and_leave_no_lock_behind():
    commands = Commands()
    tasks = [await commands.start(name, waits=name == "a") for name in "abcd"]
    await commands.start("other", "another")
    tasks[1].cancel()
    await asyncio.wait([tasks[1]])
    assert commands.ran == ["a", "other"]
    commands.gate.set()
    await asyncio.wait(tasks)
    assert (commands.ran, commands.locks._locks) == (["a", "other", "c", "d"], {})


async def test_one_that_goes_ahead_in_an_outage_leaves_the_lock_to_its_holder(monkeypatch):
    monkeypatch.setattr(command_locks, "_LOOK_SECONDS", 0)
    commands = Commands("The database is down.")
    holder = await commands.start("a", waits=True)
    await (await commands.start("b"))
    assert commands.ran == ["a", "b"] and commands.locks._locks["cv"].locked()
    commands.gate.set()
    await holder
    assert commands.locks._locks == {}
