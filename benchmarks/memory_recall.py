"""How well memory recalls, on LoCoMo, through `remember` and `recall` alone.

    python benchmarks/memory_recall.py locomo10.json [--dsn URL] [--embeddings sentence-transformers/all-MiniLM-L6-v2]

The file is `data/locomo10.json` of snap-research/LoCoMo (Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang, ACL 2024;
CC BY-NC 4.0), or a part of it. Each dialog turn is stored as its speaker, text and photo caption. Each question of
categories 1 to 4 is asked, and recall@k is the mean share of its evidence among the first k hits.
"""

import argparse
import asyncio
import json
import re
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from turnlog import Turnlog

TUNED_ON = frozenset({"conv-26", "conv-30", "conv-41"})
"""The ranking's weights were chosen on these conversations."""
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}


def sessions(conversation: dict[str, Any]) -> Iterator[tuple[datetime, list[dict[str, Any]]]]:
    for name in takewhile(conversation.__contains__, (f"session_{number}" for number in count(1))):
        yield datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y"), conversation[name]


async def measure(app: Turnlog, samples: list[dict[str, Any]], k: int = 10) -> dict[str, list[float]]:
    """Each question's recall, under every group that it belongs to."""
    groups: defaultdict[str, list[float]] = defaultdict(list)
    tenant = f"locomo-{uuid.uuid4()}"
    for sample in samples:
        memory = app.as_user(tenant_id=tenant, user_id=sample["sample_id"]).memory
        ids: dict[str, str] = {}
        for at, turns in sessions(sample["conversation"]):
            previous = None
            for turn in turns:
                text = f"{turn['speaker']}: {turn['text']} {turn.get('blip_caption', '')}".strip()
                previous = ids[turn["dia_id"]] = await memory.remember(text, "episodic", at=at, follows=previous)
        part = "tuned on" if sample["sample_id"] in TUNED_ON else "held out"
        for item in sample["qa"]:
            evidence = {ids[name] for name in re.findall(r"D\d+:\d+", " ".join(item["evidence"])) if name in ids}
            if evidence and item["category"] in CATEGORIES:
                found = {hit.id for hit in await memory.recall(item["question"], k=k)}
                for group in ("all", part, CATEGORIES[item["category"]]):
                    groups[group].append(len(evidence & found) / len(evidence))
    return groups


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--dsn", help="a scratch database; by default a temporary SQLite file")
    parser.add_argument("--embeddings", help="a model's name or folder")
    parser.add_argument("-k", type=int, default=10)
    options = parser.parse_args()
    samples = json.loads(options.file.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        dsn = options.dsn or str(Path(folder, "memory.db"))
        async with Turnlog(dsn, model="mock", enable_hms=True, embeddings=options.embeddings) as app:
            groups = await measure(app, samples, options.k)
    print(f"{'':12} {'questions':>9} {f'recall@{options.k}':>10}")
    for group in ("all", "tuned on", "held out", *CATEGORIES.values()):
        if scores := groups.get(group):
            print(f"{group:12} {len(scores):9} {fmean(scores):10.3f}")


if __name__ == "__main__":
    asyncio.run(main())
