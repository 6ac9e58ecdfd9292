"""`turnlog verify`: check the log and the read models."""

from typing import TYPE_CHECKING

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, run
from turnlog.cli.reading import progress_bar, projecting_app
from turnlog.cli.terminal import complain, note, one_line, print_json, say

if TYPE_CHECKING:
    from turnlog.commands.operating.verify import Report


def verify(dsn: DsnOption = None, app: AppOption = None, as_json: JsonOption = False) -> None:
    """Check the log's rules and the read models.

    Each read model is compared with a fresh fold of the log. It is safe while turns run, and exits 1 on a problem.
    Your own projectors need --app.
    """

    async def work() -> "Report":
        async with projecting_app(app, dsn) as opened:
            with progress_bar("Verifying") as progress:
                return await opened.verify(progress=progress)

    report = run(work())
    if as_json:
        print_json(report)
    elif report.ok:
        say(f"OK: {report.events:,} events, {report.turns:,} turns; read models {', '.join(report.read_models)}.")
    else:
        for problem in report.problems:
            say(one_line(problem))
    if report.unchecked:
        note(f"Not checked, for want of their projectors (see --app): {', '.join(report.unchecked)}.")
    if not report.ok:
        complain("The log or a read model is wrong.")
        raise typer.Exit(1)
