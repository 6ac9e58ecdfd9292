"""`turnlog erase`: take content out of the log, for good."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, run
from turnlog.cli.reading import moment, projecting_app
from turnlog.cli.terminal import complain, one_line, print_json, say
from turnlog.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from turnlog.commands.erasure.receipt import Receipt, Scope

_COUNTS = ("conversations", "turns", "attachments", "strategies", "experiments", "memory_changes", "events")


def erase(
    tenant_id: Annotated[str | None, typer.Option(metavar="T", help="This tenant.")] = None,
    user_id: Annotated[str | None, typer.Option(metavar="U", help="Only this user of the tenant.")] = None,
    stream_id: Annotated[str | None, typer.Option(metavar="S", help="Only this conversation of the user.")] = None,
    idle_since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only conversations idle since then: an ISO date (UTC), or 90d.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Really erase. It can't be undone.")] = False,
    no_vacuum: Annotated[
        bool, typer.Option("--no-vacuum", help="Don't rewrite a SQLite file afterwards, which holds up writers.")
    ] = False,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a tenant, a user or conversations, for good.

    Running turns are stopped, and token and cost totals stay. It prints a receipt, and exits 1 if something could not
    be cleared yet.
    """
    from turnlog.commands.erasure.receipt import Scope

    since = None if idle_since is None else moment("--idle-since", idle_since, datetime.now(UTC))
    scope = Scope(tenant_id, user_id, stream_id, since)
    if not yes:
        raise InvalidInputError(f"This would erase {_in_words(scope)}, for good. Add --yes to do it.")

    async def work() -> "Receipt":
        async with projecting_app(app, dsn) as opened:
            return await opened.erase(
                tenant_id=tenant_id, user_id=user_id, stream_id=stream_id, idle_since=since, vacuum=not no_vacuum
            )

    receipt = run(work())
    if as_json:
        print_json(receipt)
    else:
        _show(scope, receipt)
    if receipt.pending:
        complain(f"{' '.join(receipt.pending)} Erase again to finish.")
        raise typer.Exit(1)


def _in_words(scope: "Scope") -> str:
    names = {"conversation": scope.stream_id, "user": scope.user_id, "tenant": scope.tenant_id}
    parts = [f"{kind} {name!r}" for kind, name in names.items() if name is not None]
    if scope.idle_since:
        return (
            f"the conversations idle since {scope.idle_since:%Y-%m-%d %H:%M} UTC of {' of '.join(parts) or 'everyone'}"
        )
    return " of ".join(parts)


def _show(scope: "Scope", receipt: "Receipt") -> None:
    verb = "Erased" if receipt.events else "Found nothing to erase for"
    say(one_line(f"{verb} {_in_words(scope)}, at {receipt.erased_at:%Y-%m-%d %H:%M:%S} UTC."))
    lines = {name.replace("_", " "): getattr(receipt, name) for name in _COUNTS}
    lines |= {"turns stopped": receipt.stopped_turns, "turns kept for forks": receipt.kept_turns}
    for name, count in lines.items():
        if count:
            say(f"  {name:<22}{count:,}")
    say(f"  {'files overwritten':<22}{'yes' if receipt.files_overwritten else 'no'}")
