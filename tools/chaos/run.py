"""One seeded run."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import httpx

from tools.chaos.application import RUNS
from tools.chaos.checker import as_written, check, read_log, read_runs
from tools.chaos.clients import Crowd, User
from tools.chaos.cluster import Cluster
from tools.chaos.crashes import CRASHES
from tools.chaos.journal import Journal, Turns, child_ids
from tools.chaos.spell_checks import RECOVERY_SECONDS, takeovers, unknown_outcomes
from tools.chaos.spells import SPELLS
from tools.chaos.stage import Stage
from tools.servers import wait_until
from turnlog import Turnlog
from turnlog.events import ToolResultEvent

FAULTS = (*CRASHES, *SPELLS)


@dataclass
class Result:
    turns: Turns
    journal: Journal
    faults: Counter[str]
    actions: Counter[str]
    problems: list[str]

    def count(self, event_type: str) -> int:
        return sum(item.event.type == event_type for events in self.turns.values() for item in events)

    @property
    def timeouts(self) -> int:
        ends = (item.event for seen in self.journal.seen for item in self.turns.get(seen.operation_id, ()))
        return sum(isinstance(end, ToolResultEvent) and "in time" in end.result for end in ends)

    def summary(self) -> list[str]:
        seen, turns = self.journal.seen, self.turns.values()
        decisions = Counter(str(turn.decision) for turn in seen if turn.decision)
        children = {child for events in turns for child in child_ids(events)}
        counts = {
            "children": len(children),
            "deferred calls resolved": sum(turn.result is not None for turn in seen),
            "deferred calls timed out": self.timeouts,
            "frames": sum(len(turn.frames) for turn in seen),
            "model calls redone": self.count("attempt_superseded"),
            "takeovers": sum(len(list(takeovers(events))) for events in turns),
            "unknown outcomes": sum(len(unknown_outcomes(events)) for events in turns),
            "turns of the noisy tenant": len(self.turns.keys() - {turn.operation_id for turn in seen} - children),
        }
        return [
            f"{len(seen):,} turns: {_listed(Counter(turn.status or 'unfinished' for turn in seen))}",
            f"{self.faults.total():,} faults: {_listed(self.faults)}",
            f"{decisions.total():,} approvals asked: {_listed(decisions)}",
            _listed(self.actions),
            _listed(counts),
        ]


async def run(
    cluster: Cluster,
    *,
    turns: int,
    seed: int,
    users: int = 40,
    faults: Sequence[str] = FAULTS,
    progress: Callable[[str], object] = lambda _: None,
) -> Result:
    """Goes on until `turns` have been sent and each of the faults has struck."""
    journal, struck = Journal(), Counter[str]()
    messages = (f"message {seed}-{number}." for number in itertools.count(1))

    async def strike(stage: Stage, chance: Random) -> None:
        while True:
            for fault in chance.sample(faults, len(faults)):
                await asyncio.sleep(chance.uniform(1, 2.5))
                if len(journal.seen) >= turns and struck.keys() == set(faults):
                    return
                for spell in journal.spells:
                    spell.followed = min(spell.followed, time.time())
                if fault in CRASHES:
                    await asyncio.to_thread(CRASHES[fault], cluster, chance)
                else:
                    await stage.play(fault, SPELLS[fault].strike(stage, chance))
                struck[fault] += 1
                progress(f"{len(journal.seen):,} turns, after {fault}")
                cluster.revive()

    async def chat(user: User) -> None:
        while not striking.done():
            await user.take_a_turn()

    # Idle connections are dropped before the servers drop them, or a request could meet one that is being closed.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=1)
    async with httpx.AsyncClient(timeout=90, trust_env=False, limits=limits) as http, asyncio.TaskGroup() as group:
        crowd = Crowd(http, cluster, journal, messages)
        striking = group.create_task(strike(Stage(crowd, Random(f"{seed} stage")), Random(seed)))
        for number in range(users):
            group.create_task(chat(User(crowd, number, Random(f"{seed} {number}"))))
    progress("checking the log")
    with contextlib.suppress(TimeoutError):  # Nobody follows the noisy tenant's turns. The checker names those left.
        await asyncio.to_thread(wait_until, lambda: not cluster.rows("SELECT 1 FROM turnlog_leases"), RECOVERY_SECONDS)
    async with Turnlog(cluster.dsn, worker=False) as app:
        report = await app.verify()
        log = await read_log(app, journal)
    written = as_written(log, journal)
    problems = [
        f"{spell.fault}: {problem}"
        for spell in journal.spells
        for spell_check in SPELLS[spell.fault].checks
        for problem in spell_check(spell, journal, written)
    ]
    problems += check(log, journal, read_runs(cluster.folder / RUNS))
    problems += [f"verify: {problem}" for problem in report.problems]
    return Result(written, journal, struck, crowd.actions, problems)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))
