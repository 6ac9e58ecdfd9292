"""`turnlog erase`: take content out of the log, for good."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, reading_app, run
from turnlog.cli.terminal import complain, note, one_line, print_json, say
from turnlog.commands.times import moment, spelled_out

if TYPE_CHECKING:
    from turnlog.commands.erasure.receipt import Receipt, Scope

_COUNTS = ("conversations", "turns", "attachments", "strategies", "experiments", "memory_changes", "records", "events")
_RETRY = " Run the same command again to finish."


def erase(
    tenant_id: Annotated[str | None, typer.Option(metavar="T", help="This tenant.")] = None,
    user_id: Annotated[str | None, typer.Option(metavar="U", help="Only this user of the tenant.")] = None,
    stream_id: Annotated[str | None, typer.Option(metavar="S", help="Only this conversation of the user.")] = None,
    idle_since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only conversations idle since then: a date (UTC), 90d or 6mo.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Really erase. It can't be undone.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would go, and erase nothing.")] = False,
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
    words = _in_words(scope, spelled_out(idle_since or ""))
    if not yes and not dry_run:
        # Not through `complain`, which would take an id such as ldap:ada@corp for a password and hide part of it.
        note(f"turnlog: This would erase {words}, for good. Add --yes to do it, or --dry-run to count.")
        raise typer.Exit(2)

    async def work() -> "Receipt":
        async with reading_app(app, dsn) as opened:
            if dry_run:
                return await opened.preview_erase(**asdict(scope))
            own = {projector.name for projector in inside(opened).parts.read_models.projectors()}
            filled = {status.name for status in await opened.projector_status() if status.position} - own
            receipt = await opened.erase(**asdict(scope), vacuum=not no_vacuum)
            if emptied := {status.name for status in await opened.projector_status() if not status.position} & filled:
                names = ", ".join(sorted(emptied))
                note(f"Emptied {names}, which a worker will fill again. With --app, they obey the erasure instead.")
            return receipt

    receipt = run(work())
    if as_json:
        print_json({**dict(receipt), "dry_run": True} if dry_run else receipt)
    elif dry_run:
        _show_preview(words, receipt)
    else:
        _show(words, receipt)
    for sentence in receipt.damage:
        note(sentence)
    if receipt.pending:
        # One that ends in a hint has no full stop, and the next would read as more of its command.
        sentences = " ".join(f"{sentence.removesuffix('.')}." for sentence in receipt.pending)
        complain(sentences + (_RETRY if receipt.can_retry else ""))
        raise typer.Exit(1)


def _in_words(scope: "Scope", length: str | None) -> str:
    names = {"conversation": scope.stream_id, "user": scope.user_id, "tenant": scope.tenant_id}
    parts = [f"{kind} {name!r}" for kind, name in names.items() if name is not None]
    if scope.idle_since:
        when = f"{scope.idle_since:%Y-%m-%d %H:%M} UTC" + (f" ({length} ago)" if length else "")
        return f"the conversations idle since {when} of {' of '.join(parts) or 'everyone'}"
    return " of ".join(parts)


def _show(words: str, receipt: "Receipt") -> None:
    if receipt.events or not receipt.erasure_ids:
        verb = "Erased" if receipt.events else "Found nothing to erase for"
    else:
        verb = "Tried to finish the erasure of" if receipt.pending else "Finished the erasure of"
    say(one_line(f"{verb} {words}, at {receipt.erased_at:%Y-%m-%d %H:%M:%S} UTC."))
    _show_counts(receipt)
    say(f"  {'files overwritten':<22}{'yes' if receipt.files_overwritten else 'no'}")


def _show_preview(words: str, receipt: "Receipt") -> None:
    verb = "Would erase" if receipt.events else "Would find nothing to erase for"
    say(one_line(f"{verb} {words}. Nothing was erased."))
    _show_counts(receipt)


def _show_counts(receipt: "Receipt") -> None:
    lines = {name.replace("_", " "): getattr(receipt, name) for name in _COUNTS}
    lines |= {"turns stopped": receipt.stopped_turns, "turns kept for forks": receipt.kept_turns}
    for name, count in lines.items():
        if count:
            say(f"  {name:<22}{count:,}")
