"""Runs the `turnlog` command up to a chosen function, where it waits for a real signal.

python -m tests.support.killing MODULE:FUNCTION COMMAND...
"""

import asyncio
import inspect
import os
import pkgutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.cli import environment
from turnlog.cli import main

ROOT = Path(__file__).resolve().parents[2]


class Held(subprocess.Popen):
    """A command that stands still at its first call of a function, until its input ends."""

    def __init__(self, function, *arguments, env=None):
        command = [sys.executable, "-m", __name__, function, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        super().__init__(command, cwd=ROOT, env=environment(env), text=True, **pipes)

    async def arrived(self):
        said = []
        while (line := await asyncio.to_thread(self.stderr.readline)) != "held\n":
            assert line, said
            said.append(line)

    async def ended(self):
        """Let it go on, and give its exit status."""
        await asyncio.to_thread(self.communicate, timeout=60)
        return self.returncode


@asynccontextmanager
async def held_at(function, *arguments, env=None):
    """The process is killed at the end of the block, if it still runs."""
    with Held(function, *arguments, env=env) as process:
        try:
            await process.arrived()
            yield process
        finally:
            process.kill()


async def killed_at(function, *arguments, env=None):
    async with held_at(function, *arguments, env=env):
        pass


def _hold(function):
    path, _, name = function.rpartition("." if "." in function.partition(":")[2] else ":")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, name)

    def wait():
        setattr(owner, name, original)
        print("held", file=sys.stderr, flush=True)
        os.read(0, 1)

    def blocking(*arguments, **keywords):
        wait()
        return original(*arguments, **keywords)

    async def awaited(*arguments, **keywords):
        await asyncio.to_thread(wait)
        return await original(*arguments, **keywords)

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else blocking)


if __name__ == "__main__":
    _hold(sys.argv[1])
    main(sys.argv[2:])
