"""`turnlog verify`: check the log and the read models."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli import progress
from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.hints import pasteable
from turnlog.cli.terminal import complain, note, one_line, print_json, say, sentence

if TYPE_CHECKING:
    from turnlog.commands.operating.verify import Report
    from turnlog.projections.engine.differences import TableDifference

_STEPS = ("the log", "the read models")
"""Each is half of the total that `verify` reports."""


def verify(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these read models, and not the log's rules.")
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Count the rows that differ, and show the live and right values of some.")
    ] = False,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the log's rules and the read models.

    Each read model is compared with a fresh fold of the log. It is safe while turns run, and exits 1 on a problem.
    Your own projectors need --app.
    """

    async def work() -> "Report":
        async with reading_app(app, dsn) as opened:
            with progress.shown("Verifying", () if names else _STEPS) as report:
                return await opened.verify(*names or (), progress=report, diff=diff)

    report = run(work())
    if as_json:
        print_json(report.model_copy(update={"problems": list(map(pasteable, report.problems))}))
    elif report.ok:
        log = "" if names else f"{report.events:,} events, {report.turns:,} turns; "
        say(f"OK: {log}read models {', '.join(report.read_models)}.")
    else:
        for problem in report.problems:
            say(sentence(problem))
        for difference in report.differences:
            _show(difference)
    if report.unchecked and not names:
        note(f"Not checked, for want of their projectors (see --app): {', '.join(report.unchecked)}.")
    if not report.ok:
        complain("The log or a read model is wrong.")
        raise typer.Exit(1)


def _show(table: "TableDifference") -> None:
    say()
    say(one_line(f"{table.table} of {table.read_model}, at position {table.position}:"))
    for row in table.samples:
        say(f"  {row.kind}")
        for side, values in (("live", row.live), ("right", row.right)):
            if values is not None:
                shown = [name for name in values if row.kind != "changed" or name in (*table.key, *row.columns)]
                say(f"    {side:<7}{', '.join(f'{name}={values[name]!r}' for name in shown)}")
