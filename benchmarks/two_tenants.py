"""A quiet tenant of `turnlog serve`, alone, beside the noisy one, and alone again."""

import asyncio
import itertools
import json
import os
import random
import statistics
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from subprocess import PIPE

import psutil

from benchmarks.service import Service, serving
from turnlog.adapters.http.fair_share import TRAFFIC_SECONDS

_MESSAGES_A_SECOND = 25
_QUIET_USERS = 10
_IDLE_CPU_SHARE = 0.1


async def measure(dsn: str, seconds: float) -> dict[str, float]:
    """The quiet tenant's percentiles, and how often each kind of the noisy tenant's requests got each status."""
    times: dict[str, list[float]] = {"alone": [], "beside": []}
    async with serving(dsn, app="mock") as service, _noise(service) as noise:
        users = [replace(service, tenant="quiet", user=f"user{number}") for number in range(_QUIET_USERS)]
        await _spell(users, 1)
        await _until_idle(service)
        times["alone"] += await _spell(users, seconds / 4)
        # One long spell, since the noisy tenant's budget takes half a minute to pay for one attachment.
        noise.toggle()
        times["beside"] += await _spell(users, seconds)
        noise.toggle()
        outcomes = await noise.outcomes()
        await _until_idle(service)
        times["alone"] += await _spell(users, seconds / 4)
    figures: dict[str, float] = {**outcomes}
    for side, found in times.items():
        percentiles = statistics.quantiles(found, n=100, method="inclusive")
        figures |= {f"{side}_p50_ms": percentiles[49] * 1000, f"{side}_p99_ms": percentiles[98] * 1000}
        figures[f"{side}_longest_ms"] = max(found) * 1000
    return figures


async def _spell(users: Sequence[Service], seconds: float) -> list[float]:
    """Messages leave on time whether or not earlier ones were answered, so a stall counts for all that meet it."""

    async def send(user: Service) -> float:
        began = time.perf_counter()
        await user.start("What is a kinase?")
        return time.perf_counter() - began

    began, sent = time.perf_counter(), []
    for number, user in zip(range(int(seconds * _MESSAGES_A_SECOND)), itertools.cycle(users)):
        # At a random moment of its slot, so that it keeps in step with none of the server's timers.
        await asyncio.sleep(began + (number + random.random()) / _MESSAGES_A_SECOND - time.perf_counter())
        sent.append(asyncio.create_task(send(user)))
    return await asyncio.gather(*sent)


async def _until_idle(service: Service) -> None:
    """What the noise left undone must not slow the quiet tenant's spell alone."""
    server = psutil.Process(service.pid)
    await asyncio.sleep(TRAFFIC_SECONDS + 0.5)  # Then the requests that still wait for their budget run.
    async with asyncio.timeout(300):
        while await asyncio.to_thread(server.cpu_percent, 0.6) > 100 * _IDLE_CPU_SHARE:
            pass


class _Noise:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    def toggle(self) -> None:
        self._input.write(b"\n")

    async def outcomes(self) -> dict[str, int]:
        """Waits until it is still."""
        counts: dict[str, int] = json.loads(await self._output.readline())
        return counts


@asynccontextmanager
async def _noise(service: Service) -> AsyncIterator[_Noise]:
    command = (sys.executable, "-m", "tools.noisy_tenant", str(service.port))
    variables = os.environ | {"TURNLOG_AUTH_SECRET": service.secret}
    process = await asyncio.create_subprocess_exec(*command, env=variables, stdin=PIPE, stdout=PIPE)
    os.setpriority(os.PRIO_PROCESS, process.pid, 19)  # A real client would not use the server's cores.
    try:
        noise = _Noise(process)
        await noise.outcomes()
        yield noise
    finally:
        process.kill()
        await process.wait()
