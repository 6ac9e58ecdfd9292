"""One seeded run."""

import asyncio
import itertools
import random
import threading
from collections import Counter
from dataclasses import dataclass

import httpx

from tools.chaos.checker import check, read_turns
from tools.chaos.clients import User
from tools.chaos.cluster import FAULTS
from turnlog import Turnlog


@dataclass
class Result:
    turns: dict
    seen: list
    faults: Counter
    problems: list

    def count(self, event_type):
        return sum(item.event.type == event_type for events in self.turns.values() for item in events)

    @property
    def statuses(self):
        return Counter(getattr(events[-1].event, "status", "unfinished") for events in self.turns.values())


async def run(cluster, *, turns, seed, users=40, faults=FAULTS):
    """Goes on until `turns` have been sent and each kind of fault has struck."""
    struck, enough = Counter(), threading.Event()
    numbers, seen = itertools.count(1), []
    striking = asyncio.create_task(asyncio.to_thread(_strike, cluster, random.Random(seed), faults, struck, enough))

    async def chat(user):
        while not striking.done() and ((number := next(numbers)) <= turns or len(struck) < len(set(faults))):
            seen.append(await user.chat(f"message {seed}-{number}"))

    try:
        async with httpx.AsyncClient(timeout=30, trust_env=False, limits=httpx.Limits(max_connections=None)) as http:
            await asyncio.gather(*(chat(User(http, cluster, n, random.Random(f"{seed} {n}"))) for n in range(users)))
    finally:
        enough.set()
        await striking
    async with Turnlog(cluster.dsn, worker=False) as app:
        logged = await read_turns(app)
        problems = check(logged, seen, Counter(cluster.charges.read_text().split()))
        problems += [f"verify: {problem}" for problem in (await app.verify()).problems]
    return Result(logged, seen, struck, problems)


def _strike(cluster, chance, faults, struck, enough):
    while True:
        for fault in chance.sample(faults, len(faults)):
            if enough.wait(chance.uniform(1, 2.5)):
                return
            getattr(cluster, fault)(chance)
            struck[fault] += 1
            cluster.revive()
