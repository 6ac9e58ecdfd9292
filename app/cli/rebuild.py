"""`turnlog rebuild`: fold the log into new read models."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli import progress
from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.terminal import note, print_json, say

if TYPE_CHECKING:
    from turnlog.commands.operating.rebuild import Rebuilt


def rebuild(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Read models; all by default.")] = None,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rebuild read models from the log.

    Turns and queries go on meanwhile, and stopping it harms nothing. Your own projectors need --app.
    """

    async def work() -> "tuple[Rebuilt, set[str]]":
        async with reading_app(app, dsn) as opened:
            with progress.shown("Rebuilding") as report:
                rebuilt = await opened.rebuild(*names or (), progress=report)
            return rebuilt, {status.name for status in await opened.projector_status()}

    rebuilt, stored = run(work())
    if as_json:
        print_json(rebuilt)
    else:
        say(f"Rebuilt {', '.join(rebuilt.names)} up to position {rebuilt.position:,} in {rebuilt.seconds:.1f} s.")
    for sentence in rebuilt.notes:
        note(sentence)
    if not names and (others := stored.difference(rebuilt.names)):
        note(f"Not rebuilt, for want of their projectors (see --app): {', '.join(sorted(others))}.")
