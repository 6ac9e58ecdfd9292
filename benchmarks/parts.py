"""The benchmark's parts. Each runs its trials interleaved, round after round, and prints a table."""

import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.bench import POSTGRES, SQLITE, Bench, apart, on_call, ratio, spread, table
from benchmarks.workload import LATE_MS, MOST_OVERRUN_SECONDS
from tools.release import COMMIT, ReleaseMissing, environment, lay_out

NAMES = {
    "turnlog": "turnlog",
    "turnlog:no-window": "turnlog, commit window 0",
    "langgraph": "LangGraph",
    "langgraph:custom": "LangGraph, bare strings",
    "dbos": "DBOS",
    "redis_per_event": "Redis-per-event",
    "save_per_delta": "One `save` for each delta",
}
_STEP = 1.25


def _fits(name: str, store: str) -> bool:
    return name != "redis_per_event" or store == POSTGRES


def burst(bench: Bench) -> None:
    """Turns a second against each peer, 50 at once and one at a time."""
    names = list(NAMES)
    cells = [(store, at_once) for at_once in (5 if bench.quick else 50, 1) for store in bench.stores]
    rates: dict[Any, list[float]] = defaultdict(list)
    for _ in range(bench.rounds):
        for store, at_once in cells:
            for name in (name for name in names if _fits(name, store)):
                seconds = 0.2 if bench.quick else 3 if name.startswith(("turnlog", "langgraph")) else 2
                figures = bench.trial("burst", store, name=name, at_once=at_once, seconds=seconds)
                rates[name, store, at_once].append(figures["turns_per_second"])
    columns = [f"{store}, {at_once} at once" for store, at_once in cells]

    def row(name: str, show: Callable[[list[float], list[float]], str]) -> list[str]:
        pairs = [(rates[("turnlog", *cell)], rates[(name, *cell)]) for cell in cells]
        return [NAMES[name], *(show(ours, theirs) if theirs else "" for ours, theirs in pairs)]

    table("Burst turns/s", columns, [row(name, lambda _, theirs: spread(theirs)) for name in names])
    table("turnlog against", columns, [row(name, ratio) for name in names[2:]])


def paced(bench: Bench) -> None:
    """The most paced turns at once that one process keeps up with, and the bytes that each leaves."""
    starts = {"turnlog": 240, "turnlog:no-window": 140, "redis_per_event": 40}
    cells = [(name, store) for store in bench.stores for name in starts if _fits(name, store)]
    kept: dict[Any, list[dict[str, float]]] = defaultdict(list)
    for _ in range(bench.rounds):
        for name, store in cells:
            earlier = kept[name, store]
            start = max(int(earlier[-1]["at_once"]), 1) if earlier else 5 if bench.quick else starts[name]
            earlier.append(_most_kept_up_with(bench, name, store, start))

    def of(name: str, store: str, figure: str, scale: float = 1) -> list[float]:
        return [found[figure] / scale for found in kept[name, store]]

    rows = [
        [
            f"{NAMES[name]}, {store}",
            *(spread(of(name, store, figure)) for figure in ("at_once", "p50_ms", "p99_ms")),
            ratio(of(name, store, "at_once"), of("redis_per_event", POSTGRES, "at_once"))
            if name.startswith("turnlog") and POSTGRES in bench.stores
            else "",
        ]
        for name, store in cells
    ]
    table("Paced", ["Turns at once", "p50 ms", "p99 ms", "Against Redis-per-event"], rows)


def _most_kept_up_with(bench: Bench, name: str, store: str, at_once: int) -> dict[str, float]:
    """Steps up while it keeps up, or down until it does."""
    best, failed = {"at_once": 0.0, "p50_ms": 0.0, "p99_ms": 0.0}, False
    while at_once:
        figures = bench.trial("paced", store, name=name, at_once=at_once)
        if figures["p99_ms"] < LATE_MS and figures["overrun_seconds"] < MOST_OVERRUN_SECONDS:
            best = {**figures, "at_once": at_once}
        else:
            failed = True
        if bench.quick or (failed and best["at_once"]):
            break
        at_once = int(at_once / _STEP) if failed else int(at_once * _STEP) + 1
    return best


def size(bench: Bench) -> None:
    """The bytes that a paced turn leaves in SQLite, at a load light enough that only the window merges deltas."""
    found = [
        bench.trial("paced", SQLITE, name="turnlog", at_once=5 if bench.quick else 100) for _ in range(bench.rounds)
    ]
    row = ["SQLite, read models and indexes included", spread([item["bytes_per_turn"] / 1000 for item in found])]
    table("A paced turn", ["KB"], [row])


def long(bench: Bench) -> None:
    """Turn 1,000 of a conversation against turn 100."""
    rows = []
    for store in bench.stores:
        found = [bench.trial("long_conversation", store, context_size=8_000) for _ in range(bench.rounds)]
        early, late = ([item[name] for item in found] for name in ("ms_at_100", "ms_at_1000"))
        rows.append([store, spread(early), spread(late), ratio(late, early)])
    table("One conversation", ["Turn 100, ms", "Turn 1,000, ms", "Ratio"], rows)


def subscribers(bench: Bench) -> None:
    """The server's memory for each idle SSE subscriber."""
    count, rows = 200 if bench.quick else 5_000, []
    for store in bench.stores:
        found = [bench.trial("idle_subscribers", store, count=count)["bytes_each"] / 1000 for _ in range(bench.rounds)]
        rows.append([store, spread(found)])
    table(f"{count:,} idle subscribers", ["KB each"], rows)


def noisy(bench: Bench) -> None:
    """The time to have a small message accepted, alone and beside a tenant that sends the largest things allowed."""
    rows, done = [], {store: Counter[str]() for store in bench.stores}
    for store in bench.stores:
        found = [bench.trial("noisy_tenant", store, seconds=1 if bench.quick else 120) for _ in range(bench.rounds)]
        for figure in ("p50", "p99", "longest"):
            alone, beside = ([item.pop(f"{side}_{figure}_ms") for item in found] for side in ("alone", "beside"))
            rows.append([f"{store}, {figure}", spread(alone), spread(beside), ratio(beside, alone)])
        for outcomes in found:
            done[store].update(outcomes)
    table("A quiet tenant's message is accepted", ["Alone, ms", "Beside the noisy one, ms", "Ratio"], rows)
    lines = [[name, *(f"{counts[name]:,}" for counts in done.values())] for name in sorted(set().union(*done.values()))]
    table("The noisy tenant's requests, by status", list(done), lines)


def workers(bench: Bench) -> None:
    """Throughput with one and two worker processes, and what one PostgreSQL can commit."""
    if POSTGRES not in bench.stores:
        return
    seconds = 0.5 if bench.quick else 4
    rates: dict[int, list[float]] = defaultdict(list)
    commits: dict[int, list[dict[str, float]]] = defaultdict(list)
    for _ in range(bench.rounds):
        for count in (1, 2):
            figures = bench.trial("burst", POSTGRES, name=f"workers:{count}", at_once=100, seconds=seconds)
            rates[count].append(figures["turns_per_second"])
        for rows in (1, 200):
            commits[rows].append(bench.trial("database_ceiling", POSTGRES, writers=4, rows=rows, seconds=seconds))
    table("Workers", ["Burst turns/s, 100 at once"], [[str(count), spread(found)] for count, found in rates.items()])
    lines = [
        [
            str(rows),
            *(spread([item[name] for item in found]) for name in ("commits_per_second", "events_per_second")),
            spread([item["events_per_second"] / item["events_per_turn"] for item in found]),
        ]
        for rows, found in commits.items()
    ]
    table("Events in a commit", ["Commits/s", "Events/s", "As paced turns/s"], lines)


def large(bench: Bench) -> None:
    """Rebuild, export and verify at a million events against 100,000, and turns during a rebuild."""
    sizes, jobs = (2_000, 20_000) if bench.quick else (100_000, 1_000_000), ("read", "rebuild", "export", "verify")
    for store in bench.stores:
        seconds: dict[Any, list[float]] = defaultdict(list)
        peaks: dict[Any, list[float]] = defaultdict(list)
        with bench.database(store) as dsn:
            for events in sizes:
                apart("benchmarks.large_log", "fill", dsn, str(events))
                for job in jobs * bench.rounds:
                    figures = apart("benchmarks.large_log", job, dsn)
                    seconds[job, events].append(figures["seconds"])
                    peaks[job, events].append(figures["megabytes"])
            online = apart("benchmarks.large_log", "online", dsn)
        small, big = sizes
        rows = [
            [
                job,
                spread(seconds[job, big]),
                ratio(seconds[job, big], seconds["read", big]),
                spread(peaks[job, big]),
                ratio(peaks[job, big], peaks[job, small]),
            ]
            for job in jobs
        ]
        table(f"{store}, {big:,} events", ["Seconds", "Against read", "Peak MB", f"Against {small:,} events"], rows)
        print("During a rebuild:", ", ".join(f"{name} {value:,.0f}" for name, value in online.items()), "\n")
        if online["wrong"]:
            raise SystemExit("Queries failed or were wrong during the rebuild.")


def release(bench: Bench) -> None:
    """CPU time a turn, in the working tree against the last release."""
    # Turns at once, how many each lane runs in a slice, and the slices of a round.
    loads = {"burst": (5, 1, 2), "paced": (5, 1, 1)} if bench.quick else {"burst": (50, 2, 15), "paced": (100, 1, 1)}
    cells = [(load, store) for load in loads for store in bench.stores]
    costs: dict[Any, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        try:
            package = lay_out(Path(folder))
        except ReleaseMissing as error:
            print(f"{error}, so the last release is not measured.\n")
            return
        sides = [("tree", None), ("release", package.parent)]
        for _ in range(bench.rounds):
            for load, store in cells:
                for side, cost in _release_round(bench, store, load, loads[load], package, sides).items():
                    costs[side, load, store].append(cost)
                    print(f"  release {store} {load}, {side}: {cost:.2f} ms a turn", file=sys.stderr)
            sides.reverse()  # Neither side always goes first.
    rows = []
    for load, store in cells:
        ours, theirs = costs["tree", load, store], costs["release", load, store]
        rows.append([f"{store}, {load}, {loads[load][0]} at once", spread(ours), spread(theirs), ratio(ours, theirs)])
    table("CPU ms a turn", ["Working tree", f"Release {COMMIT[:7]}", "Ratio"], rows)


def _release_round(
    bench: Bench, store: str, load: str, size: tuple[int, int, int], package: Path, sides: list[tuple[str, Path | None]]
) -> dict[str, float]:
    """One round. The sides alternate in short slices, since a shared machine's speed drifts by 20% within seconds."""
    at_once, turns_each, slices = size
    with ExitStack() as stack:
        askers = {}
        for side, source in sides:
            arguments = (load, stack.enter_context(bench.database(store)), str(at_once), str(turns_each), str(package))
            askers[side] = stack.enter_context(
                on_call("benchmarks.cpu_time", *arguments, variables=environment(source))
            )
            if askers[side]()["released"] != bool(source):
                raise SystemExit(f"The trial of the {side} imported the other turnlog.")
        costs = dict.fromkeys(askers, 0.0)
        for _ in range(slices):
            for side, ask in askers.items():
                costs[side] += ask()["cpu_ms"] / slices
    return costs
