"""`turnlog replay`: show what happened, from the log alone."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, run
from turnlog.cli.hints import pasteable
from turnlog.cli.reading import listing_hint, log_or_export
from turnlog.cli.references import resolve
from turnlog.cli.terminal import note, print_json
from turnlog.domain.errors import NotFoundError

if TYPE_CHECKING:
    from turnlog.commands.debugging.replay import Replay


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
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a turn or a conversation as a timeline, with each child under its call.

    It calls no model or tool, and writes nothing. An ID such as op_1a2b@9 stops at that version, as --until does.
    """

    async def work() -> None:
        from turnlog.adapters.export.files import is_export
        from turnlog.commands.debugging.replay import Replay

        # A stream id may also name an unrelated file. A .jsonl file counts as an export, so a broken one is reported.
        whole_file = is_export(subject) or (subject.endswith(".jsonl") and os.path.isfile(subject))
        source = subject if whole_file else dsn
        exported = whole_file or bool(dsn and is_export(dsn))
        async with log_or_export(app, source, exported=exported) as opened:
            store = inside(opened).parts.store
            wanted, version = (None, None) if whole_file else await resolve(store, subject, tenant_id, user_id)
            live, classes = follow and not exported, inside(opened).setup.events
            events = Replay(store, wanted, tenant_id, user_id, until or version, speed, live, classes)
            try:
                await _show(events, as_json=as_json, full=full)
            except NotFoundError as error:
                where = source if exported else store.location
                raise NotFoundError(f"{str(error).rstrip('.')} in {where}. {listing_hint(store)}") from error
            if wanted and version and not until and not await store.admin.read(lambda it: it.position(wanted, version)):
                note(f"{wanted} has no event {version}.")

    run(work())


async def _show(events: "Replay", *, as_json: bool, full: bool) -> None:
    if as_json:
        async for item in events:
            print_json(item.to_dict())
        return
    from turnlog.cli.timeline import Timeline
    from turnlog.domain.events.turn import ErrorEvent, NoticeEvent

    timeline = Timeline(full=full)
    async for item in events:
        if isinstance(event := item.event, ErrorEvent | NoticeEvent):
            item = replace(item, event=event.model_copy(update={"message": pasteable(event.message)}))
        timeline.show(item)
    timeline.finish(stopped=events.until is not None)
