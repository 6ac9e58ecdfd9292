"""`turnlog request`: print what a model was sent."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, run
from turnlog.cli.reading import listing_hint, log_or_export
from turnlog.cli.references import named_turn
from turnlog.cli.terminal import note, print_json
from turnlog.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from turnlog.commands.debugging.past_request import PastRequest
    from turnlog.commands.ports.store import EventStore

OperationArgument = Annotated[
    str, typer.Argument(metavar="OPERATION", help="An operation id, or an export file for its last turn.")
]


def request(
    operation: OperationArgument,
    attempt: Annotated[int | None, typer.Option(metavar="N", min=1, help="From 1. The default is the last.")] = None,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the exact body of a model request.

    It is rebuilt from the log and checked against its digest. --dsn may name an export file, and --json prints one
    line.
    """

    async def work() -> "PastRequest":
        from turnlog.commands.debugging.past_request import past_request

        async with found_turn(operation, app, dsn) as (store, operation_id):
            return await store.admin.read(lambda rows: past_request(rows, operation_id, attempt))

    past = run(work())
    print_json(past.body, indent=None if as_json else 2)
    if not past.in_order:
        note("The order in which its keys were sent was not logged, so they are sorted here.")
    if past.observed and past.observed.match == "mismatched":
        note("This is what left the SDK. Its text differs from the transcript that the turn meant to send.")


@contextlib.asynccontextmanager
async def found_turn(operation: str, app: str | None, dsn: str | None) -> AsyncIterator[tuple["EventStore", str]]:
    """The store that holds the turn, which may be an export file's, and the turn's id."""
    from turnlog.adapters.export.files import is_export
    from turnlog.exports import last_asked_turn

    whole_file = os.path.isfile(operation)
    if whole_file and not is_export(operation):
        raise InvalidInputError(f"{operation} is not an export file. Give a database with --dsn, and a turn's id.")
    async with log_or_export(app, operation if whole_file else dsn, redis_url="") as opened:
        store = inside(opened).parts.store
        if whole_file:
            yield store, await last_asked_turn(store)
        else:
            where = dsn if dsn and is_export(dsn) else store.location
            yield store, await named_turn(store, operation, where=where, hint=listing_hint(store))
