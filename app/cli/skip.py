"""`turnlog skip`: get a projector or a consumer past an event."""

import shlex
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, reading_app, run
from turnlog.cli.terminal import note, one_line, print_json, say
from turnlog.domain.errors import InvalidInputError, ProjectorError

if TYPE_CHECKING:
    from turnlog.commands.operating.skip import Skipped


def skip(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A read model or a consumer.")],
    position: Annotated[int, typer.Option(metavar="N", min=1, help="The event's, as `status` gives it.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is kept for good, so quote no user.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take an earlier skip back.")] = False,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a projector or a consumer pass over one event.

    That is logged, and rebuild and verify obey it.
    """

    async def work() -> "Skipped":
        async with reading_app(app, dsn) as opened:
            skipped = await opened.skip(name, position, reason=reason, undo=undo)
            # So that `status` shows at once whether it gets any further, even with no worker up.
            with suppress(InvalidInputError, ProjectorError):
                await inside(opened).parts.read_models.catch_up(name)
            return skipped

    skipped = run(work())
    if as_json:
        print_json(skipped)
    else:
        say(one_line(f"{name} {'no longer' if undo else 'now'} skips {skipped.type} {skipped.reference}."))
    quoted = shlex.quote(name)
    if skipped.was_passed and not skipped.is_consumer:
        note(f"It is already past that event, so its tables are wrong until you run: turnlog rebuild {quoted}")
    elif skipped.was_passed and undo:
        note(f"It is past that event. Give it all from there again with: turnlog seek {quoted} --position {position}")
    elif skipped.was_passed:
        note("It has already had that event.")
