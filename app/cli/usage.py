"""`turnlog usage`: tokens and cost."""

from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, run
from turnlog.cli.reading import SinceOption, TenantOption, UntilOption, UserOption, dollars, log_or_export
from turnlog.cli.terminal import note, print_json, print_table
from turnlog.commands.times import whole_days

if TYPE_CHECKING:
    from turnlog.projections.columns import Tokens
    from turnlog.projections.usage import UsageRow

_NUMBERS = ("CALLS", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST")


def usage(
    tenant_id: TenantOption = None,
    user_id: UserOption = None,
    model: Annotated[str | None, typer.Option(help="Only the model with this id.")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    by: Annotated[str, typer.Option(metavar="GROUPS", help="What to group by.")] = "tenant,user,model,day",
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show tokens and cost, for whole days in UTC.

    --since 7d is seven days, of which today is the last.
    """
    from turnlog.projections.usage import GROUPS, overall

    start, end = whole_days(since, until)
    groups = by.lower().replace(",", " ").split()

    async def read() -> "list[UsageRow]":
        async with log_or_export(app, dsn) as opened:
            await inside(opened).parts.read_models.catch_up("usage")
            return await opened.usage(
                tenant_id=tenant_id, user_id=user_id, model=model, since=start, until=end, by=groups
            )

    rows = run(read())
    note(_range_in_words(start, end))
    if as_json:
        print_json(rows)
        return
    if not rows:
        note("No usage matches.")
        return
    shown = [name for name in GROUPS if name in groups]
    lines = [[*(_groups(row)[name] for name in shown), *_numbers(row)] for row in rows]
    total = overall(rows)
    if len(rows) > 1:
        lines.append(["total", *[""] * (len(shown) - 1), *_numbers(total)])
    print_table([*map(str.upper, shown), *_NUMBERS], lines, right=_NUMBERS)
    if total.unpriced_calls:
        note(f"? stands for calls whose price is unknown: {total.unpriced_calls:,}.")
    if total.estimated_calls:
        note(f"Calls whose tokens are estimated: {total.estimated_calls:,}.")


def _range_in_words(first: date | None, last: date | None) -> str:
    last = last or max(datetime.now(UTC).date(), first or date.min)
    if first is None:
        return f"Usage of all days up to {last}, in UTC."
    days = (last - first).days + 1
    return f"Usage from {first} to {last}: {days:,} day{'s' * (days != 1)}, in UTC."


def _groups(row: "UsageRow") -> dict[str, object]:
    return {"tenant": row.tenant_id, "user": row.user_id or "(erased)", "model": row.model, "day": row.day}


def _numbers(used: "Tokens") -> list[str]:
    counts = (used.calls, used.input_tokens, used.cache_read_tokens, used.cache_write_tokens, used.output_tokens)
    return [*(f"{count:,}" for count in counts), dollars(used)]
