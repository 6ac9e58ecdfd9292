"""How soon a consumer gets an event, and what consumers that do nothing cost."""

import sys
from collections import defaultdict
from typing import Any

from benchmarks.bench import Bench, cpu_round, ratio, spread, table

_SYSTEMS = ("turnlog", "turnlog:consumers", "turnlog:consumers-of-all")
_FEWEST_ROUNDS = 5


def consumers(bench: Bench) -> None:
    """CPU time a turn with three idle consumers against none, and the time from a commit to its consumer."""
    # Turns at once, how many each lane runs in a slice, and the slices of a round.
    loads = {"burst": (5, 1, 2), "paced": (5, 1, 1)} if bench.quick else {"burst": (50, 2, 8), "paced": (100, 1, 1)}
    cells = [(load, store) for load in loads for store in bench.stores]
    costs: dict[Any, list[float]] = defaultdict(list)
    for number in range(1 if bench.quick else max(bench.rounds, _FEWEST_ROUNDS)):
        for load, store in cells:
            systems = _SYSTEMS[:: -1 if number % 2 else 1]  # None always goes first.
            for system, cost in cpu_round(bench, store, load, loads[load], systems).items():
                costs[system, load, store].append(cost)
                print(f"  consumers {store} {load}, {system}: {cost:.2f} ms a turn", file=sys.stderr)
    rows = []
    for load, store in cells:
        without, *with_three = (costs[system, load, store] for system in _SYSTEMS)
        name = f"{store}, {load}, {loads[load][0]} at once"
        rows.append([name, spread(without), *(ratio(found, without) for found in with_three)])
    table("CPU ms a turn", ["No consumer", "Three of `message_end`", "Three of every event"], rows)

    rows = []
    for store in bench.stores:
        found = [bench.trial("consumer_delay", store, at_once=2 if bench.quick else 50) for _ in range(bench.rounds)]
        rows.append([store, *(spread([item[name] for item in found]) for name in ("p50_ms", "p99_ms", "longest_ms"))])
    table("From an event to its consumer", ["p50 ms", "p99 ms", "Longest ms"], rows)
