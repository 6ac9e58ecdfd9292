"""One round, in a process of its own, which is also the provider and the clients.

`python -m benchmarks.serving.load paired|capacity JSON` prints its figures.
"""

import asyncio
import json
import random
import resource
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

import uvloop

from benchmarks.serving.processes import Server, started
from benchmarks.serving.provider import provider
from benchmarks.workload import LATE_MS, MOST_OVERRUN_SECONDS, PACED_TURN_SECONDS, Turn

_COARSE, _FINE = 1.2, 1.1


class Side(NamedTuple):
    name: str
    dsn: str
    variables: Mapping[str, str]


class Stretch:
    """Turns that start at even steps. It is measured from when `at_once` of them run until the last has begun.

    A server that falls behind leaves work undone in that time, so its CPU time is that of all its turns, to their end.
    """

    def __init__(self, server: Server, at_once: int, seconds: float, pause: float = 0) -> None:
        self._server, self._at_once, self._pause = server, at_once, pause
        self._chance = random.Random(0)
        self._step = PACED_TURN_SECONDS / at_once
        self._measured = max(round(seconds / self._step), 1)
        self._tasks: list[asyncio.Task[tuple[Turn, float]]] = []
        self._cpu_seconds = self._cpu_before = 0.0
        self._full_load = 0.0, 0.0

    async def start_turns(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        began, self._cpu_before = time.monotonic(), self._server.cpu_seconds()
        for number in range(self._at_once + self._measured):
            if number == self._at_once:
                self._cpu_seconds = -self._server.cpu_seconds()
            self._tasks.append(asyncio.create_task(self._run()))
            await asyncio.sleep(began + (number + 1) * self._step - time.monotonic())
        self._cpu_seconds += self._server.cpu_seconds()
        self._full_load = began + PACED_TURN_SECONDS, time.monotonic()
        # A backlog would take a core from whatever is measured next.
        while len(running := [task for task in self._tasks if not task.done()]) > self._at_once:
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    async def figures(self) -> dict[str, float]:
        turns, seconds = zip(*await asyncio.gather(*self._tasks), strict=True)
        delays = [delay for turn in turns for delay in turn.delays_between(*self._full_load)]
        percentiles = statistics.quantiles(delays, n=100)
        overrun, cpu_seconds = max(seconds) - PACED_TURN_SECONDS, self._cpu_seconds / self._measured
        if overrun >= MOST_OVERRUN_SECONDS:
            cpu_seconds = (self._server.cpu_seconds() - self._cpu_before) / len(turns)
        return {
            "cpu_ms": cpu_seconds * 1000,
            "p50_ms": percentiles[49] * 1000,
            "p99_ms": percentiles[98] * 1000,
            "first_ms": statistics.median(turn.first_token_seconds for turn in turns[self._at_once :]) * 1000,
            "frames_a_second": statistics.median(turn.frames for turn in turns) / PACED_TURN_SECONDS,
            "turn_ms": statistics.median(seconds) * 1000,
            "overrun_seconds": overrun,
        }

    async def _run(self) -> tuple[Turn, float]:
        # With a fixed pause, each first token would meet the other turns at the same point of their work.
        pause = self._pause * self._chance.uniform(0.5, 1.5)
        turn, began = Turn.fresh(paced=True, pause=pause), time.monotonic()
        await self._server.run(turn)
        return turn, time.monotonic() - began


async def paired(servers: Sequence[Server], **load: Any) -> list[dict[str, float]]:
    """Each server in turn runs beside the first, under the same load. Its `share` is of that one's CPU time.

    A shared machine's speed drifts by a third within seconds, so only two that run at once meet the same machine.
    """
    baseline, *others = servers
    pairs = [(Stretch(server, **load), Stretch(baseline, **load)) for server in others]
    for own, beside in pairs:
        await asyncio.gather(own.start_turns(), beside.start_turns(after=PACED_TURN_SECONDS / load["at_once"] / 2))
    found = [(await own.figures(), await beside.figures()) for own, beside in pairs]
    usual = {name: statistics.median(beside[name] for _, beside in found) for name in found[0][1]}
    usual["overrun_seconds"] = max(beside["overrun_seconds"] for _, beside in found)
    return [{**usual, "share": 1}, *({**own, "share": own["cpu_ms"] / beside["cpu_ms"]} for own, beside in found)]


async def capacity(servers: Sequence[Server], start: int, most: int, seconds: float) -> list[dict[str, float]]:
    return [await _most_kept_up_with(server, start, most, seconds) for server in servers]


async def _most_kept_up_with(server: Server, at_once: int, most: int, seconds: float) -> dict[str, float]:
    """Steps up or down until it has met both outcomes, and then halves the gap between them."""
    best, too_many = {"at_once": 0.0, "p50_ms": 0.0, "p99_ms": 0.0, "cpu_ms": 0.0}, 0
    while 0 < at_once <= most:
        stretch = Stretch(server, at_once, seconds)
        await stretch.start_turns()
        figures = await stretch.figures()
        print(f"  {server.name}, {at_once} at once: p99 {figures['p99_ms']:.0f} ms", file=sys.stderr)
        if figures["p99_ms"] < LATE_MS and figures["overrun_seconds"] < MOST_OVERRUN_SECONDS:
            best = {**figures, "at_once": at_once}
        else:
            too_many = at_once
        if not (too_many and best["at_once"]):
            at_once = int(at_once / _COARSE) if too_many else int(at_once * _COARSE) + 1
        elif too_many <= best["at_once"] * _FINE + 1:
            break
        else:
            at_once = round((too_many * best["at_once"]) ** 0.5)
    return best


async def measure(kind: str, api: str, sides: Mapping[str, Sequence[Any]], **arguments: Any) -> dict[str, Any]:
    """The figures of each side, by its label. An `api` that ends in `+tls` is reached through TLS."""
    api, _, tls = api.partition("+")
    async with provider(tls=bool(tls)) as variables, AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(started(name, api, dsn, {**variables, **own}))
            for name, dsn, own in map(Side._make, sides.values())
        ]
        found = await (paired(servers, **arguments) if kind == "paired" else capacity(servers, **arguments))
    return dict(zip(sides, found, strict=True))


if __name__ == "__main__":
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536) if hard > 0 else 10_240, hard))
    print(json.dumps(uvloop.run(measure(sys.argv[1], **json.loads(sys.argv[2])))))
