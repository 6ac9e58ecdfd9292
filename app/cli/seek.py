"""`turnlog seek`: start a consumer again from a position."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.terminal import note, one_line, print_json, say

if TYPE_CHECKING:
    from turnlog.commands.operating.skip import Moved


def seek(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A consumer.")],
    position: Annotated[
        str, typer.Option(metavar="N", help="Of the first event that it is to get, or beginning or end.")
    ],
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a consumer again from a position.

    It may be running. An earlier position gives it events again, and a later one passes over some.
    """
    wanted: Any = int(position) if position.isdecimal() and len(position) < 20 else position

    async def work() -> "Moved":
        async with reading_app(app, dsn) as opened:
            return await opened.seek(name, wanted)

    moved = run(work())
    if as_json:
        print_json(moved)
    else:
        say(one_line(f"{name} goes on from position {moved.position}."))
    if moved.passed_erasure:
        hint = f"turnlog events --type erased --after {moved.passed_erasure - 1}"
        note(f"It passes over erasures, so delete what it kept of those yourself. See them with: {hint}")
