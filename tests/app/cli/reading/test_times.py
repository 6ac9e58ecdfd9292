from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.commands.times import period, whole_days
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import to_microseconds
from turnlog.events import UsageEvent

FRIDAY = datetime(2026, 3, 20, 12, 0, tzinfo=UTC)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("Tuesday", "2026-03-17", "2026-03-17T23:59:59.999999"),
        ("friday", "2026-03-20", "2026-03-20T23:59:59.999999"),
        ("yesterday", "2026-03-19", "2026-03-19T23:59:59.999999"),
        ("90m", "2026-03-20T10:30", "2026-03-20T10:30"),
        ("1.5d ago", "2026-03-19", "2026-03-19"),
        ("1.5w", "2026-03-10", "2026-03-10"),
        ("Friday at 9:30", "2026-03-20T09:30", "2026-03-20T09:30"),
        ("yesterday 2pm", "2026-03-19T14:00", "2026-03-19T14:00"),
        ("last Friday", "2026-03-13", "2026-03-13T23:59:59.999999"),
        ("20 March", "2026-03-20", "2026-03-20T23:59:59.999999"),
        ("25 December", "2025-12-25", "2025-12-25T23:59:59.999999"),
        ("1 day 6 hours ago", "2026-03-19T06:00", "2026-03-19T06:00"),
        ("3 days", "2026-03-17T12:00", "2026-03-17T12:00"),
        ("2026-03-17 14:30", "2026-03-17T14:30", "2026-03-17T14:30"),
        ("2026-03-17T14:30:00+02:00", "2026-03-17T12:30", "2026-03-17T12:30"),
        ("2026/03/17", "2026-03-17", "2026-03-17T23:59:59.999999"),
        ("2026-3-7\r", "2026-03-07", "2026-03-07T23:59:59.999999"),
        ("20260307", "2026-03-07", "2026-03-07T23:59:59.999999"),
        ("2026-03-17T14:30:00Z", "2026-03-17T14:30", "2026-03-17T14:30"),
    ],
)
def test_times_are_read_as_people_type_them(text, start, end):
    assert period(text, text, FRIDAY) == (at(start), at(end))


@pytest.mark.parametrize("text", ["", "2026-02-30", "999999999w", "-1h", "0001-01-01T00:00+02:00"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InvalidInputError):
        period(text, None, FRIDAY)


@pytest.mark.parametrize(
    "text",
    ["01/02/2024", "1.2.2024", "1 2 2024", "2026-13-01", "2026-03", "5 March 24", "may", "we", "90", "friday at 25:00"],
)
def test_a_time_is_never_guessed(text):
    for since, until in ((text, None), (None, text)):
        with pytest.raises(InvalidInputError, match="takes a time such as"):
            period(since, until, FRIDAY)


@pytest.mark.parametrize(("text", "end"), [("in 1 day 6 hours", "2026-03-21T18:00"), ("today 5pm", "2026-03-20T17:00")])
def test_a_phrase_for_the_future_can_end_a_period_but_not_start_one(text, end):
    assert period(None, text, FRIDAY) == (None, at(end))
    with pytest.raises(InvalidInputError, match="--since takes"):
        period(text, None, FRIDAY)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("6mo", "2025-09-20T12:00"),
        ("6 MONTHS ago", "2025-09-20T12:00"),
        ("1y", "2025-03-20T12:00"),
        ("30min", "2026-03-20T11:30"),
        ("2H", "2026-03-20T10:00"),
        ("2 hours ago", "2026-03-20T10:00"),
        ("an hour ago", "2026-03-20T11:00"),
        ("6m", "2026-03-20T11:54"),
        ("1y6min", "2025-03-20T11:54"),
        ("0.125d", "2026-03-20T09:00"),
        ("1h30m", "2026-03-20T10:30"),
        ("last 2 wks", "2026-03-06T12:00"),
        ("last month", "2026-02-20T12:00"),
        ("2026-03-17 14:30:00 UTC", "2026-03-17T14:30"),
        ("2026-03-17 14:30:00.25 GMT", "2026-03-17T14:30:00.25"),
        ("2026-03-17 14:30:00 +0100", "2026-03-17T13:30"),
        ("2026-03-17 14:30 UTC+2", "2026-03-17T12:30"),
        ("2026-03-17 14:30:00 CET", "2026-03-17T13:30"),
        ("2026/3/7 2:30 pm", "2026-03-07T14:30"),
        ("2026.03.07, 9:05", "2026-03-07T09:05"),
        ("20260317T1430", "2026-03-17T14:30"),
    ],
)
def test_every_part_of_a_time_counts(text, moment):
    assert period(text, text, FRIDAY) == (at(moment), at(moment))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("6M", "months or minutes"),
        ("6 M ago", "months or minutes"),
        ("1y6m", "months or minutes"),
        ("1 year and 6 m", "months or minutes"),
        ("6m3d", "months or minutes"),
        ("1.000d", "thousands"),
        ("2.500 hours ago", "thousands"),
        ("1.5 years", "whole months"),
        ("yesterday 2pm IST", "several time zones"),
        ("17/03/2026", "either order"),
        ("1,000 days", "takes a time"),
        ("90 days 1 day", "takes a time"),
        ("6mo or so", "takes a time"),
        ("2026/13/01", "takes a time"),
        ("2026-03-17+02:00", "takes a time"),
        ("2026-03-17 14.30", "takes a time"),
        ("2026-03-17 14:30 Europe/Paris", "takes a time"),
        ("yesterday evening", "takes a time"),
        ("last mon", "takes a time"),
        ("1.5 days ago at 9", "takes a time"),
        ("monday 17 March", "is a Tuesday"),
    ],
)
def test_a_time_that_can_be_read_only_in_part_is_refused_with_the_cause(text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        period(text, None, FRIDAY)


@given(st.lists(st.integers(0, 5_000), min_size=3, max_size=3), st.sampled_from(["", " ", ", ", " and "]))
def test_the_parts_of_a_length_add_up(numbers, between):
    text = between.join(f"{number}{unit}" for number, unit in zip(numbers, ["d", " hours", "min"], strict=True))
    days, hours, minutes = numbers
    assert period(text, None, FRIDAY)[0] == FRIDAY - timedelta(days, hours=hours, minutes=minutes)


@pytest.mark.parametrize(
    ("since", "day"),
    [
        ("7d", 14),
        ("1w", 14),
        ("seven days", 14),
        ("1d", 20),
        ("0d", 20),
        ("24h", 19),
        ("1 day ago", 19),
        ("monday", 16),
    ],
)
def test_a_number_of_days_counts_today(since, day):
    assert whole_days(since, None, FRIDAY) == (date(2026, 3, day), None)


async def test_seven_days_are_the_same_in_usage_and_in_the_inspector(cli, author, make_service):
    now = datetime.now(UTC)
    for back in range(9):
        author.at = to_microseconds(now - timedelta(days=back))
        author.turn(author.open(f"s{back}", "shop", "ann"), "Hi", UsageEvent(model="m", input_tokens=1))
    api = (await make_service()).as_user("shop", "ann")
    inspector = (await api.get(f"{api.url}/_inspector/usage", params={"days": 7})).json()
    shown = await cli("usage", "--since", "7d", "--by", "day", "--json")
    assert [row["day"] for row in shown.json()] == [row["day"] for row in inspector["rows"]] == inspector["days"]
    assert shown.err == f"Usage from {inspector['days'][0]} to {inspector['days'][-1]}: 7 days, in UTC.\n"
    assert (await cli("log", "--since", "2026/3/7")).err.startswith("Turns begun from 2026-03-07 00:00:00 UTC.")
