"""`turnlog export`: write events as JSON Lines."""

import sys
from typing import Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, inside, reading_app, run
from turnlog.cli.references import turn_or_id
from turnlog.cli.terminal import note


def export(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A stream id, or an operation id for its conversation up to that turn."),
    ] = None,
    tenant_id: Annotated[str | None, typer.Option(metavar="T", help="Only this tenant.")] = None,
    user_id: Annotated[str | None, typer.Option(metavar="U", help="Only this user of the tenant.")] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Write here, not to stdout. A .gz is compressed.")
    ] = "-",
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True, help="An export is always JSON.")] = False,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Name the damage, and write all that can be read.")
    ] = False,
) -> None:
    """Write events as JSON Lines.

    One conversation, a user's, a tenant's, or with no argument everyone's. It holds prompts and tracebacks too.
    A damaged event is named, and without --salvage no file is written.
    """
    from turnlog import exports

    async def work() -> int:
        async with reading_app(app, dsn) as opened:
            parts, to = inside(opened).parts, sys.stdout.buffer if output == "-" else output
            wanted = subject and await turn_or_id(parts.store, subject, tenant_id, user_id)
            return await exports.export(parts, to, wanted, tenant_id, user_id, salvage, note)

    events = run(work())
    if output != "-":
        note(f"Wrote {events:,} events to {output}.")
    elif not events:
        note("Nothing matched, so the export holds no events.")
