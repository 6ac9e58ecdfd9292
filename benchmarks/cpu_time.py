"""The CPU time of a turn, in a process of its own.

`python -m benchmarks.cpu_time burst|paced DSN AT_ONCE TURNS_EACH RELEASE` prints it, and whether the turnlog that it
imported is the package at RELEASE. The last release runs this too, so it and all that it imports may use only that
release's public names.
"""

import asyncio
import json
import random
import sys
import time
from pathlib import Path

import turnlog
from benchmarks.systems import Stores, open_system
from benchmarks.workload import Turn

_WARM_UP = 10**6
_START_SECONDS = 1
"""Paced turns start within this time. They last four seconds, so all overlap for three."""


async def measure(dsn: str, *, paced: bool, at_once: int, turns_each: int) -> float:
    """Milliseconds of all threads, until the projectors have caught up. A database server's own time is left out.

    The number of turns is fixed, and not the time, so that a faster release does not meet a longer log.
    """
    async with open_system("turnlog", Stores(dsn)) as system:
        assert system.settle

        async def run(turn: Turn) -> None:
            await system.run(turn)
            turn.check()

        async def lane(number: int) -> None:
            if paced:  # At random, since even steps would make the lanes' deltas fall due together.
                await asyncio.sleep(random.Random(number).uniform(0, _START_SECONDS))
            for lap in range(turns_each):
                await run(Turn(lap * at_once + number, paced=paced))

        await asyncio.gather(*(run(Turn(_WARM_UP + number)) for number in range(3)))
        await system.settle()
        began = time.process_time()
        await asyncio.gather(*(lane(number) for number in range(at_once)))
        await system.settle()
        return (time.process_time() - began) * 1000 / (at_once * turns_each)


if __name__ == "__main__":
    load, dsn, at_once, turns_each, release = sys.argv[1:]
    cpu_ms = asyncio.run(measure(dsn, paced=load == "paced", at_once=int(at_once), turns_each=int(turns_each)))
    print(json.dumps({"cpu_ms": cpu_ms, "released": Path(turnlog.__path__[0]).samefile(release)}))
