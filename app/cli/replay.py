"""`turnlog replay`: show what happened, from the log alone."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import DsnOption, JsonOption, reading_app, run
from turnlog.cli.terminal import print_json
from turnlog.domain.errors import NotFoundError

if TYPE_CHECKING:
    from turnlog.commands.replay import Replay


def register(cli: typer.Typer) -> None:
    cli.command("replay")(replay)


def replay(
    subject: Annotated[str, typer.Argument(metavar="ID", help="An operation id, a stream id, or an export file.")],
    until: Annotated[
        int | None, typer.Option(metavar="VERSION", min=1, help="Stop at this version, and show the state there.")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="X", min=0, help="Play at this multiple of the recorded pace.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stay with an unfinished turn until it ends.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Cut nothing short, and show bookkeeping events too.")] = False,
    tenant_id: Annotated[str | None, typer.Option(metavar="T", help="Whose stream, if several have this id.")] = None,
    user_id: Annotated[str | None, typer.Option(metavar="U", help="Whose stream, if several have this id.")] = None,
    dsn: DsnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a turn or a conversation as a timeline.

    It calls no model or tool, and writes nothing.
    """

    async def work() -> None:
        async with reading_app(dsn) as app:
            events = app.replay(subject, tenant_id=tenant_id, user_id=user_id, until=until, speed=speed, follow=follow)
            try:
                await _show(events, as_json=as_json, full=full)
            except NotFoundError as error:
                where = app._open.services.store.location
                hint = f"List turns with: turnlog log --dsn {shlex.quote(where)}"
                raise NotFoundError(f"{str(error).rstrip('.')} in {where}. {hint}") from error

    run(work())


async def _show(events: "Replay", *, as_json: bool, full: bool) -> None:
    if as_json:
        async for item in events:
            print_json(item.to_dict())
        return
    from turnlog.cli.timeline import Timeline

    timeline = Timeline(full=full)
    async for item in events:
        timeline.show(item)
    timeline.finish(stopped=events.until is not None)
