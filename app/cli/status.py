"""`turnlog status`: the stores, the unfinished turns and the projectors' lag."""

from typing import TYPE_CHECKING

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, reading_app, run
from turnlog.cli.hints import pasteable
from turnlog.cli.terminal import complain, one_line, print_json, print_table, say
from turnlog.domain.errors import StoreUnavailableError

if TYPE_CHECKING:
    from turnlog.commands.operating.status import Status

_MOST_ROWS = 50


def status(dsn: DsnOption = None, app: AppOption = None, as_json: JsonOption = False) -> None:
    """Show the stores, live turns and projector lag.

    It stores nothing, and exits 1 if a write would fail, Redis can't be used or a projector has failed.
    """
    found = run(_status(app, dsn))
    if as_json:
        print_json(found.model_copy(update={"error": found.error and pasteable(found.error)}))
    else:
        _show(found)
    if trouble := _trouble(found, has_app=app is not None):
        complain(trouble)
        raise typer.Exit(1)


async def _status(app: str | None, dsn: str | None) -> "Status":
    from turnlog.commands.operating.status import Status

    try:
        async with reading_app(app, dsn) as opened:
            return await opened.status()
    except StoreUnavailableError as error:
        return Status(ready=False, stores={"database": False}, error=str(error))


def _show(found: "Status") -> None:
    database = "ok" if found.ready else "not writable" if found.stores["database"] else "unreachable"
    redis = f", redis {'ok' if found.stores['redis'] else 'unusable'}" if "redis" in found.stores else ""
    say(f"Stores: database {database}{redis}")
    if found.turns is None:
        return
    say("Turns: " + ", ".join(f"{count:,} {state}" for state, count in found.turns))
    if found.unfinished:
        say()
        rows = [
            (
                turn.operation_id,
                turn.state + ", cancelling" * turn.cancelled,
                turn.tenant_id,
                turn.app,
                turn.worker or "",
            )
            for turn in found.unfinished[:_MOST_ROWS]
        ]
        print_table(("operation", "state", "tenant", "application", "worker"), rows)
        if len(found.unfinished) > _MOST_ROWS:
            say(f"... and {len(found.unfinished) - _MOST_ROWS:,} more, which --json lists.")
    say()
    lags = [
        (lag.name, lag.state, f"{lag.lag_events:,}", f"{lag.lag_seconds:.1f}", one_line(lag.error or "", 80))
        for lag in found.projectors
    ]
    behind = ("events behind", "seconds behind")
    print_table(("projector", "state", *behind, "error"), lags, right=behind)


def _trouble(found: "Status", *, has_app: bool) -> str | None:
    if found.error:
        return found.error
    if failed := [projector.name for projector in found.projectors if projector.state == "failed"]:
        own = "" if has_app else " If it is your own, it needs --app."
        return f"The projector {failed[0]} has failed.{own} Once it is mended, run: turnlog rebuild {failed[0]}"
    return found.redis_error and f"{found.redis_error} Turns go on without it."
