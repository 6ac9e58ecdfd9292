"""The benchmark's parts for the served path."""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, apart, ratio, spread, table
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
        if kind == "alone" and len(self._found[cell, next(iter(sides))]) % 2:  # No side always goes first.
            sides = dict(reversed(sides.items()))
        with ExitStack() as stack:
            opened = {
                label: (name, stack.enter_context(self._bench.database(store)) if store else "", variables)
                for label, (name, store, variables) in sides.items()
            }
            found = apart("benchmarks.serving.load", kind, json.dumps({"api": api, "sides": opened, **arguments}))
        for label, figures in found.items():
            self._found[cell, label].append(figures)
            print(f"  {cell} {label}: { ({k: round(v, 1) for k, v in figures.items()}) }", file=sys.stderr)

    def of(self, cell: object, label: str, figure: str) -> list[float]:
        return [figures[figure] for figures in self._found[cell, label]]


def served(bench: Bench) -> None:
    """A server's CPU time a turn over HTTP, against the bare SDK route, LangGraph, Pydantic AI and bare sockets."""
    sides: dict[str, Side] = {_SDK: ("sdk", None, {})}
    sides |= {f"{title}, {store}": (name, store, {}) for name, title in _STORING.items() for store in bench.stores}
    sides |= {title: (name, None, {}) for name, title in _STORING_NOTHING.items()}
    ours = {label: store for label, (name, store, _) in sides.items() if name in ("serve", "mounted")}
    with_tls = {label: sides[label] for label in (_SDK, next(iter(ours)))}
    rounds, size = _Rounds(bench), {"at_once": 4, "seconds": 1} if bench.quick else {"at_once": 40, "seconds": 4}
    for _ in range(bench.rounds):
        for api in _APIS:
            rounds.add(api, "paired", api, with_tls if api.endswith("tls") else sides, **size)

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


def served_release(bench: Bench) -> None:
    """The turns that one `turnlog serve` keeps up with, and its first token's delay, against the last release."""
    rounds, loads = _Rounds(bench), (4,) if bench.quick else (8, 40)
    first_tries = {_OURS: 200, _RELEASE: 100}
    with tempfile.TemporaryDirectory() as folder:
        try:
            release = environment(lay_out(Path(folder)).parent)
        except ReleaseMissing as error:
            print(f"{error}, so the last release is not measured.\n")
            return
        for _ in range(bench.rounds):
            for store in bench.stores:
                sides: dict[str, Side] = {_OURS: ("serve", store, {}), _RELEASE: ("serve", store, release)}
                for at_once in loads:
                    rounds.add((store, at_once), "alone", "anthropic", sides, at_once=at_once, seconds=8)
                for label, side in sides.items():
                    start = [0, *rounds.of(store, label, "at_once")][-1] or first_tries[label]
                    size = {"start": 4, "most": 4} if bench.quick else {"start": int(start), "most": 2_000}
                    rounds.add(store, "capacity", "anthropic", {label: side}, seconds=4, **size)

    def row(title: str, cell: object, figure: str) -> list[str]:
        ours, theirs = (rounds.of(cell, label, figure) for label in (_OURS, _RELEASE))
        return [title, spread(ours), spread(theirs), ratio(ours, theirs)]

    columns = [_OURS, _RELEASE, "Ratio"]
    table("Turns at once", columns, [row(store, store, "at_once") for store in bench.stores])
    rows = [
        row(f"{store}, {at_once} at once", (store, at_once), "first_ms") for store in bench.stores for at_once in loads
    ]
    table("First token, ms", columns, rows)
