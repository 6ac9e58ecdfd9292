"""`turnlog seek`: start a consumer again from a position."""

from typing import Annotated, Any

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.terminal import one_line, print_json, say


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

    async def work() -> int:
        async with reading_app(app, dsn) as opened:
            return await opened.seek(name, wanted)

    first = run(work())
    if as_json:
        print_json({"name": name, "position": first})
    else:
        say(one_line(f"{name} goes on from position {first}."))
