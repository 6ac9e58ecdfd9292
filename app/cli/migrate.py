"""`turnlog migrate`: make every table and view, as the schema's owner."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli import progress
from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, reading_app, run
from turnlog.cli.terminal import complain, note, one_line, print_json, say
from turnlog.domain.errors import InvalidInputError, NoLogError

if TYPE_CHECKING:
    from turnlog.commands.operating.migrate import Migration


def migrate(
    check: Annotated[bool, typer.Option("--check", help="Change nothing, and exit 1 if something is missing.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Then keep new views current, until a worker of this release takes over.")
    ] = False,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make every table and view, so that the service needs only data rights.

    Run it as the schema's owner, with --app, just before each deploy. It fills new read models too.
    """

    if check and follow:
        raise InvalidInputError("--check changes nothing, so it can't go with --follow.")

    async def work() -> "Migration":
        from turnlog.application import derive
        from turnlog.commands.operating.migrate import Migration, follow_until_deployed

        try:
            async with derive(reading_app(app, dsn), create=not check) as opened:
                with progress.shown("Filling") as report:
                    migration = await opened.migrate(check=check, progress=report)
                _show(migration, "Missing" if check else "Made", as_json=as_json)
                if follow:
                    await follow_until_deployed(inside(opened).parts.read_models)
        except NoLogError:
            if not check:
                raise
            _show(migration := Migration(changes=["the log, and all else"]), "Missing", as_json=as_json)
        return migration

    migration = run(work())
    if app is None:
        note("Your own read models and consumers need --app.")
    if check and migration.changes:
        complain("The database is not ready. As the schema's owner, run: turnlog migrate")
        raise typer.Exit(1)


def _show(migration: "Migration", verb: str, *, as_json: bool) -> None:
    for sentence in migration.notes:
        note(sentence)
    if as_json:
        print_json(migration)
        return
    for line in [f"{verb}: {change}" for change in migration.changes] or ["Nothing is missing."]:
        say(one_line(line))
