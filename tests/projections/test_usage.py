from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from turnlog.commands.operating.rebuild import rebuild
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import to_microseconds
from turnlog.domain.events.turn import UsageEvent
from turnlog.projections.usage import overall, totals


def used(cost, model="m", **more):
    return UsageEvent(input_tokens=10, output_tokens=2, cost_usd=cost, model=model, **more)


def read(engine, **filters):
    return engine.query("usage", lambda sql: totals(sql, **filters))


async def test_costs_add_exactly_across_pages(author, engine):
    conversation = author.open()
    for cost in ("0.1", "0.2", "0." + "0" * 39 + "1", "999999999"):
        author.turn(conversation, "q", used(cost, cache_read_tokens=4, cache_write_tokens=1))
        (row,) = await read(engine)
    assert row.model_dump(mode="json", exclude={"day"}) == {
        "tenant_id": "t",
        "user_id": "u",
        "model": "m",
        "calls": 4,
        "input_tokens": 40,
        "output_tokens": 8,
        "cache_read_tokens": 16,
        "cache_write_tokens": 4,
        "unpriced_calls": 0,
        "estimated_calls": 0,
        "cost_usd": "999999999.3" + "0" * 38 + "1",
    }


async def test_an_unknown_cost_is_not_zero(author, engine):
    events = used(None, "unknown"), used("0", "free"), used(None, "mixed", estimated=True), used("0.0000001", "mixed")
    author.turn(author.open(), "q", *events)
    rows = await read(engine, by=["model"])
    assert [(row.model, row.model_dump(mode="json")["cost_usd"], row.unpriced_calls) for row in rows] == [
        ("free", "0", 0),
        ("mixed", "0.0000001", 1),
        ("unknown", None, 1),
    ]
    total = overall(rows)
    assert (total.calls, total.cost_usd, total.unpriced_calls, total.estimated_calls) == (4, Decimal("1e-7"), 2, 1)


async def test_rows_are_filtered_and_grouped_by_tenant_user_model_and_utc_day(author, engine):
    north, south = author.open(tenant_id="north"), author.open(tenant_id="south", user_id="v")
    for moment in (datetime(2026, 3, 1, 23, 59, 59, 999999, UTC), datetime(2026, 3, 2, tzinfo=UTC)):
        author.at = to_microseconds(moment)
        author.turn(north, "q", used("1"), used("2", "other\0"))
        author.turn(south, "q", used("4"))
    assert len(await read(engine)) == 6
    by_day = await read(engine, by=["day"])
    assert [(row.day.day, row.cost_usd, row.tenant_id) for row in by_day] == [(1, 7, None), (2, 7, None)]
    for filters, cost in [
        ({"tenant_id": "north"}, 6),
        ({"user_id": "v"}, 8),
        ({"model": "other\0"}, 4),
        ({"since": date(2026, 3, 2)}, 7),
        ({"until": date(2026, 3, 1), "tenant_id": "south"}, 4),
    ]:
        assert [row.cost_usd for row in await read(engine, by=[], **filters)] == [cost]
    with pytest.raises(InvalidInputError, match="Choose among"):
        await read(engine, by=["week"])


async def test_erasure_keeps_the_numbers_without_the_user_and_a_rebuild_agrees(author, engine):
    gone, kept, lone = author.open("a"), author.open("b"), author.open("c", user_id="lone")
    turns = author.turn(gone, "q", used("0.5")), author.turn(lone, "q", used("0.25"))
    author.turn(kept, "q", used(None))
    await engine.catch_up()
    author.erase(gone, lone, *turns)
    live = await read(engine)
    assert [(row.user_id, row.calls, row.cost_usd) for row in live] == [("", 2, Decimal("0.75")), ("u", 1, None)]
    await rebuild(engine)
    assert await read(engine) == live
