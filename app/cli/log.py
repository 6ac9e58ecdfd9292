"""`turnlog log`: find turns."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, run
from turnlog.cli.reading import SinceOption, TenantOption, UntilOption, UserOption, dollars, log_or_export
from turnlog.cli.terminal import note, one_line, print_json, print_table
from turnlog.cli.times import period
from turnlog.cli.tree_columns import tree_columns
from turnlog.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from turnlog.commands.debugging.outline import Awaited
    from turnlog.projections.streams.views import OperationView

_HEADERS = ("STARTED (UTC)", "OPERATION", "USER", "STREAM", "STATUS", "MODEL", "TOKENS", "COST")
_LONGEST_MESSAGE = 60


def log(
    tenant_id: TenantOption = None,
    user_id: UserOption = None,
    stream_id: Annotated[str | None, typer.Option(metavar="S", help="Only this conversation.")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    status: Annotated[str | None, typer.Option(help="active, waiting, completed, failed or cancelled.")] = None,
    model: Annotated[str | None, typer.Option(help="Only models whose id holds this text.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only turns that called this tool.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only turns with this metadata. May be repeated.")
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(help="Look for this, in any case, in messages, answers, errors, tool calls and your events."),
    ] = None,
    rating: Annotated[str | None, typer.Option(help="Only turns whose latest rating is up, or down.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="The most turns to show; 0 for all.")] = 50,
    before: Annotated[int | None, typer.Option(metavar="CURSOR", help="Go on from an earlier page.")] = None,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find turns, newest first."""
    start, end = period(since, until)
    wanted = _pairs(metadata or [])

    async def find() -> "tuple[list[OperationView], dict[str, list[Awaited]]]":
        from turnlog.commands.debugging.outline import outlines

        async with log_or_export(app, dsn) as opened:
            await inside(opened).parts.read_models.catch_up("streams")
            found = await opened.log(
                tenant_id=tenant_id,
                user_id=user_id,
                stream_id=stream_id,
                since=start,
                until=end,
                status=status,
                model=model,
                tool=tool,
                metadata=wanted,
                text=text,
                rating=rating,
                limit=limit + 1 if limit else None,
                before=before,
            )
            waiting = [turn.operation_id for turn in found if turn.ended_at is None]
            read = await inside(opened).parts.store.admin.read(lambda rows: outlines(rows, waiting))
            return found, {key: [*outline.awaited.values()] for key, outline in read.items() if outline.awaited}

    found, awaited = run(find())
    turns = found[: limit or None]
    if start or end:
        edges = [f"{word} {edge:%Y-%m-%d %H:%M:%S}" for word, edge in (("from", start), ("to", end)) if edge]
        note(f"Turns begun {' '.join(edges)} UTC.")
    if as_json:
        print_json([_with_waits(turn, awaited.get(turn.operation_id)) for turn in turns])
    elif turns:
        _show(turns, awaited)
    else:
        note("No turn matches.")
    if len(found) > len(turns):
        note(f"There are more. Add: --before {turns[-1].cursor}")


def _pairs(items: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = item.partition("=")
        if not equals or pairs.setdefault(key, value) != value:
            raise InvalidInputError(f"--metadata takes KEY=VALUE, with one value for each key, not {item!r}.")
    return pairs


def _with_waits(turn: "OperationView", calls: "list[Awaited] | None") -> object:
    return {**dict(turn), "waits_for": calls} if calls else turn


def _show(turns: "list[OperationView]", awaited: "dict[str, list[Awaited]]") -> None:
    parents = {turn.operation_id: turn.parent_id for turn in turns}
    more = tree_columns([*parents], parents, awaited)
    more["message"] = [one_line(turn.text[:4_000], _LONGEST_MESSAGE) for turn in turns]
    rows = ((*_row(turn), *cells) for turn, *cells in zip(turns, *more.values(), strict=True))
    print_table((*_HEADERS, *map(str.upper, more)), rows, right=("TOKENS", "COST"))


def _row(turn: "OperationView") -> tuple[object, ...]:
    return (
        f"{turn.created_at:%Y-%m-%d %H:%M:%S}",
        turn.operation_id,
        f"{turn.tenant_id}/{turn.user_id}",
        turn.stream_id,
        turn.status,
        turn.model,
        f"{turn.usage.input_tokens + turn.usage.output_tokens:,}",
        dollars(turn.usage),
    )
