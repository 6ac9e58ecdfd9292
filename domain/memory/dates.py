"""Dates in text: those that a query asks about, and those on which a reminder is due."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS) + "|sept"
_DAY = r"\d{1,2}(?!\d)"
_TH = "(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    rf"\b(?:(?P<before>{_DAY}){_TH} ?(?:of )?)?(?P<month>{_MONTH})\b\.?(?: (?P<after>{_DAY}){_TH})?"
    r"(?:,? ?(?:of )?(?P<year>\d{4})\b)?"
)
_ISO = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:?\d\d)?)?")
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_UNITS = {"second": 1 / 86400, "minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 30, "year": 365}
_FROM_NOW = re.compile(rf"\b(?:in (\d{{1,4}}|an?|one)|next) ({'|'.join(_UNITS)})s?\b")
_WEEKDAY = re.compile(rf"\b({'|'.join(_WEEKDAYS)})\b")
_DAYS_TO_TELL = 7
"""People speak of a thing on its day or in the days after."""
_MOST_DATES = 8


def date_terms(day: date) -> list[str]:
    """The terms under which an entry of this day is indexed. No word looks like them."""
    return [f"@{day.year}", f"@-{day.month}", f"@{day.year}-{day.month}", f"@-{day.month}-{day.day}"]


def dates_asked(query: str, today: date) -> dict[str, float]:
    """The date terms that a query means, each with its weight."""
    text = query.lower()
    asked = {f"@{year}": 1.0 for year in _YEAR.findall(text)[:_MOST_DATES]}
    days = [moment.date() for found in _ISO.findall(query)[:_MOST_DATES] if (moment := parse_time(found))]
    if "yesterday" in text:
        days.append(today - timedelta(days=1))
    named = [(day.year, day.month, day.day) for day in days]
    for year, month, day in [*named, *_written(text)][:_MOST_DATES]:
        asked[f"@{year or ''}-{month}"] = 1.0
        with suppress(ValueError, OverflowError):
            for later in range(_DAYS_TO_TELL):
                told = date(year or 2000, month, day) + timedelta(days=later)
                asked[f"@-{told.month}-{told.day}"] = 0.5 if later else 1.0
    return asked


def parse_time(value: object) -> datetime | None:
    """An ISO 8601 date or time, in UTC. One without a zone counts as UTC."""
    try:
        moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else None
        return moment and (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def due_time(condition: str, now: datetime) -> datetime | None:
    """When a reminder with this condition is due; None if the condition is a topic."""
    if stated := _ISO.search(condition):
        return parse_time(stated[0])
    text, today = condition.lower(), now.replace(hour=0, minute=0, second=0, microsecond=0)
    with suppress(ValueError, OverflowError):
        for year, month, day in _written(text):
            if day:
                due = datetime(year or now.year, month, day, tzinfo=UTC)
                return due if year or due >= today else due.replace(year=now.year + 1)
        if ahead := _FROM_NOW.search(text):
            return now + timedelta(days=_UNITS[ahead[2]] * (int(ahead[1]) if (ahead[1] or "").isdigit() else 1))
    if weekday := _WEEKDAY.search(text):
        return today + timedelta(days=(_WEEKDAYS.index(weekday[1]) - now.weekday() - 1) % 7 + 1)
    if "tomorrow" in text:
        return today + timedelta(days=2 if "after tomorrow" in text else 1)
    return now if re.search(r"\b(?:today|tonight|now)\b", text) else None


def _written(text: str) -> list[tuple[int, int, int]]:
    """Year, month and day of each date with a month's name; 0 for a part that is not given."""
    found = []
    for match in _WRITTEN.finditer(text):
        name, year, day = match["month"], int(match["year"] or 0), int(match["before"] or match["after"] or 0)
        # Alone, "may" and "jan" are more often a verb and a name.
        if year or day or len(name) > 3 or text.endswith(" in ", 0, match.start()):
            found.append((year, next(n for n, month in enumerate(_MONTHS, 1) if month.startswith(name)), day))
    return found
