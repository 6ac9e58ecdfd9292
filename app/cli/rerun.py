"""`turnlog rerun`: run one recorded turn again and show the difference, or many and sum them up."""

import contextlib
import json
import os
from typing import TYPE_CHECKING, Annotated, Any, TextIO, cast

import typer

from turnlog.cli import log_filters as filter_options
from turnlog.cli.common import AppOption, DsnOption, JsonOption, build_app, inside, load_named, run
from turnlog.cli.reading import SinceOption, TenantOption, UntilOption, UserOption
from turnlog.cli.request import found_turn
from turnlog.cli.rerun_batch import AS_RECORDED, Batch, json_line
from turnlog.cli.terminal import complain, console, note, one_line, print_json, reserved_stdout, safe, say, sentence
from turnlog.commands.times import period
from turnlog.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from turnlog.commands.debugging.batch import Check
    from turnlog.commands.debugging.report import Rerun, Side
    from turnlog.commands.debugging.verdict import Verdict

_USUAL_LAST = 50


def rerun(
    operation: Annotated[
        str | None,
        typer.Argument(metavar="OPERATION", help="An operation id, or an export file for its last turn."),
    ] = None,
    app: AppOption = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Ask this model, and show both answers and costs.")
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="MODULE:ATTR", help="A function that takes each result: True, or False or a reason."),
    ] = None,
    last: Annotated[
        int | None,
        typer.Option(
            "--last", "--limit", "-n", metavar="N", min=0, help="The newest N turns that match; 0 for all. Else 50."
        ),
    ] = None,
    tenant_id: TenantOption = None,
    user_id: UserOption = None,
    stream_id: filter_options.StreamOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    status: filter_options.StatusOption = None,
    recorded_model: Annotated[str | None, typer.Option(help="Only turns whose model's id holds this text.")] = None,
    tool: filter_options.ToolOption = None,
    tool_failed: filter_options.ToolFailedOption = False,
    metadata: filter_options.MetadataOption = None,
    text: filter_options.TextOption = None,
    rating: filter_options.RatingOption = None,
    before: Annotated[int | None, typer.Option(metavar="CURSOR", help="Only turns before this one's cursor.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="How many turns run at once. Else 4.")] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Give up one of many turns after this long. Else 60, or 600 with --model."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the matching turns and their model calls, and run none.")
    ] = False,
    dsn: DsnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a turn again and show the first difference, or many and sum them up.

    It uses a scratch store and the recorded model replies and tool results, so it costs nothing and changes nothing.
    Without --app, the system prompt and tools are the recorded ones.

    In place of OPERATION, --last or a filter picks many turns, as in turnlog log, and --json prints a line for each. It
    exits 1 if a turn differs, fails the check or can't be rerun, or if none matches.
    """
    _refuse_blanks(tenant_id=tenant_id, user_id=user_id, stream_id=stream_id, since=since, until=until, status=status)
    _refuse_blanks(recorded_model=recorded_model, tool=tool, text=text, rating=rating, model=model, check=check)
    start, end = period(since, until)
    named = {"tenant_id": tenant_id, "user_id": user_id, "stream_id": stream_id, "since": start, "until": end}
    what = {"status": status, "model": recorded_model, "tool": tool, "tool_failed": tool_failed or None, "text": text}
    more = {"metadata": filter_options.metadata_pairs(metadata) or None, "rating": rating, "before": before}
    filters: dict[str, Any] = {name: value for name, value in {**named, **what, **more}.items() if value is not None}
    many = bool(filters) or last is not None
    if operation is None and not many:
        raise InvalidInputError("Name a turn, or pick many with --last N or a filter. See: turnlog rerun --help")
    if operation is not None and many:
        dsn, operation = _export_file(operation, dsn), None
    if not many and (dry_run or concurrency is not None or timeout is not None):
        raise InvalidInputError("--concurrency, --timeout and --dry-run are for many turns, which --last N picks.")

    with reserved_stdout() if as_json else contextlib.nullcontext() as json_out:
        judge = _load_check(check)
        if operation is not None:
            ok = _rerun_one(operation, app, dsn, model, judge, json_out)
        else:
            from turnlog.commands.debugging.batch import Judging

            judging = Judging.of(judge, concurrency, timeout, live=model is not None)
            batch = Batch(app, dsn, model, check, judging, json_out)
            limit = _USUAL_LAST if last is None else last
            ok = batch.run(filters, limit, says_more=last is None, dry_run=dry_run)
    if not ok:
        raise typer.Exit(1)


def _refuse_blanks(**options: str | None) -> None:
    """An unset shell variable must not widen a filter to every turn."""
    from turnlog.domain.search import Search

    for name, value in options.items():
        if value is not None and not value.strip():
            raise InvalidInputError(f"--{name.replace('_', '-')} is blank. Give it a value, or leave it out.")
        if name == "text" and value and not Search(value):
            raise InvalidInputError("--text has no word to look for, so it would match every turn.")


def _export_file(operation: str, dsn: str | None) -> str:
    from turnlog.adapters.export.files import is_export

    if dsn is None and is_export(operation):
        return operation
    if dsn is None and os.path.isfile(operation):
        raise InvalidInputError(f"{operation} is not an export file. Give a database with --dsn.")
    raise InvalidInputError("OPERATION names one turn, and --last and the filters pick many. Give one or the other.")


def _load_check(reference: str | None) -> "Check | None":
    from turnlog.commands.runtime.callbacks import check_callback

    if reference is None:
        return None
    return cast("Check", check_callback("--check", load_named("--check", reference, "shop:polite"), "result"))


def _rerun_one(
    operation: str, app: str | None, dsn: str | None, model: str | None, check: "Check | None", json_out: TextIO | None
) -> bool:
    todays = build_app(app)

    async def work() -> "tuple[Rerun, Verdict]":
        from turnlog.commands.debugging.batch import checked
        from turnlog.reruns import rerun_turn

        async with found_turn(operation, app, dsn) as (store, operation_id):
            result = await rerun_turn(inside(todays), store, operation_id, model, as_recorded=app is None)
        return result, await checked(result, check)

    result, verdict = run(work())
    if json_out:
        print_json(json_line(verdict) if check else result, file=json_out)
    elif result.live:
        _show_side_by_side(result)
    elif result.difference:
        say(str(result.difference))
    elif result.recorded.status == "completed":
        say("No difference.")
    else:
        say(f"No difference up to its last request. The recorded turn ended as {result.recorded.status}.")
    if check and not json_out:
        say(f"Check: {one_line(verdict.check_said or 'passed.')}")
    if app is None:
        note(AS_RECORDED)
    if result.live and not result.ok:
        complain(result.rerun.error or "The model did not answer.")
    elif verdict.problem == "no_answer":
        note(verdict.reason or "")
    return verdict.ok if check else result.ok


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
        "stopped by": side.stop_reason if side.stop_reason in ("max_tokens", "refusal") else "",
        "tokens": f"{side.input_tokens:,} in, {side.output_tokens:,} out",
        "cost": "unknown" if side.cost_usd is None else f"${side.cost_usd:.6f}",
        "tools": "\n".join(
            f"{one_line(text, 200)} ({call.outcome})" for text, call in zip(calls, side.tool_calls, strict=True)
        ),
        "error": sentence(side.error or ""),
        "answer": safe(side.text),
    }
