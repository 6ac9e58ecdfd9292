import argparse
import os
import platform
from contextlib import ExitStack
from importlib.metadata import version

from benchmarks import parts
from benchmarks.bench import Bench
from benchmarks.consumers import consumers
from benchmarks.growth import growth
from benchmarks.maintenance import maintenance
from benchmarks.messages import followers, guards, imports
from benchmarks.reruns import reruns
from benchmarks.search import search
from benchmarks.serving.parts import capacity, first_token, served
from benchmarks.waiting import long_turn, waiting

NAMES = ("burst", "paced", "size", "long", "subscribers", "noisy", "workers", "large", "release")
PARTS = {name: getattr(parts, name) for name in NAMES} | {
    "served": served,
    "capacity": capacity,
    "first-token": first_token,
    "search": search,
    "consumers": consumers,
    "growth": growth,
    "maintenance": maintenance,
    "imports": imports,
    "followers": followers,
    "guards": guards,
    "waiting": waiting,
    "long-turn": long_turn,
    "reruns": reruns,
}

parser = argparse.ArgumentParser(
    prog="make bench ARGS=",
    description="Run it on an idle machine. Tables go to stdout, and each trial to stderr.",
    epilog="parts:\n" + "\n".join(f"  {name:12} {part.__doc__}" for name, part in PARTS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("parts", nargs="*", metavar="PART", help="all by default")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that it runs")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"no part {min(unknown)}; there are {', '.join(PARTS)}")

peers = ", ".join(
    f"{name} {version(name)}" for name in ("langgraph", "pydantic-ai-slim", "dbos", "redis", "eventsourcing")
)
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {peers}\n")
with ExitStack() as stack:
    bench = Bench(stack, rounds=options.rounds, quick=options.quick)
    for name in options.parts or PARTS:
        PARTS[name](bench)
