import argparse
import asyncio
import sys

from tools import chaos
from tools.chaos.cluster import Cluster
from tools.chaos.run import run
from tools.servers import ProgramMissing

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=chaos.__doc__)
parser.add_argument("--turns", type=int, default=1_000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--no-fencing", action="store_true", help="let stale workers write, to see the checker fail")
options = parser.parse_args()

try:
    with Cluster(fencing=not options.no_fencing) as cluster:
        result = asyncio.run(run(cluster, turns=options.turns, seed=options.seed))
except ProgramMissing as error:
    sys.exit(f"{error}.")
print(f"{len(result.turns):,} turns: {dict(result.statuses)}")
print(f"{sum(len(seen.frames) for seen in result.seen):,} frames, {result.count('attempt_superseded'):,} calls redone")
print(f"{result.faults.total()} faults: {dict(result.faults)}")
print(f"{len(result.problems)} problems", *result.problems[:20], sep="\n  ")
sys.exit(bool(result.problems))
