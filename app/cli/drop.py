"""`turnlog drop`: remove a read model or a consumer that the code no longer has."""

from typing import Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.terminal import one_line, print_json, say
from turnlog.domain.errors import InvalidInputError


def drop(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A read model or a consumer.")],
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a read model or a consumer that is no longer in your code.

    It drops the tables and views, or the stored position. The log stays as it is.
    """
    if app is None:
        raise InvalidInputError("Give --app, which shows that your code no longer has it.")

    async def work() -> None:
        async with reading_app(app, dsn) as opened:
            await opened.drop(name)

    run(work())
    if as_json:
        print_json({"dropped": name})
    else:
        say(one_line(f"Dropped {name}."))
