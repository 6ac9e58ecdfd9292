"""Fresh stores for each trial, and the way that figures are reported."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

from tools.servers import Postgres, ProgramMissing, Redis

SQLITE, POSTGRES = "SQLite", "PostgreSQL"
_OUTSIDE_SETTINGS = ("TURNLOG_", "ANTHROPIC_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "DBOS_", "OTEL_")


class Bench:
    def __init__(self, stack: ExitStack, *, rounds: int, quick: bool) -> None:
        self.rounds, self.quick = rounds, quick
        self.stores = [SQLITE]
        self.redis_url = ""
        try:
            self._postgres = stack.enter_context(Postgres(fsync=True))
            # Synced at each write, so that what a subscriber saw is as safe as in turnlog.
            self.redis_url = stack.enter_context(Redis("--appendonly", "yes", "--appendfsync", "always")).url
            self.stores.append(POSTGRES)
        except ProgramMissing as error:
            print(f"{error}, so only SQLite is measured.\n")

    @contextmanager
    def database(self, store: str) -> Iterator[str]:
        if store == SQLITE:
            with tempfile.TemporaryDirectory() as folder:
                yield f"{folder}/bench.db"
        else:
            dsn = self._postgres.new_database()
            yield dsn
            self._postgres.drop_database(dsn)

    def trial(self, kind: str, store: str, **arguments: Any) -> dict[str, float]:
        with self.database(store) as dsn:
            figures = apart("benchmarks.trials", kind, json.dumps({"stores": [dsn, self.redis_url], **arguments}))
        print(f"  {kind} {store} {arguments}: { ({k: round(v, 1) for k, v in figures.items()}) }", file=sys.stderr)
        return figures


def child_process(module: str, arguments: Sequence[str], variables: Mapping[str, str]) -> dict[str, Any]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OUTSIDE_SETTINGS)}
    command = [sys.executable, "-m", module, *arguments]
    return {"args": command, "cwd": Path(__file__).parents[1], "env": {**inherited, **variables}, "text": True}


@contextmanager
def on_call(module: str, *arguments: str, variables: Mapping[str, str]) -> Iterator[Callable[[], dict[str, float]]]:
    """Keep a module running in a new process, which answers each line of its input with a line of figures."""
    with subprocess.Popen(**child_process(module, arguments, variables), stdin=PIPE, stdout=PIPE) as process:

        def ask() -> dict[str, float]:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise SystemExit(f"{module} {arguments[0]} failed.")
            figures: dict[str, float] = json.loads(line)
            return figures

        yield ask
        process.communicate(timeout=60)


def cpu_round(
    bench: Bench, store: str, load: str, size: tuple[int, int, int], systems: tuple[str, ...]
) -> dict[str, float]:
    """Each system's CPU ms a turn. They alternate in short slices, since a shared machine's speed drifts."""
    at_once, turns_each, slices = size
    with ExitStack() as stack:
        askers = {}
        for system in systems:
            arguments = (load, stack.enter_context(bench.database(store)), str(at_once), str(turns_each), ".", system)
            askers[system] = stack.enter_context(on_call("benchmarks.cpu_time", *arguments, variables={}))
            askers[system]()
        costs = dict.fromkeys(askers, 0.0)
        for _ in range(slices):
            for system, ask in askers.items():
                costs[system] += ask()["cpu_ms"] / slices
    return costs


def apart(module: str, *arguments: str) -> dict[str, Any]:
    """Run a module in a new process, which prints its figures as its last line."""
    done = subprocess.run(**child_process(module, arguments, {}), capture_output=True, timeout=3_600)
    if done.returncode:
        raise SystemExit(f"{module} {arguments[0]} failed:\n{done.stderr[-4_000:]}")
    figures: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return figures


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, with the range."""
    median = statistics.median(values)
    digits = 0 if median >= 100 else 1 if median >= 3 else 2
    return f"{median:,.{digits}f}{unit} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Round by round, so that both sides met the same machine."""
    return spread([a / b for a, b in zip(ours, theirs, strict=True)], "×") if all(theirs) else "-"


def table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[title, *columns], ["---"] * (len(columns) + 1), *rows]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
