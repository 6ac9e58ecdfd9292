"""The CPU time of a turn, in a process of its own.

`python -m benchmarks.cpu_time burst|paced DSN AT_ONCE TURNS_EACH RELEASE [SYSTEM]` prints it for each line of input,
and whether the turnlog that it imported is the package at RELEASE. The last release runs this too, so it and all that
it imports may use only that release's public names.
"""

import asyncio
import itertools
import json
import random
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

import turnlog
from benchmarks.systems import Stores, open_system
from benchmarks.workload import Turn

_WARM_UP = 10**6
_START_SECONDS = 1
"""Paced turns start within this time. They last four seconds, so all overlap for three."""


async def slices(
    dsn: str, *, paced: bool, at_once: int, turns_each: int, name: str = "turnlog"
) -> AsyncGenerator[float, None]:
    """0 once it is warm, then the milliseconds a turn of each slice: of all threads, until projectors have caught up.

    The number of turns is fixed, and not the time, so that a faster release does not meet a longer log.
    """
    numbers = itertools.count()
    async with open_system(name, Stores(dsn)) as system:
        assert system.settle

        async def run(turn: Turn) -> None:
            await system.run(turn)
            turn.check()

        async def lane(number: int) -> None:
            if paced:  # At random, since even steps would make the lanes' deltas fall due together.
                await asyncio.sleep(random.Random(number).uniform(0, _START_SECONDS))
            for _ in range(turns_each):
                await run(Turn(next(numbers), paced=paced))

        await asyncio.gather(*(run(Turn(_WARM_UP + number)) for number in range(3)))
        await system.settle()
        yield 0
        while True:
            began = time.process_time()
            await asyncio.gather(*(lane(number) for number in range(at_once)))
            await system.settle()
            yield (time.process_time() - began) * 1000 / (at_once * turns_each)


async def main(load: str, dsn: str, at_once: str, turns_each: str, release: str, name: str = "turnlog") -> None:
    released = Path(turnlog.__path__[0]).samefile(release)
    async with aclosing(
        slices(dsn, paced=load == "paced", at_once=int(at_once), turns_each=int(turns_each), name=name)
    ) as costs:
        while await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps({"cpu_ms": await anext(costs), "released": released}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
