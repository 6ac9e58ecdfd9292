"""What the commands that read the log share: filters, costs, and opening a database or an export."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.cli import hints
from turnlog.cli.common import reading_app
from turnlog.cli.terminal import note

if TYPE_CHECKING:
    from turnlog import Turnlog
    from turnlog.commands.ports.store import EventStore
    from turnlog.projections.columns import Tokens

TenantOption = Annotated[str | None, typer.Option("--tenant-id", metavar="T", help="Only this tenant.")]
UserOption = Annotated[str | None, typer.Option("--user-id", metavar="U", help="Only this user.")]
SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From this time: a date or time (UTC), a weekday, yesterday, 30min, 7d, 6mo."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, or to the end of this day.")]


def dollars(used: "Tokens") -> str:
    """`?` stands for calls whose price is unknown."""
    if used.cost_usd is None:
        return "?" if used.calls else "-"
    digits = 4 if used.cost_usd * 100 >= 1 or not used.cost_usd else 6
    return f"${used.cost_usd:,.{digits}f}" + " + ?" * bool(used.unpriced_calls)


@contextlib.asynccontextmanager
async def log_or_export(
    app: str | None, dsn: str | None, *, exported: bool = False, **changes: Any
) -> AsyncIterator["Turnlog"]:
    """The user's application or a plain one, open on a database or on a scratch copy of an export file."""
    from turnlog.adapters.export.files import is_export
    from turnlog.exports import opened_export

    async with contextlib.AsyncExitStack() as stack:
        if dsn and (exported or is_export(dsn)):
            hints.carry("--dsn", dsn)
            dsn = (await stack.enter_async_context(opened_export(dsn, note))).location
            changes["redis_url"] = ""
        yield await stack.enter_async_context(reading_app(app, dsn, **changes))


def listing_hint(store: "EventStore") -> str:
    """How to list the turns of this store. Where no flag named it, hints from now on name its file."""
    if store.location != "PostgreSQL" and not hints.carries_flags():
        hints.carry("--dsn", store.location)
    return "List turns with: turnlog log"
