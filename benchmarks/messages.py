"""What importing old chats, following a conversation and guarding a turn cost."""

import sys
import tempfile
from collections import defaultdict
from typing import Any

from benchmarks.bench import Bench, apart, cpu_round, ratio, spread, table

_GUARDED = ("turnlog:sentences", "turnlog:async-guards", "turnlog:sync-guards")
_FEWEST_ROUNDS = 5


def imports(bench: Bench) -> None:
    """Importing 100,000 messages against importing an export of the same events, while another tenant chats."""
    count, rows = 10 if bench.quick else 1_000, []
    for store in bench.stores:
        found: dict[Any, list[float]] = defaultdict(list)
        for _ in range(bench.rounds):
            with tempfile.TemporaryDirectory() as folder:
                for kind, size in (("messages", 3 * count), ("messages", count), ("export", count)):
                    with bench.database(store) as dsn:
                        figures = apart("benchmarks.importing", kind, dsn, f"{folder}/export.jsonl", str(size))
                    print(f"  imports {store} {kind} {size}: {figures}", file=sys.stderr)
                    for name, value in figures.items():
                        found[kind, size, name].append(value)
        ours, theirs = (found[kind, count, "seconds"] for kind in ("messages", "export"))
        grown = [spread(found["messages", size, "grown_mb"]) for size in (count, 3 * count)]
        slowest = [spread(found[kind, count, "slowest_turn_ms"]) for kind in ("messages", "export")]
        rows.append([store, spread(ours), ratio(ours, theirs), *grown, *slowest])
    columns = ["Seconds", "Against the export", "MB grown", "MB for three times as many", "Slowest turn ms"]
    table(f"{count:,} conversations", [*columns, "Beside the export"], rows)


def followers(bench: Bench) -> None:
    """The server's memory for each idle SSE follower, against an idle subscriber of the same turn."""
    count, rows = 100 if bench.quick else 5_000, []
    for store in bench.stores:
        found: dict[bool, list[float]] = {False: [], True: []}
        for _ in range(bench.rounds):
            for follow, sizes in found.items():
                sizes.append(bench.trial("idle_subscribers", store, count=count, follow=follow)["bytes_each"] / 1000)
        rows.append([store, spread(found[False]), spread(found[True]), ratio(found[True], found[False])])
    table(f"KB each, at {count:,}", ["Subscriber", "Follower", "Ratio"], rows)


def guards(bench: Bench) -> None:
    """CPU time of a paced turn with three guards that change nothing, against none."""
    at_once, rows = 5 if bench.quick else 100, []
    for store in bench.stores:
        costs: dict[str, list[float]] = defaultdict(list)
        for number in range(1 if bench.quick else max(bench.rounds, _FEWEST_ROUNDS)):
            systems = _GUARDED[:: -1 if number % 2 else 1]  # None always goes first.
            for system, cost in cpu_round(bench, store, "paced", (at_once, 1, 1), systems).items():
                costs[system].append(cost)
                print(f"  guards {store}, {system}: {cost:.2f} ms a turn", file=sys.stderr)
        without, *guarded = (costs[system] for system in _GUARDED)
        rows.append([store, spread(without), *(ratio(found, without) for found in guarded)])
    table(f"CPU ms a paced turn, {at_once} at once", ["No guard", "Three async guards", "Three sync guards"], rows)
