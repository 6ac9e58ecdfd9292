"""The times that options and filters take. All of the text is read, or it is refused."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import partial

from turnlog.domain.errors import InvalidInputError

_SPELLINGS = {
    "seconds": "s sec secs second",
    "minutes": "m min mins minute",
    "hours": "h hr hrs hour",
    "days": "d day",
    "weeks": "w wk wks week",
    "months": "mo mos month",
    "years": "y yr yrs year",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in (unit, *spellings.split())}
_COUNTED = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_NUMBERS = {"a": 1, "an": 1, "last": 1, "past": 1} | {word: number for number, word in enumerate(_COUNTED, 1)}
_PART = re.compile(rf"(\d{{1,9}}(?:\.\d+)?|(?:{'|'.join(_NUMBERS)})(?= )) ?({'|'.join(_UNITS)})(?![a-z])")
_LENGTH = re.compile(rf"(?:last |past )?(?P<parts>{_PART.pattern}(?:,? ?(?:and )?{_PART.pattern})*)(?P<ago> ago)?")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)(?:(?:,? |[^+-])(.+))?")
# `fromisoformat` takes the + of "2026-03-17+02:00" for a T, and the .30 of "14.30" for a part of a second.
_ISO_TRAP = re.compile(r"[\d-]{8,10}(?:[+-]\d\d:|\D\d\d(?::?\d\d)?[.,])")
_AMBIGUOUS = {
    r"\d ?M(?![A-Za-z])": "M may be months or minutes. Write mo or min",
    # Beside years or months, or before days, it stands where months would.
    r"(?i)(\d ?(y|mo)[a-z]*,? ?(and )?[\d.]+ ?m(?![a-z])|\d ?m,? ?(and )?[\d.]+ ?(y|mo|w|d))": (
        "m may be months or minutes here. Write mo or min"
    ),
    rf"(?i)(?<![\d:.])[1-9]\d{{0,2}}\.\d{{3}} ?({'|'.join(_UNITS)})(?![a-z])": (
        "its point may mark thousands or decimals. Write a whole number"
    ),
    r"(?i)\b[ic]st\b": "several time zones have that name. Write an offset, such as +05:30",
    r"(?i)\d\.\d+ ?(mo|y)": "months differ in length. Write whole months, or days",
}
_WEEKDAY_AND_DATE = r"([a-z]+day),? [^:]*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[^:]*"
_DAY_FIRST = r"\d\d?[-/. ]\d\d?[-/. ]\d{2,4}\b"


def period(
    since: str | None,
    until: str | None,
    now: datetime | None = None,
    names: tuple[str, str] = ("--since", "--until"),
) -> tuple[datetime | None, datetime | None]:
    """The first and the last moment of a period. A day as `until` is included whole. An error uses the `names`."""
    now = now or datetime.now(UTC)
    start = None if since is None else moment(names[0], since, now)
    end = None if until is None else moment(names[1], until, now, time.max)
    if start and end and end < start:
        raise InvalidInputError(f"{names[1]} {until} is before {names[0]} {since}.")
    return start, end


def whole_days(since: str | None, until: str | None, now: datetime | None = None) -> tuple[date | None, date | None]:
    """The first and the last UTC day of a period. `7d` is seven days with today the last, as in the inspector."""
    now = now or datetime.now(UTC)
    first, last = (edge and edge.date() for edge in period(since, until, now))
    length = _LENGTH.fullmatch(_plain(since or ""))
    if first and length and not length["ago"] and not _amounts(length).keys() & {"hours", "minutes", "seconds"}:
        first = min(first + timedelta(days=1), now.date())
    if first and last and last < first:
        raise InvalidInputError(f"--until {until} is before --since {since}, whose first day is {first}.")
    return first, last


def moment(option: str, text: str, now: datetime, time_of_day: time = time.min) -> datetime:
    """The time that an option names. A day with no time gets `time_of_day`."""
    for pattern, cause in _AMBIGUOUS.items():
        if re.search(pattern, text):
            raise InvalidInputError(f"{option} {text.strip()} is ambiguous: {cause}.")
    words, cause = _plain(text), ""
    with suppress(ValueError, OverflowError):
        if exact := _ago(words, now) or _dated(words, now, time_of_day):
            return exact
        named = _phrase(words, now, time_of_day)
        weekday = re.fullmatch(_WEEKDAY_AND_DATE, words)
        if named and weekday and weekday[1] != f"{named:%A}".lower():
            cause = f": that date is a {named:%A}"
        # Only an end may be in the future. As --idle-since it would erase every conversation.
        elif named and named > now and time_of_day != time.max:
            cause = ", which is in the future"
        elif named:
            return named
    if re.match(_DAY_FIRST, words):
        cause = ", whose day and month may be in either order"
    raise InvalidInputError(
        f"{option} takes a time such as 2026-03-17, 2026-03-17T14:30, tuesday, 2h or 6mo, not {text!r}{cause}."
    )


def spelled_out(text: str) -> str | None:
    """A length that `moment` has read, such as 6m, in whole words. None for any other kind of time."""
    if not (length := _LENGTH.fullmatch(_plain(text))):
        return None
    amounts = _amounts(length).items()
    return " ".join(f"{count:.12g} {unit.removesuffix('s') if count == 1 else unit}" for unit, count in amounts)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _amounts(length: re.Match[str]) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for number, spelling in _PART.findall(length["parts"]):
        if _UNITS[spelling] in amounts:
            raise ValueError("A unit that comes twice is a slip.")
        amounts[_UNITS[spelling]] = _NUMBERS.get(number) or float(number)
    return amounts


def _ago(words: str, now: datetime) -> datetime | None:
    """Not by dateparser, which takes "1,000 days" for none, and most of a second to load."""
    from dateutil.relativedelta import relativedelta

    if not (length := _LENGTH.fullmatch(words)):
        return None
    amounts = _amounts(length)
    months = int(amounts.pop("months", 0) + 12 * amounts.pop("years", 0))
    then: datetime = now - relativedelta(months=months)  # type: ignore[no-untyped-call]
    return then - timedelta(**amounts)


def _dated(words: str, now: datetime, time_of_day: time) -> datetime | None:
    """ISO 8601, or a date that begins with its year. Raises `ValueError` if there is no such day or time."""
    from turnlog.domain.memory.dates import parse_time

    written = _YEAR_FIRST.fullmatch(words)
    if written:
        day = date(*map(int, written.group(1, 3, 4)))
        words = f"{day} {written[5] or ''}".strip()
    if _ISO_TRAP.match(words):
        raise ValueError("It looks like ISO 8601, and is not.")
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(words.upper()), time_of_day, UTC)
    exact = parse_time(re.sub(r" ?(UTC|GMT)$", "Z", words.upper()))
    return exact or (_phrase(f"{day:%d %B %Y} {written[5]}".lower(), now, time_of_day) if written else None)


def _phrase(words: str, now: datetime, time_of_day: time) -> datetime | None:
    from turnlog.commands.memory.phrases import read_time
    from turnlog.domain.memory.dates import CLOCK, stated_time

    if re.search("morning|afternoon|evening|night", words) and not re.search(CLOCK, words):
        return None  # Only the day would be read.
    if re.search(r"\d\.\d (day|week)", words):
        return None  # The time of day would overrule the fraction.
    return stated_time(words, now, partial(read_time, prefer="past", time_of_day=time_of_day))
