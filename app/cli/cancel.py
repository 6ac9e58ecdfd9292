"""`turnlog cancel`: stop a turn."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, reading_app, run
from turnlog.cli.references import named_turn
from turnlog.cli.terminal import print_json, say
from turnlog.domain.errors import NotFoundError

if TYPE_CHECKING:
    from turnlog import Turnlog

_WAIT_SECONDS = 3


def cancel(
    operation_id: Annotated[str, typer.Argument(metavar="OPERATION", help="The turn, from turnlog status.")],
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop a turn, wherever it runs.

    What it has said so far is kept. If no worker is up, the next one that starts ends it.
    """
    operation_id, cancelled, status = run(_cancel(reading_app(app, dsn), operation_id))
    if as_json:
        print_json({"operation_id": operation_id, "cancelled": cancelled, "status": status})
    elif not cancelled:
        say(f"{operation_id} was already over: {status}.")
    elif status is None:
        say(f"The cancel is recorded. {operation_id} ends as soon as a worker sees it.")
    else:
        say(f"{operation_id} has ended: {status}.")


async def _cancel(app: "Turnlog", given: str) -> tuple[str, bool, str | None]:
    import asyncio

    from turnlog.domain.owner import OPERATOR

    async with app:
        parts, status = inside(app).parts, None
        hint = "List the live ones with: turnlog status"
        operation_id = await named_turn(parts.store, given, where=parts.store.location, hint=hint)
        if not await parts.store.admin.read(lambda rows: rows.live([operation_id])):
            raise NotFoundError(f"No turn {operation_id} in {parts.store.location}: it has been erased. {hint}")
        cancelled = await app.cancel(operation_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS if cancelled else None):
                status = (await parts.turns.wait(OPERATOR, operation_id)).status
        return operation_id, cancelled, None if status == "waiting" else status
