"""A tenant's turns, found by the filters of `turnlog log`, as rows that are small whatever the turns hold."""

import asyncio
import shlex
from contextlib import nullcontext, suppress
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query

from turnlog.adapters.http.auth import Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector.failures import Causes, causes_of, gist
from turnlog.adapters.http.inspector.progress import progress_of
from turnlog.adapters.http.inspector.tree import waits
from turnlog.adapters.http.wire import Before, PageSize, camel
from turnlog.commands.debugging.outline import outlines
from turnlog.commands.times import period
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.owner import NO_USER
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections.streams.operations import failed_calls
from turnlog.projections.streams.views import OperationView

_MOST_IDS = 50
_MOST_LISTED = 3
"""Of a turn's failed calls, and of those that it waits for."""
_FIELDS = {
    *("operation_id", "stream_id", "user_id", "parent_id", "status", "created_at", "ended_at"),
    *("model", "usage", "rating", "excerpt", "detached"),
}

_Filter = Annotated[str | None, Query(max_length=1_000)]


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/turns")
    async def tenant_turns(
        caller: Operator,
        user_id: Annotated[_Filter, Query(alias="userId")] = None,
        stream_id: Annotated[_Filter, Query(alias="streamId")] = None,
        since: _Filter = None,
        until: _Filter = None,
        status: _Filter = None,
        model: _Filter = None,
        tool: _Filter = None,
        tool_failed: Annotated[bool, Query(alias="toolFailed")] = False,
        metadata: _Filter = None,
        text: _Filter = None,
        rating: _Filter = None,
        limit: PageSize = 50,
        before: Before = None,
    ) -> dict[str, Any]:
        """`metadata` is `KEY=VALUE` pairs, which are parted and quoted as in a shell."""
        (start, end), pairs = await _period(since, until), _pairs(metadata or "")
        async with gateway.limits.fair_share.searching(caller.owner, "tenant_turns") if text else nullcontext():
            found = await gateway.app.log(
                tenant_id=caller.tenant_id,
                user_id=user_id or None,
                stream_id=stream_id or None,
                since=start,
                until=end,
                status=status or None,
                model=model or None,
                tool=tool or None,
                tool_failed=tool_failed,
                metadata=pairs,
                text=text or None,
                rating=rating or None,
                limit=limit + 1,
                before=before,
            )
        cursor = found[limit - 1].cursor if len(found) > limit else None
        return {"items": await _rows(gateway, found[:limit], tool), "nextCursor": cursor}

    @router.get("/rows")
    async def turn_rows(caller: Operator, turns: str, tool: _Filter = None) -> list[dict[str, Any]]:
        """The rows of turns that are on screen, whose ids are parted by commas. Unknown ones are left out."""
        if len(ids := turns.split(",")) > _MOST_IDS:
            raise InvalidInputError(f"Ask for at most {_MOST_IDS} turns at a time.")
        found = []
        for operation_id in ids:
            with suppress(NotFoundError):
                owner = await gateway.owner_for(caller, operation_id)
                if owner.user_id != NO_USER:  # An erased turn is nobody's.
                    found.append(await gateway.app.as_user(*owner).operation(operation_id))
        return await _rows(gateway, found, tool)


async def _period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    if not (since or until):
        return None, None
    # A phrase such as "tuesday" loads a parser, which would hold up the event loop.
    return await asyncio.to_thread(period, since or None, until or None, names=("Since", "Until"))


def _pairs(text: str) -> dict[str, str]:
    advice = 'Metadata takes pairs such as plan=pro city="New York", with one value for each key'
    try:
        items = shlex.split(text)
    except ValueError:
        raise InvalidInputError(f"{advice}. A quote or a backslash is left open in {text!r}.") from None
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = item.partition("=")
        if not equals or pairs.setdefault(key, value) != value:
            raise InvalidInputError(f"{advice}, not {item!r}.")
    return pairs


async def _rows(gateway: Gateway, turns: list[OperationView], tool: str | None) -> list[dict[str, Any]]:
    unfinished = [turn.operation_id for turn in turns if turn.ended_at is None]
    live, causes = await gateway.use_cases.turns.store.admin.read(
        lambda rows: (outlines(rows, unfinished), causes_of(rows, turns))
    )
    progress = await progress_of(gateway, unfinished, operator=True)
    rows = [_row(turn, causes, tool) for turn in turns]
    for row in rows:
        if outline := live.get(row["operationId"]):
            row["waitsFor"] = waits(outline)[:_MOST_LISTED]
        if state := progress.get(row["operationId"]):
            row["progress"] = {"state": state.state, "text": gist(state.text or "")}
    return rows


def _row(turn: OperationView, causes: Causes, tool: str | None) -> dict[str, Any]:
    """The failures of the `tool` that was asked for come first."""
    failed = sorted(failed_calls(turn), key=lambda call: call.name != tool)
    fields = {
        "text": gist(turn.trigger or parse_selected_nodes(turn.text)[1]),
        "triggered": turn.trigger is not None or None,
        "rating_comment": turn.rating_comment and gist(turn.rating_comment),
        "error": causes.of_turn(turn) if turn.status == "failed" else None,
        "failed_calls": len(failed),
        "failures": [
            {"name": gist(call.name), "outcome": call.outcome, "cause": causes.of_call(turn, call)}
            for call in failed[:_MOST_LISTED]
        ],
    }
    return {**camel(turn.model_dump(mode="json", include=_FIELDS)), **camel(fields)}
