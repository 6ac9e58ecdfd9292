"""`turnlog rerun`: run a recorded turn again, and show the difference."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, build_app, inside, run
from turnlog.cli.request import OperationArgument, found_turn
from turnlog.cli.terminal import complain, console, note, one_line, print_json, safe, say, sentence

if TYPE_CHECKING:
    from turnlog.commands.debugging.report import Rerun, Side


def rerun(
    operation: OperationArgument,
    app: AppOption = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Ask this model, and show both answers and costs.")
    ] = None,
    dsn: DsnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a turn again and show the first difference.

    It uses a scratch store and the recorded model replies and tool results, so it costs nothing and changes nothing.
    It exits 1 if there is a difference. Without --app, the system prompt and tools are the recorded ones.
    """
    todays = build_app(app)

    async def work() -> "Rerun":
        from turnlog.reruns import rerun_turn

        async with found_turn(operation, app, dsn) as (store, operation_id):
            return await rerun_turn(inside(todays), store, operation_id, model, as_recorded=app is None)

    result = run(work())
    if as_json:
        print_json(result)
    elif result.live:
        _show_side_by_side(result)
    elif result.difference:
        say(str(result.difference))
    elif result.recorded.status == "completed":
        say("No difference.")
    else:
        say(f"No difference up to its last request. The recorded turn ended as {result.recorded.status}.")
    if app is None:
        note("The system prompt and tools were the recorded ones. To try today's, add --app MODULE:ATTR.")
    if result.live and not result.ok:
        complain(result.rerun.error or "The model did not answer.")
    if not result.ok:
        raise typer.Exit(1)


def _show_side_by_side(result: "Rerun") -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=True)
    table.add_column("", no_wrap=True)
    for heading in ("recorded", "rerun"):
        table.add_column(heading, overflow="fold", ratio=1)
    recorded, again = _cells(result.recorded), _cells(result.rerun)
    for label in recorded:
        if recorded[label] or again[label]:
            table.add_row(label, recorded[label], again[label])
    console().print(table, soft_wrap=False)


def _cells(side: "Side") -> dict[str, str]:
    calls = (f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in side.tool_calls)
    return {
        "model": one_line(side.model or ""),
        "status": side.status,
        "tokens": f"{side.input_tokens:,} in, {side.output_tokens:,} out",
        "cost": "unknown" if side.cost_usd is None else f"${side.cost_usd:.6f}",
        "tools": "\n".join(
            f"{one_line(text, 200)} ({call.outcome})" for text, call in zip(calls, side.tool_calls, strict=True)
        ),
        "error": sentence(side.error or ""),
        "answer": safe(side.text),
    }
