"""How one user's recall slows as other users' memory grows, and as their own does.

    python benchmarks/memory_scale.py [--dsn URL] [--others 100000] [--own 1000] [--embeddings MODEL]

The entries are made up: words drawn by Zipf's law from one vocabulary, so all users share their common words.
"""

import argparse
import asyncio
import itertools
import random
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

from turnlog import Turnlog

WORDS = ["".join(parts) for parts in itertools.product("bdfgklmnprtvz", "aiou", "bdgkmnprt", "aou", "bdkmpx")]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
THREAD = 20
AT_ONCE = 64


def sentence(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=words))


async def add(app: Turnlog, tenant: str, users: list[str], entries: int, *, chained: bool) -> float:
    """Add the entries in threads of 20, and give the entries a second."""
    threads = list(zip(itertools.cycle(users), range(entries // THREAD)))
    began = time.perf_counter()

    async def work() -> None:
        while threads:
            user, number = threads.pop()
            memory, previous = app.as_user(tenant_id=tenant, user_id=user).memory, None
            chance = random.Random(f"{user} {entries} {number}")
            for _ in range(THREAD):
                previous = await memory.remember(sentence(chance, 14), follows=previous if chained else None)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return entries / (time.perf_counter() - began)


async def recall_ms(app: Turnlog, tenant: str) -> float:
    memory, chance = app.as_user(tenant_id=tenant, user_id="ada").memory, random.Random(1)
    times = []
    for _ in range(220):
        query, began = sentence(chance, 5), time.perf_counter()
        if not await memory.recall(query):
            raise SystemExit(f"Nothing was recalled for: {query}")
        times.append(time.perf_counter() - began)
    return 1000 * median(times[20:])


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dsn", help="a scratch database; by default a temporary SQLite file")
    parser.add_argument("--embeddings", help="a model's name or folder")
    parser.add_argument("--others", type=int, default=100_000, help="entries that 100 other users add")
    parser.add_argument("--own", type=int, default=1_000, help="the user's entries at first; then ten times as many")
    options, tenant = parser.parse_args(), f"scale-{uuid.uuid4()}"
    with tempfile.TemporaryDirectory() as folder:
        dsn = options.dsn or str(Path(folder, "memory.db"))
        async with Turnlog(dsn, model="mock", enable_hms=True, embeddings=options.embeddings) as app:
            await add(app, tenant, ["ada"], options.own, chained=True)
            alone = await recall_ms(app, tenant)
            print(f"{options.own} own entries: {alone:.1f} ms a recall (median)")
            rate = await add(app, tenant, [f"user-{n}" for n in range(100)], options.others, chained=False)
            crowded = await recall_ms(app, tenant)
            print(f"and {options.others} of others, at {rate:.0f} a second: {crowded:.1f} ms, {crowded / alone:.2f}x")
            await add(app, tenant, ["ada"], 9 * options.own, chained=True)
            grown = await recall_ms(app, tenant)
            print(f"{10 * options.own} own entries: {grown:.1f} ms, {grown / crowded:.2f}x")


if __name__ == "__main__":
    asyncio.run(main())
