"""What many offline reruns cost against one, each as the real command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from typing import Any

from benchmarks.bench import Bench, apart, child_process, ratio, spread, table

_APP = "benchmarks.rerun_shop:app"
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def command(dsn: str, *arguments: str) -> tuple[dict[str, float], list[str]]:
    """The figures of one `turnlog rerun`, start-up included, and the ids of its turns. All must be ok."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        child = child_process("turnlog", ("rerun", *arguments, "--app", _APP, "--dsn", dsn, "--json"), {})
        process = subprocess.Popen(**child, stdout=out, stderr=err)
        _, status, used = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise SystemExit(f"turnlog rerun {' '.join(arguments)} failed:\n{err.read()[-4_000:]}")
        figures = {"seconds": seconds, "peak_mb": used.ru_maxrss * _MAXRSS_BYTES / 2**20}
        return figures, [json.loads(line)["operation_id"] for line in out]


def reruns(bench: Bench) -> None:
    """200 offline reruns against one, start-up included, and their peak memory against that of 1,000."""
    few, many = (4, 20) if bench.quick else (200, 1_000)
    rows = []
    for store, each, counts in [
        *((store, 10, (few, many)) for store in bench.stores),
        *((store, few, (few,)) for store in bench.stores),
    ]:
        found: dict[Any, list[float]] = defaultdict(list)
        with bench.database(store) as dsn:
            apart("benchmarks.rerun_shop", dsn, str(counts[-1]), str(each))
            for _ in range(bench.rounds):
                ids: list[str] = []
                for count in (*counts, 1):
                    # The one turn is from the middle of the last batch.
                    figures, ids = command(dsn, "--last", str(count)) if count > 1 else command(dsn, ids[len(ids) // 2])
                    if len(set(ids)) != count:
                        raise SystemExit(f"{len(ids)} turns were rerun, and not {count}.")
                    print(f"  reruns {store}, {each} a conversation, {count}: {figures}", file=sys.stderr)
                    for name, value in figures.items():
                        found[count, name].append(value)
        one, batch = found[1, "seconds"], found[few, "seconds"]
        peaks = [spread(found[count, "peak_mb"]) if found[count, "peak_mb"] else "" for count in (1, few, many)]
        rows.append([f"{store}, {each} turns a conversation", spread(one), spread(batch), ratio(batch, one), *peaks])
    columns = ["Seconds for one", f"For {few}", "Ratio", "Peak MB for one", f"For {few}", f"For {many:,}"]
    table("Offline reruns", columns, rows)
