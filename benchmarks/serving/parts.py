"""The benchmark's parts for the served path."""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, apart, ratio, spread, table
from benchmarks.workload import MOST_OVERRUN_SECONDS
from tools.release import COMMIT, ReleaseMissing, environment, lay_out

_APIS = {"anthropic": "Anthropic", "chat": "Chat Completions", "responses": "Responses", "anthropic+tls": "With TLS"}
_STORING = {"serve": "`turnlog serve`", "mounted": "Mounted router", "langgraph": "LangGraph"}
_STORING_NOTHING = {"sdk_events": "The SDK route by hand", "pydantic_ai": "Pydantic AI", "sockets": "Bare sockets"}
_SDK = "The bare SDK route"
_OURS, _RELEASE = "This code", f"Release {COMMIT[:7]}"

Side = tuple[str, str | None, Mapping[str, str]]
"""A server's name, its store, and its own environment variables."""


class _Rounds:
    """Each side's figures, round by round."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._found: dict[Any, list[dict[str, float]]] = defaultdict(list)

    def add(self, cell: object, kind: str, api: str, sides: Mapping[str, Side], **arguments: Any) -> None:
        with ExitStack() as stack:
            opened = {
                label: (name, stack.enter_context(self._bench.database(store)) if store else "", variables)
                for label, (name, store, variables) in sides.items()
            }
            found = apart("benchmarks.serving.load", kind, json.dumps({"api": api, "sides": opened, **arguments}))
        for label, figures in found.items():
            self._found[cell, label].append(figures)
            print(f"  {cell} {label}: { ({k: round(v, 2) for k, v in figures.items()}) }", file=sys.stderr)

    def of(self, cell: object, label: str, figure: str) -> list[float]:
        return [figures[figure] for figures in self._found[cell, label]]


def served(bench: Bench) -> None:
    """A server's CPU time a turn over HTTP, against the bare SDK route, LangGraph, Pydantic AI and bare sockets."""
    sides: dict[str, Side] = {_SDK: ("sdk", None, {})}
    sides |= {f"{title}, {store}": (name, store, {}) for name, title in _STORING.items() for store in bench.stores}
    sides |= {title: (name, None, {}) for name, title in _STORING_NOTHING.items()}
    ours = {label: store for label, (name, store, _) in sides.items() if name in ("serve", "mounted")}
    with_tls = {label: sides[label] for label in (_SDK, next(iter(ours)))}
    rounds, size = _Rounds(bench), {"at_once": 4, "seconds": 1} if bench.quick else {"at_once": 40, "seconds": 12}
    for _ in range(bench.rounds):
        for api in _APIS:
            rounds.add(api, "paired", api, with_tls if api.endswith("tls") else sides, **size)
            # Its whole CPU time can't be shared out among the servers that it ran beside.
            if rounds.of(api, _SDK, "overrun_seconds")[-1] >= MOST_OVERRUN_SECONDS:
                raise SystemExit("The bare SDK route fell behind, so this machine is too busy to compare with it.")

    def row(label: str, figure: str) -> list[str]:
        return [label, *(spread(found) if (found := rounds.of(api, label, figure)) else "" for api in _APIS)]

    def against(label: str, other: str) -> list[str]:
        return [ratio(rounds.of(api, label, "share"), rounds.of(api, other, "share")) for api in [*_APIS][:-1]]

    columns = list(_APIS.values())
    table("CPU ms a turn", columns, [row(label, "cpu_ms") for label in sides])
    table("CPU against the bare SDK route", columns, [row(label, "share") for label in sides if label != _SDK])
    rows = [[label, *against(f"LangGraph, {store}", label)] for label, store in ours.items()]
    table("LangGraph's CPU against", columns[:-1], rows)
    rows = [[label, *against(label, _STORING_NOTHING["sdk_events"])] for label in ours]
    table("CPU against the route by hand", columns[:-1], rows)
    figures = {"frames_a_second": "Frames a second", "p50_ms": "p50 ms", "p99_ms": "p99 ms", "turn_ms": "A turn's ms"}
    rows = [[label, *(spread(rounds.of("anthropic", label, name)) for name in figures)] for label in (_SDK, *ours)]
    table("As the client sees it", list(figures.values()), rows)


def capacity(bench: Bench) -> None:
    """The paced turns at once that one `turnlog serve` keeps up with, against the last release."""
    rounds, first_tries = _Rounds(bench), {_OURS: 200, _RELEASE: 100}
    for store, sides in _beside_the_release(bench):
        for label, side in sides.items():
            start = int([0, *rounds.of(store, label, "at_once")][-1]) or first_tries[label]
            size = {"start": 4, "most": 4} if bench.quick else {"start": start, "most": 2_000}
            rounds.add(store, "capacity", "anthropic", {label: side}, seconds=4, **size)
    _compare("Turns at once", rounds, "at_once", {store: store for store in bench.stores})


def first_token(bench: Bench) -> None:
    """From the provider's first token to the client of `turnlog serve`, against the last release."""
    rounds, loads = _Rounds(bench), (4,) if bench.quick else (8, 40)
    for store, sides in _beside_the_release(bench):
        for at_once in loads:
            load = {"at_once": at_once, "seconds": 1 if bench.quick else 8, "pause": 0.3}
            rounds.add((store, at_once), "paired", "anthropic", sides, **load)
    cells = {f"{store}, {at_once} at once": (store, at_once) for store in bench.stores for at_once in loads}
    _compare("First token, ms", rounds, "first_ms", cells)


def _beside_the_release(bench: Bench) -> Iterator[tuple[str, dict[str, Side]]]:
    """A store and the two servers on it, round after round."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            release = environment(lay_out(Path(folder)).parent)
        except ReleaseMissing as error:
            print(f"{error}, so the last release is not measured.\n")
            return
        for store in bench.stores * bench.rounds:
            yield store, {_OURS: ("serve", store, {}), _RELEASE: ("serve", store, release)}


def _compare(title: str, rounds: _Rounds, figure: str, cells: Mapping[str, object]) -> None:
    found = {name: [rounds.of(cell, label, figure) for label in (_OURS, _RELEASE)] for name, cell in cells.items()}
    if rows := [[name, *map(spread, pair), ratio(*pair)] for name, pair in found.items() if all(pair)]:
        table(title, [_OURS, _RELEASE, "Ratio"], rows)
