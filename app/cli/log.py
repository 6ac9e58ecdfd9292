"""`turnlog log`: find turns."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, run
from turnlog.cli.log_filters import (
    MODEL_HELP,
    MetadataOption,
    RatingOption,
    StatusOption,
    StreamOption,
    TextOption,
    ToolFailedOption,
    ToolOption,
    metadata_pairs,
)
from turnlog.cli.reading import SinceOption, TenantOption, UntilOption, UserOption, dollars, log_or_export
from turnlog.cli.terminal import note, one_line, print_json, print_table
from turnlog.cli.tree_columns import tree_columns
from turnlog.commands.times import period

if TYPE_CHECKING:
    from turnlog.commands.debugging.outline import Awaited
    from turnlog.projections.streams.views import OperationView

_HEADERS = ("STARTED (UTC)", "OPERATION", "USER", "STREAM", "STATUS", "MODEL", "TOKENS", "COST")
_LONGEST_MESSAGE = 60


def log(
    tenant_id: TenantOption = None,
    user_id: UserOption = None,
    stream_id: StreamOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    status: StatusOption = None,
    model: Annotated[str | None, typer.Option(help=MODEL_HELP)] = None,
    tool: ToolOption = None,
    tool_failed: ToolFailedOption = False,
    metadata: MetadataOption = None,
    text: TextOption = None,
    rating: RatingOption = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="The most turns to show; 0 for all.")] = 50,
    before: Annotated[int | None, typer.Option(metavar="CURSOR", help="Go on from an earlier page.")] = None,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find turns, newest first."""
    start, end = period(since, until)
    wanted = metadata_pairs(metadata)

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
                tool_failed=tool_failed,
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


def _with_waits(turn: "OperationView", calls: "list[Awaited] | None") -> object:
    return {**dict(turn), "waits_for": calls} if calls else turn


def _show(turns: "list[OperationView]", awaited: "dict[str, list[Awaited]]") -> None:
    parents = {turn.operation_id: turn.parent_id for turn in turns}
    more = tree_columns([*parents], parents, awaited)
    if any(failed := [_failed_calls(turn) for turn in turns]):
        more["failed calls"] = failed
    more["message"] = [one_line(turn.text[:4_000], _LONGEST_MESSAGE) for turn in turns]
    if any(found := [_found_elsewhere(turn) for turn in turns]):
        more["found"] = found
    rows = ((*_row(turn), *cells) for turn, *cells in zip(turns, *more.values(), strict=True))
    print_table((*_HEADERS, *map(str.upper, more)), rows, right=("TOKENS", "COST"))


def _failed_calls(turn: "OperationView") -> str:
    from turnlog.projections.streams.operations import failed_calls

    names = dict.fromkeys(call.name for call in failed_calls(turn))
    return one_line(", ".join(names), _LONGEST_MESSAGE)


def _found_elsewhere(turn: "OperationView") -> str:
    """A search's excerpt, unless the message's column shows it whole."""
    is_shown = len(turn.text) <= _LONGEST_MESSAGE and turn.excerpt == " ".join(turn.text.split())
    return "" if is_shown else one_line(turn.excerpt or "", _LONGEST_MESSAGE)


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
