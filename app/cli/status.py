"""`turnlog status`: the stores, the unfinished turns and the projectors' lag."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import typer

from turnlog.adapters.urls import hide_passwords
from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, reading_app, run
from turnlog.cli.hints import pasteable
from turnlog.cli.terminal import complain, one_line, print_json, print_table, say, sentence
from turnlog.cli.tree_columns import tree_columns
from turnlog.domain.errors import StoreUnavailableError

if TYPE_CHECKING:
    from turnlog import Turnlog
    from turnlog.commands.operating.status import Status
    from turnlog.projections.engine import ConsumerStatus, ProjectorStatus

_MOST_ROWS = 50


def status(dsn: DsnOption = None, app: AppOption = None, as_json: JsonOption = False) -> None:
    """Show the stores, live turns, and the lag of projectors and consumers.

    It stores nothing, and exits 1 if a write would fail, Redis can't be used or a projector or consumer has failed.
    """
    found, more = run(_status(app, dsn))
    found = _without_passwords(found)
    if as_json:
        print_json(found.model_copy(update={"error": found.error and pasteable(found.error)}))
    else:
        _show(found, more, has_app=app is not None)
    if trouble := _trouble(found, has_app=app is not None):
        complain(trouble)
        raise typer.Exit(1)


async def _status(app: str | None, dsn: str | None) -> "tuple[Status, dict[str, list[str]]]":
    from turnlog.commands.operating.status import Status

    try:
        async with reading_app(app, dsn) as opened:
            found = await opened.status()
            return found, await _tree_columns(opened, [turn.operation_id for turn in found.unfinished[:_MOST_ROWS]])
    except StoreUnavailableError as error:
        return Status(ready=False, stores={"database": False}, error=str(error)), {}


async def _tree_columns(app: "Turnlog", operation_ids: list[str]) -> dict[str, list[str]]:
    from turnlog.commands.debugging.outline import outlines

    if not operation_ids:  # As when the database does not answer.
        return {}
    found = await inside(app).parts.store.admin.read(lambda rows: outlines(rows, operation_ids))
    parents = {key: outline.opening.parent_id for key, outline in found.items()}
    return tree_columns(operation_ids, parents, {key: outline.awaited.values() for key, outline in found.items()})


def _without_passwords(found: "Status") -> "Status":
    """A host's error may quote the URL that it failed to reach."""

    def hidden(readers: "Iterable[ProjectorStatus | ConsumerStatus]") -> tuple[object, ...]:
        return tuple(one.model_copy(update={"error": one.error and hide_passwords(one.error)}) for one in readers)

    return found.model_copy(update={"projectors": hidden(found.projectors), "consumers": hidden(found.consumers)})


def _show(found: "Status", more: dict[str, list[str]], *, has_app: bool) -> None:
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
                *(cells[place] for cells in more.values()),
            )
            for place, turn in enumerate(found.unfinished[:_MOST_ROWS])
        ]
        print_table(("operation", "state", "tenant", "application", "worker", *more), rows)
        if len(found.unfinished) > _MOST_ROWS:
            say(f"... and {len(found.unfinished) - _MOST_ROWS:,} more, which --json lists.")
    behind = ("events behind", "seconds behind")
    for kind, readers in (("projector", found.projectors), ("consumer", found.consumers)):
        if readers:
            say()
            lags = [
                (
                    _label(lag, readers),
                    lag.state,
                    f"{lag.lag_events:,}",
                    f"{lag.lag_seconds:.1f}",
                    one_line(lag.error or "", 80),
                )
                for lag in readers
            ]
            print_table((kind, "state", *behind, "error"), lags, right=behind)
    for projector in found.projectors:
        if projector.warning:
            say()
            say(sentence(projector.warning))
    for kind, reader in _failed(found):
        say()
        _explain(kind, reader)
        if kind == "projector" and not has_app:
            say("  If the projector is your own, add --app to verify and rebuild.")


def _label(reader: "ProjectorStatus | ConsumerStatus", among: "Sequence[ProjectorStatus | ConsumerStatus]") -> str:
    version = getattr(reader, "version", None)
    if all(getattr(other, "version", None) == version for other in among if other.name == reader.name):
        return reader.name + " (not deployed)" * getattr(reader, "is_spare", False)
    return f"{reader.name} (version {version}{', not deployed' * getattr(reader, 'is_spare', False)})"


def _failed(found: "Status") -> list[tuple[str, "ProjectorStatus | ConsumerStatus"]]:
    readers: list[tuple[str, ProjectorStatus | ConsumerStatus]] = [
        ("projector", one) for one in found.projectors if not one.is_spare
    ]
    readers += [("consumer", one) for one in found.consumers]
    return [(kind, reader) for kind, reader in readers if reader.state == "failed"]


def _explain(kind: str, reader: "ProjectorStatus | ConsumerStatus") -> None:
    """The whole cause, and the commands that get it going again."""
    name, position = shlex.quote(reader.name), reader.failed_at
    if position is None:
        say(sentence(f"The {kind} {reader.name} can't start. {reader.error}"))
        return
    say(one_line(f"The {kind} {reader.name} stopped at position {position}:"))
    say(f"  {one_line(reader.error or '')}")  # It may quote a user, so no hint in it is completed.
    steps = [
        f"See the event with: turnlog events --position {position}",
        *[f"See the wrong rows with: turnlog verify {name} --diff"] * (kind == "projector"),
        f"Deploy a fix, or pass over it with: turnlog skip {name} --position {position} --reason 'It keeps failing.'",
        *[f"If rows are wrong, then run: turnlog rebuild {name}"] * (kind == "projector"),
    ]
    for step in steps:
        say(f"  {sentence(step)}")


def _trouble(found: "Status", *, has_app: bool) -> str | None:
    if found.error:
        return found.error
    for kind, reader in _failed(found):
        if kind == "consumer" or reader.failed_at is None:
            return f"The {kind} {reader.name} has failed."
        own, name = "" if has_app else " If it is your own, it needs --app.", shlex.quote(reader.name)
        return f"The projector {reader.name} has failed.{own} Once it is mended, run: turnlog rebuild {name}"
    return found.redis_error and f"{found.redis_error} Turns go on without it."
