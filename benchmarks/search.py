"""One tenant's searches and filtered pages: beside others' turns, and among 100,000 of its own."""

import asyncio
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import accumulate, count
from typing import Any

from benchmarks.bench import POSTGRES, Bench, ratio, spread, table
from turnlog import Turnlog
from turnlog.adapters.store.opening import open_store
from turnlog.application import internals
from turnlog.commands.runtime.clock import now
from turnlog.domain.events import conversation, turn
from turnlog.domain.events.base import Event, Recorded

_TURNS_A_CONVERSATION = 10
_PAGE = 51
_CALLS_A_ROUND = 15
_WORDS = ["".join(random.Random(n).choices("abcdefghijklmnopqrstuvwxyé", k=3 + n % 7)) for n in range(30_000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))

Query = Callable[[Turnlog, str], Awaitable[Sequence[Any]]]


def _conversations(**filters: Any) -> Query:
    return lambda app, tenant: app.conversations(tenant_id=tenant, limit=_PAGE, **filters)


def _turns(**filters: Any) -> Query:
    return lambda app, tenant: app.log(tenant_id=tenant, limit=_PAGE, **filters)


# A query that finds nothing reads all of the tenant's rows, and so is the slowest.
QUERIES: dict[str, tuple[Query, bool]] = {
    "Conversations, a common word": (_conversations(search=_WORDS[20]), True),
    "Conversations, two words in one old turn": (_conversations(search="ROME resume"), True),
    "Conversations, a word that none has": (_conversations(search="zzyzx"), False),
    "Turns, the latest": (_turns(), True),
    "Turns with a failed tool": (_turns(tool="refund", tool_failed=True), True),
    "Turns rated down, of which there is none": (_turns(rating="down"), False),
    "Turns, a word that none has": (_turns(text="zzyzx"), False),
}


def search(bench: Bench) -> None:
    """A tenant's searches and filtered pages after another adds 100,000 turns, and that other's own."""
    few, many = (200, 1_000) if bench.quick else (2_000, 100_000)
    for store in bench.stores:
        with bench.database(store) as alone, bench.database(store) as shared:
            for dsn, tenant, turns in ((alone, "small", few), (shared, "small", few), (shared, "large", many)):
                fill(dsn, tenant, turns)
            rows = asyncio.run(_measure(alone, shared, bench.rounds, analyze=store == POSTGRES))
        table(store, [f"ms among {few:,} turns", f"After another adds {many:,}", f"ms among {many:,}"], rows)


def fill(dsn: str, tenant: str, turns: int) -> None:
    store = open_store(dsn)
    chance, numbers = random.Random(tenant), range(turns // _TURNS_A_CONVERSATION)
    for start in numbers[::50]:
        store.append([it for number in numbers[start : start + 50] for it in _conversation(tenant, number, chance)])
    store.close()


def _conversation(tenant: str, number: int, chance: random.Random) -> Iterator[Recorded]:
    """Each turn has a message of 15 words and an answer of 200. Four in ten call a tool, whose result has 150."""

    def text(words: int) -> str:
        return " ".join(chance.choices(_WORDS, cum_weights=_WEIGHTS, k=words))

    key, versions = f"cv_{tenant}{number}", count(1)
    owner = {"tenant_id": tenant, "user_id": f"user{number % 100}", "stream_id": f"s{number}"}
    yield Recorded(key, next(versions), now(), conversation.ConversationOpenedEvent(**owner))
    for index in range(_TURNS_A_CONVERSATION):
        operation_id, is_first = f"op_{chance.getrandbits(96):024x}", (number, index) == (0, 3)
        said = "My résumé has a week in Rome" if is_first else text(15)
        events: list[Event] = [turn.UserMessageEvent(text=said, conversation_id=key, **owner)]
        if index % 3 == 0:
            failed = is_first or chance.random() < 0.001
            events += [
                turn.ToolCallStartEvent(tool_call_id="c", tool_name="refund", arguments={"order": number}),
                turn.ToolResultEvent(tool_call_id="c", result=text(150), outcome="error" if failed else "ok"),
            ]
        events += [turn.ResponseCompleteEvent(text=text(200)), turn.MessageEndEvent(status="completed")]
        yield Recorded(key, next(versions), now(), conversation.TurnQueuedEvent(operation_id=operation_id, first=True))
        yield from (Recorded(operation_id, version, now(), event) for version, event in enumerate(events, 1))
        yield Recorded(key, next(versions), now(), conversation.TurnFinishedEvent(operation_id=operation_id))


async def _measure(alone_dsn: str, shared_dsn: str, rounds: int, *, analyze: bool) -> list[list[str]]:
    async with Turnlog(alone_dsn, worker=False) as alone, Turnlog(shared_dsn, worker=False) as shared:
        for parts in (internals(alone).parts, internals(shared).parts):
            await parts.read_models.catch_up()
            if analyze:  # Autovacuum would, in the middle of the measurement.
                with parts.read_models.database.writing() as sql:
                    sql.execute("ANALYZE")
        rows = []
        for name, (query, finds) in QUERIES.items():
            if bool(await query(shared, "small")) != finds:
                raise SystemExit(f"The query '{name}' gave the wrong rows.")
            before, after, own = [], [], []
            for _ in range(rounds):
                # The two alternate, since a shared machine's speed drifts.
                pairs = [[await _ms(query, app, "small") for app in (alone, shared)] for _ in range(_CALLS_A_ROUND)]
                before.append(statistics.median(pair[0] for pair in pairs))
                after.append(statistics.median(pair[1] for pair in pairs))
                own.append(await _ms(query, shared, "large"))
            rows.append([name, spread(before), ratio(after, before), spread(own)])
        return rows


async def _ms(query: Query, app: Turnlog, tenant: str) -> float:
    began = time.perf_counter()
    await query(app, tenant)
    return (time.perf_counter() - began) * 1000
