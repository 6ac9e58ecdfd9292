"""What the commands that read the log share: filters, costs and a progress bar."""

import contextlib
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import build_app, reading_app
from turnlog.cli.terminal import console
from turnlog.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from turnlog import Turnlog
    from turnlog.projections.columns import Tokens

TenantOption = Annotated[str | None, typer.Option("--tenant-id", metavar="T", help="Only this tenant.")]
UserOption = Annotated[str | None, typer.Option("--user-id", metavar="U", help="Only this user.")]
SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From this time: an ISO date or time (UTC), a weekday, yesterday, 90m, 2h, 7d."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, or to the end of this day.")]

_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])(?: ago)?")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def period(
    since: str | None, until: str | None, now: datetime | None = None
) -> tuple[datetime | None, datetime | None]:
    """The first and the last moment of a period. A day as `until` is included whole."""
    now = now or datetime.now(UTC)
    start = None if since is None else moment("--since", since, now)
    end = None if until is None else moment("--until", until, now, time.max)
    if start and end and end < start:
        raise InvalidInputError(f"--until {until} is before --since {since}.")
    return start, end


def moment(option: str, text: str, now: datetime, time_of_day: time = time.min) -> datetime:
    """The time that an option names. A day with no time gets `time_of_day`."""
    from turnlog.commands.memory.phrases import read_time
    from turnlog.domain.memory.dates import parse_time, stated_time

    word, read = text.strip().lower(), partial(read_time, prefer="past", time_of_day=time_of_day)
    with contextlib.suppress(ValueError, OverflowError):
        if ago := _AGO.fullmatch(word):
            return now - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.combine(date.fromisoformat(word), time_of_day, UTC)
    if exact := parse_time(word.upper()):
        return exact
    named = stated_time(word, now, read)
    # A start in the future is a slip, and as --idle-since it would erase every conversation.
    if named and (named <= now or option == "--until"):
        return named
    raise InvalidInputError(f"{option} takes a time such as 2026-03-17, 2026-03-17T14:30, tuesday or 2h, not {text!r}.")


def dollars(used: "Tokens") -> str:
    """`?` stands for calls whose price is unknown."""
    if used.cost_usd is None:
        return "?" if used.calls else "-"
    digits = 4 if used.cost_usd * 100 >= 1 or not used.cost_usd else 6
    return f"${used.cost_usd:,.{digits}f}" + " + ?" * bool(used.unpriced_calls)


@contextlib.asynccontextmanager
async def log_or_export(dsn: str | None, *, exported: bool = False) -> AsyncIterator["Turnlog"]:
    """An open application on a database, or on a scratch copy of an export file."""
    from turnlog import Turnlog
    from turnlog.adapters.export.files import is_export
    from turnlog.exports import opened_export

    if dsn and (exported or is_export(dsn)):
        async with opened_export(dsn) as scratch, Turnlog(scratch.location, worker=False, redis_url="") as app:
            yield app
    else:
        async with reading_app(dsn) as app:
            yield app


def projecting_app(app: str | None, dsn: str | None) -> "Turnlog":
    """An application that has the user's own projectors, and takes no turn."""
    return build_app(app, dsn=dsn, worker=False, create=False) if app else reading_app(dsn)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on stderr, where that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
