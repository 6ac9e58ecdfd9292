"""How CPU time grows with ten times the work. `python -m benchmarks.growth DSN STEP SIZE` measures one size."""

import asyncio
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import Bench, apart, ratio, spread, table
from benchmarks.growth_steps import STEPS


def growth(bench: Bench) -> None:
    """The CPU time of ten times as many edits, approvals, old photos and so on."""
    store, rows = bench.stores[0], []
    for name, step in STEPS.items():
        small = 5 if bench.quick else step.size
        seconds: dict[int, list[float]] = {small: [], 10 * small: []}
        for _ in range(bench.rounds):
            for size, taken in seconds.items():
                with bench.database(store) as dsn:
                    taken.append(apart(__name__, dsn, name, str(size))["seconds"])
        few, many = seconds.values()
        rows.append([name, f"{small:,}", spread([1000 * it for it in few]), ratio(many, few)])
    table(f"Ten times as many, on {store}", ["From", "CPU ms for those", "Ten times as many cost"], rows)


@contextmanager
def _printing_cpu_time() -> Iterator[None]:
    began = time.process_time()
    yield
    print(json.dumps({"seconds": time.process_time() - began}))


if __name__ == "__main__":
    asyncio.run(STEPS[sys.argv[2]].run(sys.argv[1], int(sys.argv[3]), _printing_cpu_time()))
