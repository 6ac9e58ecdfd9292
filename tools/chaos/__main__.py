import argparse
import asyncio
import signal
import sys
import time
from pathlib import Path

from tools import chaos
from tools.chaos.cluster import Cluster
from tools.chaos.run import FAULTS, run
from tools.release import ReleaseMissing
from tools.servers import ProgramMissing

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=chaos.__doc__)
parser.add_argument("--turns", type=int, default=1_000, help="at least so many, and until each fault has struck")
parser.add_argument("--users", type=int, default=40)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT", help=", ".join(FAULTS))
parser.add_argument("--log", type=Path, metavar="FILE", help="keep what the servers and workers print")
parser.add_argument("--release", action="store_true", help="run the last release, to see the checks that it fails")
parser.add_argument("--no-fencing", action="store_true", help="let stale workers write, to see the checker fail")
options = parser.parse_args()
began = time.monotonic()
signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the cluster is taken down.


def show(progress: str) -> None:
    print(f"{time.monotonic() - began:4.0f} s  {progress}", file=sys.stderr)


try:
    with Cluster(fencing=not options.no_fencing, of_release=options.release, log=options.log) as cluster:
        crowd = {"turns": options.turns, "seed": options.seed, "users": options.users}
        result = asyncio.run(run(cluster, **crowd, faults=options.faults, progress=show))
except (ProgramMissing, ReleaseMissing) as error:
    sys.exit(f"{error}.")
print(*result.summary(), sep="\n")
print(f"{len(result.problems)} problems", *result.problems[:20], sep="\n  ")
sys.exit(bool(result.problems))
