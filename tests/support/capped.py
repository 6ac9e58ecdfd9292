"""Runs a scenario in a child process that is capped in memory and CPU time, so a missing limit harms nothing else."""

import asyncio
import inspect
import math
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def capped(scenario, *arguments, megabytes=400, cpu_seconds=30):
    """Return `scenario(*arguments)`, and fail if it raises or passes a cap.

    The scenario is a function or coroutine function at a module's top level. Its arguments and result are pickled, so
    let it build large inputs itself, and return what the test asserts on. The caps count from when its module has been
    imported. Each thread's stack takes 8 of the megabytes. Past them an allocation raises `MemoryError`, which the
    product may turn into a failed turn, so assert on the error's code.

    In an async test, use `await asyncio.to_thread(capped, ...)`.
    """
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(pickle.dumps((scenario, arguments, megabytes, cpu_seconds)))
        command = [sys.executable, "-m", __name__, exchange]
        # Or glibc keeps freed blocks in each thread's arena, and the peak depends on which threads did the work.
        variables = {**os.environ, "MALLOC_MMAP_THRESHOLD_": str(2**20)}
        done = subprocess.run(command, cwd=Path(__file__).parents[2], env=variables, capture_output=True, timeout=170)
        assert done.returncode != -signal.SIGXCPU, f"{scenario.__name__} took over {cpu_seconds} s of CPU time."
        assert done.returncode == 0, f"{scenario.__name__} failed:\n{done.stderr.decode(errors='replace')[-5_000:]}"
        return pickle.loads(exchange.read_bytes())


def _lower(limit, value):
    resource.setrlimit(limit, (value, resource.getrlimit(limit)[1]))


def _run(exchange):
    scenario, arguments, megabytes, cpu_seconds = pickle.loads(exchange.read_bytes())
    # Unlike RLIMIT_AS, this leaves out the address space that malloc reserves for each thread and never uses.
    in_use = int(re.search(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 2**10
    _lower(resource.RLIMIT_DATA, in_use + megabytes * 2**20)
    _lower(resource.RLIMIT_CPU, math.ceil(time.process_time() + cpu_seconds))
    _lower(resource.RLIMIT_CORE, 0)
    result = scenario(*arguments)
    exchange.write_bytes(pickle.dumps(asyncio.run(result) if inspect.iscoroutine(result) else result))


if __name__ == "__main__":
    _run(Path(sys.argv[1]))
