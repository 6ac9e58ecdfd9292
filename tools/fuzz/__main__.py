import argparse
import re
import subprocess
import sys
from pathlib import Path

from tools import fuzz
from tools.fuzz.targets import NAMES, load

_WORK = Path(".run/fuzz")
_LIMITS = ("-timeout=60", "-rss_limit_mb=1024")


def run(name: str, seconds: int) -> bool:
    """Whether nothing was found. Inputs that reached new code are kept, and the next run goes on from them."""
    target, folder = load(name), _WORK / name
    corpus, words, log = folder / "corpus", folder / "words", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", *([f"-dict={words}"] * bool(target.words))]
    with log.open("wb") as output:
        failed = subprocess.call(_engine(name, str(corpus), *options), stdout=output, stderr=output)
    said = log.read_text(errors="replace")
    if failed:
        saved = re.search(r"Test unit written to (\S+)", said)
        again = f'Repeat it with: make fuzz ARGS="{name} --input {saved[1]}"' if saved else said[-2_000:]
        print(f"{name}: FAILED, see {log}. {again}", flush=True)
    else:
        inputs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", said)[-1]
        print(f"{name}: nothing found in {int(inputs):,} inputs, which reached {int(edges):,} branches", flush=True)
    return not failed


def _engine(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "tools.fuzz.engine", name, *_LIMITS, *arguments]


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=fuzz.__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=f"{', '.join(NAMES)}; by default all")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--input", metavar="FILE", help="run one target on this file alone")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no target {min(unknown)}. Choose from {', '.join(NAMES)}")
    if options.seconds < 1:  # To libFuzzer, 0 means for ever.
        parser.error("--seconds must be at least 1")
    if options.input:
        if len(options.names) != 1:
            parser.error("--input needs one target")
        return subprocess.call(_engine(options.names[0], options.input))
    passed = [run(name, options.seconds) for name in options.names or NAMES]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
