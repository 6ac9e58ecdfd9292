"""`turnlog migrate`: make every table and view, as the schema's owner."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli import progress
from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.terminal import complain, note, one_line, print_json, say
from turnlog.domain.errors import NoLogError

if TYPE_CHECKING:
    from turnlog.commands.operating.migrate import Migration


def migrate(
    check: Annotated[bool, typer.Option("--check", help="Change nothing, and exit 1 if something is missing.")] = False,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make every table and view, so that the service needs only data rights.

    Run it as the schema's owner, with --app, just before each deploy. It fills new read models too.
    """

    async def work() -> "Migration":
        from turnlog.application import derive
        from turnlog.commands.operating.migrate import Migration

        opening = derive(reading_app(app, dsn), create=not check, prepares=False)
        try:
            async with opening as opened:
                with progress.shown("Filling") as report:
                    return await opened.migrate(check=check, progress=report)
        except NoLogError:
            if not check:
                raise
            return Migration(changes=["the log, and all else"])

    migration = run(work())
    if as_json:
        print_json(migration)
    else:
        for change in migration.changes:
            say(one_line(f"{'Missing' if check else 'Made'}: {change}"))
        if not migration.changes:
            say("Nothing is missing.")
    for sentence in migration.notes:
        note(sentence)
    if app is None:
        note("Your own read models and consumers need --app.")
    if check and migration.changes:
        complain("The database is not ready. As the schema's owner, run: turnlog migrate")
        raise typer.Exit(1)
