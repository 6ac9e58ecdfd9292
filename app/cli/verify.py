"""`turnlog verify`: check the log and the read models."""

from typing import TYPE_CHECKING

import typer

from turnlog.cli import progress
from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.hints import pasteable
from turnlog.cli.terminal import complain, note, print_json, say, sentence

if TYPE_CHECKING:
    from turnlog.commands.operating.verify import Report

_STEPS = ("the log", "the read models")
"""Each is half of the total that `verify` reports."""


def verify(dsn: DsnOption = None, app: AppOption = None, as_json: JsonOption = False) -> None:
    """Check the log's rules and the read models.

    Each read model is compared with a fresh fold of the log. It is safe while turns run, and exits 1 on a problem.
    Your own projectors need --app.
    """

    async def work() -> "Report":
        async with reading_app(app, dsn) as opened:
            with progress.shown("Verifying", _STEPS) as report:
                return await opened.verify(progress=report)

    report = run(work())
    if as_json:
        print_json(report.model_copy(update={"problems": list(map(pasteable, report.problems))}))
    elif report.ok:
        say(f"OK: {report.events:,} events, {report.turns:,} turns; read models {', '.join(report.read_models)}.")
    else:
        for problem in report.problems:
            say(sentence(problem))
    if report.unchecked:
        note(f"Not checked, for want of their projectors (see --app): {', '.join(report.unchecked)}.")
    if not report.ok:
        complain("The log or a read model is wrong.")
        raise typer.Exit(1)
