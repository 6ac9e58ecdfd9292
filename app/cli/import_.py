"""`turnlog import`: add an export's events to the log."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli import hints
from turnlog.cli.common import AppOption, DsnOption, JsonOption, build_app, run
from turnlog.cli.terminal import note, print_json, say
from turnlog.domain.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from turnlog.commands.transfer.importing import Imported


def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export, or - for stdin.")],
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add an export's events to the log.

    All of them go in, or none. Importing twice changes nothing, and what was erased stays erased.
    """
    from turnlog.exports import ALTERED

    if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InvalidInputError("Nothing is piped in. Name an export file.")
    if file != "-" and not os.path.exists(file):  # Before a database is made for it.
        raise NotFoundError(f"There is no file {file}.")

    async def work() -> "Imported":
        async with build_app(app, dsn=dsn, worker=False) as opened:
            return await opened.import_(sys.stdin.buffer if file == "-" else file)

    try:
        imported = run(work())
    except InvalidInputError as error:
        if str(error).endswith(": turnlog export"):  # The file is a database, and so the one to export.
            hints.carry("--dsn", file)
        raise
    if as_json:
        print_json(imported)
    else:
        others = {
            "were here already": imported.present,
            "were left out because of an erasure": imported.withheld,
            "of this log were erased, as the export says": imported.erased,
        }
        say("; ".join([f"Imported {imported.added:,} events", *(f"{n:,} {it}" for it, n in others.items() if n)]) + ".")
    if imported.unfinished_turns:
        note(f"Unfinished turns: {imported.unfinished_turns:,}. A worker of their application will go on with them.")
    if imported.altered:
        note(ALTERED)
