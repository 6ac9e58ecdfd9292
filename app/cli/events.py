"""`turnlog events`: the log, event by event."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.cli.common import AppOption, DsnOption, JsonOption, inside, run
from turnlog.cli.reading import SinceOption, TenantOption, UntilOption, UserOption, log_or_export
from turnlog.cli.terminal import complain, note, one_line, print_json, say
from turnlog.commands.times import period
from turnlog.domain.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from turnlog.commands.debugging.browse import Damaged
    from turnlog.domain.events.base import Logged
    from turnlog.domain.host_events import HostEvents

_LONGEST_DATA = 200
_LAST_POSITION = 2**62


def events(
    position: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=_LAST_POSITION, help="Only this event, shown whole.")
    ] = None,
    after: Annotated[int, typer.Option(metavar="N", min=0, max=_LAST_POSITION, help="Start after this position.")] = 0,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Only this type. May be repeated.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    tenant_id: TenantOption = None,
    user_id: UserOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Then wait for new events.")] = False,
    dsn: DsnOption = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the log's events, oldest first.

    Your own are upcast only with --app. It exits 1 if it met a damaged one.
    """
    start, end = period(since, until)
    if position is not None and (after or follow):
        raise InvalidInputError(f"--position shows one event. To go on from it, give --after {position - 1} instead.")

    def is_wanted(logged: "Logged") -> bool:
        in_time = (not start or logged.timestamp >= start) and (not end or logged.timestamp < end)
        return in_time and logged.identity.matches(tenant_id, user_id)

    async def work() -> tuple[int, int]:
        from turnlog.commands.debugging.browse import Damaged, browse

        shown = damaged = 0
        async with log_or_export(app, dsn) as opened:
            parts, first = inside(opened).parts, position - 1 if position else after
            async for item in browse(parts.store, parts.read_models, first, position, types or None, follow=follow):
                if isinstance(item, Damaged):
                    _show_damage(item)
                    damaged += 1
                elif is_wanted(item):
                    _show(item, parts.setup.events, whole=position is not None, as_json=as_json)
                    shown += 1
            if position and not shown + damaged:
                head = await parts.store.head()
                raise NotFoundError(f"No event at position {position} matches. The log ends at {head}.")
        return shown, damaged

    shown, damaged = run(work())
    if damaged:
        raise typer.Exit(1)
    if not shown:
        note("No event matches.")


def _show(logged: "Logged", host_events: "HostEvents", *, whole: bool, as_json: bool) -> None:
    from turnlog.commands.debugging.replay import ReplayedEvent

    item, who = ReplayedEvent.of(logged, host_events), logged.identity
    facts: dict[str, Any] = {
        "position": logged.position,
        "type": item.type,
        "reference": logged.reference,
        "aggregate_id": logged.originator_id,
        "version": logged.originator_version,
        "at": item.at.isoformat(),
        "tenant_id": who.tenant_id,
        "user_id": who.user_id,
        "conversation_id": who.conversation_id,
        "operation_id": logged.operation_id,
        "tool_call_id": logged.tool_call_id,
        "repeat": logged.repeat,
        "internal": host_events.is_internal(logged.event),
    }
    if as_json:
        print_json({**facts, "data": item.data})
    elif whole:
        for name, value in facts.items():
            if value and name not in ("aggregate_id", "version"):
                say(f"{name:<17}{one_line(str(value))}")
        say(json.dumps(item.data, ensure_ascii=False, indent=2))
        if who.kind in ("turn", "conversation") and not who.is_erased:
            note(f"See what led up to it with: turnlog replay {shlex.quote(logged.reference)}")
    else:
        data = one_line(json.dumps(item.data, ensure_ascii=False)[: 2 * _LONGEST_DATA], _LONGEST_DATA)
        owner = one_line(f"{who.tenant_id}/{who.user_id}")
        say(f"{logged.position:>7}  {item.at:%Y-%m-%d %H:%M:%S}  {item.type}  {logged.reference}  {owner}  {data}")


def _show_damage(found: "Damaged") -> None:
    stored = f" It holds {found.row.state!r:.2000}" if found.row else ""
    complain(f"Position {found.position}: {found.cause}{stored}")
