"""The inside of one turn: its events and records, and its exact requests."""

import json
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, cast

from fastapi import APIRouter, Path, Query, Response

from turnlog.adapters.http.auth import CurrentCaller, Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector import timing
from turnlog.commands.debugging.replay import ReplayedEvent
from turnlog.commands.debugging.resolvers import Resolvers
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.records import records_in
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import CallPendingEvent, ToolResultEvent, UserMessageEvent

_EVENTS_A_PAGE = 1_000
_MOST_RECORDS = 200


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/turns/{operation_id}/events")
    async def turn_events(
        operation_id: str, caller: CurrentCaller, after: Annotated[int, Query(ge=0, lt=2**53)] = 0
    ) -> Response:
        """A page of a turn's events as logged, with deltas unmerged. Only an operator gets the internal ones."""
        turns, owner = gateway.use_cases.turns, await gateway.owner_for(caller, operation_id)
        [opening] = await turns.events(owner, operation_id, until=1)
        page = await turns.events(owner, operation_id, after=after, limit=_EVENTS_A_PAGE)
        items, actors = [], await _resolved_by(turns.store, opening, page)
        for recorded in page:
            internal = turns.host_events.is_internal(recorded.event)
            if caller.admin or not internal:
                actor = actors.get(recorded.originator_version)
                item = replace(ReplayedEvent.of(recorded, turns.host_events), resolved_by=actor).to_dict()
                items.append({**item, "elapsedMs": timing.elapsed(opening, recorded.at), "internal": internal})
        cursor = page[-1].originator_version if page else after
        more = len(page) == _EVENTS_A_PAGE
        marks = [] if caller.admin else timing.marks(opening, page)
        clock = {} if more else await timing.clock(gateway, opening, operator=caller.admin)
        return _json({"items": items, "marks": marks, "after": cursor, "more": more, **clock})

    @router.get("/turns/{operation_id}/records")
    async def turn_records(operation_id: str, caller: CurrentCaller) -> Response:
        """Its rating, and the latest events that were recorded about it. Only an operator gets the internal ones."""
        turns, owner = gateway.use_cases.turns, await gateway.owner_for(caller, operation_id)
        opening, host_events = await turns.opening(owner, operation_id), turns.host_events

        def newest_first(rows: Rows) -> list[Recorded]:
            about = records_in(rows, [opening.conversation_id])
            ids = (record_id for record_id in reversed(about) if about[record_id] == operation_id)
            found = (recorded for record_id in ids for recorded in rows.history(record_id, after=1))
            shown = (recorded for recorded in found if caller.admin or not host_events.is_internal(recorded.event))
            return list(islice(shown, _MOST_RECORDS + 1))

        records = await turns.store.admin.read(newest_first)
        items = [
            {
                **ReplayedEvent.of(recorded, host_events).to_dict(),
                "id": recorded.originator_id,
                "internal": host_events.is_internal(recorded.event),
            }
            for recorded in reversed(records[:_MOST_RECORDS])
        ]
        # A rating is a record, so most turns need no read model here.
        turn = await gateway.app.as_user(*owner).operation(operation_id) if records else None
        rating = {"rating": turn.rating, "ratingComment": turn.rating_comment} if turn else {}
        return _json({"items": items, "more": len(records) > _MOST_RECORDS, **rating})

    @router.get("/turns/{operation_id}/requests/{attempt}")
    async def turn_request(operation_id: str, attempt: Annotated[int, Path(ge=1)], caller: Operator) -> Response:
        """The body goes as text, since a browser's JSON would round large integers and reorder numeric keys."""
        owner = await gateway.owner_for(caller, operation_id)
        past = await gateway.use_cases.turns.request(owner, operation_id, attempt)
        observed = past.observed
        return _json(
            {
                "model": past.event.model,
                "digest": (observed and observed.digest) or past.event.digest,
                "match": observed.match if observed else "unknown",
                "difference": observed and observed.patch,
                "inOrder": past.in_order,
                "body": json.dumps(past.body, indent=2, ensure_ascii=False),
            }
        )


async def _resolved_by(store: EventStore, opening: Recorded, page: list[Recorded]) -> dict[int, str | None]:
    """By version, who gave each of the page's results that came from outside."""
    results = {it.originator_version: it.event for it in page if isinstance(it.event, ToolResultEvent)}
    operation_id = opening.originator_id
    pending = await store.read(operation_id, types=[CallPendingEvent.type]) if results else []
    calls = (cast(CallPendingEvent, recorded.event) for recorded in pending)
    awaited = {call.tool_call_id for call in calls if call.kind != "child"}
    resolvers = Resolvers(store, cast(UserMessageEvent, opening.event).conversation_id)
    return {key: await resolvers.of(operation_id, it) for key, it in results.items() if it.tool_call_id in awaited}


def _json(value: Any) -> Response:
    """Serialize with `json`, since payloads may nest deeper than pydantic allows."""
    return Response(json.dumps(value), media_type="application/json")
