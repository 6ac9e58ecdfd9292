"""What waiting turns cost the others, and what a late model call of a long turn costs.

`python -m benchmarks.waiting wait|end DSN COUNT` leaves so many turns waiting or ended, and then times new turns for
each line of input. `python -m benchmarks.waiting long DSN` prints the figures of one long turn.
"""

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

from benchmarks.bench import Bench, apart, on_call, ratio, spread, table
from benchmarks.systems.turnlog import catch_up, lookup, run_turn, script
from benchmarks.workload import Turn
from turnlog import Deferred, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall

_WAIT, _END = "wait", "end"
_AT_ONCE = 50
_SLICES, _TURNS_A_SLICE = 30, 20
_WINDOW = 32_000
_EARLY, _LATE, _AROUND = 60, 600, 50


def waiting(bench: Bench) -> None:
    """A new turn beside 10,000 that wait for a result, against one beside as many that have ended."""
    count, rows = 100 if bench.quick else 10_000, []
    for store in bench.stores:
        found: dict[tuple[str, str], list[float]] = defaultdict(list)
        with ExitStack() as stack:
            askers = {}
            for kind in (_END, _WAIT):
                arguments = (kind, stack.enter_context(bench.database(store)), str(count))
                askers[kind] = stack.enter_context(on_call("benchmarks.waiting", *arguments, variables={}))
            tasks = {kind: ask()["tasks"] for kind, ask in askers.items()}
            for _ in range(bench.rounds):
                slices = [{kind: ask() for kind, ask in askers.items()} for _ in range(2 if bench.quick else _SLICES)]
                for kind, name in itertools.product(askers, ("ms", "cpu_ms")):
                    found[kind, name].append(statistics.mean(one[kind][name] for one in slices))
        costs = (ratio(found[_WAIT, name], found[_END, name]) for name in ("ms", "cpu_ms"))
        rows.append([store, f"{tasks[_WAIT]} / {tasks[_END]}", spread(found[_END, "ms"]), *costs])
    columns = ["Tasks, waiting / ended", "ms beside ended turns", "Time beside waiting ones", "CPU beside waiting ones"]
    table(f"A new turn beside {count:,}", columns, rows)


def long_turn(bench: Bench) -> None:
    """CPU time of model call 600 of one turn against call 60, in a window of 32,000 tokens."""
    rows = []
    for store in bench.stores:
        rounds = []
        for _ in range(bench.rounds):
            with bench.database(store) as dsn:
                rounds.append(apart("benchmarks.waiting", "long", dsn))
        early, late = ([one[name] for one in rounds] for name in ("early_ms", "late_ms"))
        rows.append([store, spread(early), spread(late), ratio(late, early)])
    table("CPU ms a model call", [f"Call {_EARLY}", f"Call {_LATE}", "Ratio"], rows)


@tool
async def export(waits: bool) -> Deferred | str:
    """Start an export."""
    return Deferred(timeout=86_400) if waits else "Exported."


async def _exporting(request: Any) -> AsyncIterator[str | ToolCall]:
    if (asked := request.messages[0].text) not in (_WAIT, _END):
        async for item in script(request):
            yield item
    else:
        yield "Done." if request.messages[-1].role == "tool" else ToolCall("export", {"waits": asked == _WAIT})


async def _beside(kind: str, dsn: str, count: str) -> None:
    numbers = itertools.count()
    async with Turnlog(dsn, model=ScriptedModel(_exporting), tools=[lookup, export]) as app:
        client = app.as_user("t", "u")
        for _ in range(int(count) // _AT_ONCE):
            outcomes = await asyncio.gather(*(client.ask(kind) for _ in range(_AT_ONCE)))
            assert {outcome.status for outcome in outcomes} == {"waiting" if kind == _WAIT else "completed"}
        await run_turn(client, Turn(next(numbers)))
        await catch_up(app)
        await asyncio.sleep(1)
        await asyncio.to_thread(sys.stdin.readline)
        print(json.dumps({"tasks": len(asyncio.all_tasks())}), flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            began, used = time.perf_counter(), time.process_time()
            for _ in range(_TURNS_A_SLICE):
                await run_turn(client, turn := Turn(next(numbers)))
                turn.check()
            seconds = time.perf_counter() - began
            await catch_up(app)
            figures = {"ms": seconds, "cpu_ms": time.process_time() - used}
            print(json.dumps({name: value * 1000 / _TURNS_A_SLICE for name, value in figures.items()}), flush=True)


async def _long(dsn: str) -> None:
    """A figure is the mean of the hundred calls around it, with their summaries."""
    moments: list[float] = []

    async def reading(request: Any) -> AsyncIterator[str | ToolCall]:
        if request.purpose == "summary":
            yield "The assistant looked things up."
            return
        moments.append(time.process_time())
        yield ToolCall("lookup", {"number": len(moments)}) if len(moments) <= _LATE + _AROUND else "Done."

    model = ScriptedModel(reading, context_window=_WINDOW)
    async with Turnlog(dsn, model=model, tools=[lookup], max_model_calls=2 * _LATE) as app:
        assert (await app.as_user("t", "u").ask("Look it all up")).text == "Done."
    early, late = ((moments[call + _AROUND] - moments[call - _AROUND]) * 500 / _AROUND for call in (_EARLY, _LATE))
    print(json.dumps({"early_ms": early, "late_ms": late}))


if __name__ == "__main__":
    asyncio.run(_long(sys.argv[2]) if sys.argv[1] == "long" else _beside(*sys.argv[1:]))
