"""The inspector's overviews: a tenant's conversations, turns and usage, and the read models' lag."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query

from turnlog.adapters.http.auth import CurrentCaller, Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector.tree import waits
from turnlog.adapters.http.routes.streams import MessagePage, message_page
from turnlog.adapters.http.wire import Before, PageSize, camel
from turnlog.commands.debugging.outline import outlines
from turnlog.domain.events.record import Rating
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections.streams.views import OperationStatus

_LONGEST_GIST = 200
_TURN_FIELDS = {"operation_id", "stream_id", "user_id", "status", "created_at", "ended_at", "model", "usage", "rating"}


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/streams")
    async def tenant_streams(
        caller: Operator,
        search: Annotated[str | None, Query(max_length=1_000)] = None,
        limit: PageSize = 50,
        before: Before = None,
    ) -> dict[str, Any]:
        found = await gateway.app.conversations(
            tenant_id=caller.tenant_id, search=search or None, limit=limit + 1, before=before
        )
        return {"items": camel(found[:limit]), "nextCursor": found[limit - 1].cursor if len(found) > limit else None}

    @router.get("/users/{user_id}/streams/{stream_id}")
    async def user_stream(user_id: str, stream_id: str, caller: Operator) -> Any:
        return camel(await gateway.client(caller._replace(user_id=user_id)).conversation(stream_id))

    @router.get("/users/{user_id}/streams/{stream_id}/messages", response_model_exclude_none=True)
    async def user_messages(
        user_id: str, stream_id: str, caller: Operator, limit: PageSize = 50, before: Before = None
    ) -> MessagePage:
        return await message_page(gateway, caller._replace(user_id=user_id), stream_id, limit, before)

    @router.get("/turns")
    async def tenant_turns(
        caller: Operator, status: OperationStatus | None = None, rating: Rating | None = None, limit: PageSize = 50
    ) -> list[Any]:
        found = await gateway.app.log(tenant_id=caller.tenant_id, status=status, rating=rating, limit=limit)
        unfinished = [turn.operation_id for turn in found if turn.ended_at is None]
        live = await gateway.use_cases.turns.store.admin.read(lambda rows: outlines(rows, unfinished))
        return [
            {
                **camel(turn.model_dump(mode="json", include={*_TURN_FIELDS, "parent_id"})),
                **({"waitsFor": waits(live[turn.operation_id])} if turn.operation_id in live else {}),
                "text": parse_selected_nodes(turn.text)[1][:_LONGEST_GIST],
                **({"ratingComment": turn.rating_comment[:_LONGEST_GIST]} if turn.rating_comment else {}),
            }
            for turn in found
        ]

    @router.get("/usage")
    async def usage(caller: CurrentCaller, days: Annotated[int, Query(ge=1, le=366)] = 30) -> dict[str, Any]:
        """The caller's usage, or for an operator the tenant's, over the last `days` UTC days."""
        today = datetime.now(UTC).date()
        dates = [today - timedelta(days=back) for back in reversed(range(days))]
        user_id = None if caller.admin else caller.user_id
        totals = partial(gateway.app.usage, tenant_id=caller.tenant_id, user_id=user_id, since=dates[0])
        return {
            "days": dates,
            "rows": camel(await totals(by=("day", "model"))),
            "users": camel(await totals(by=("user",))),
        }

    @router.get("/projectors")
    async def projectors(caller: Operator) -> list[Any]:
        """Each read model's status, without a failure's message, which may quote another tenant's text."""
        found = await gateway.app.projector_status()
        return [camel(status.model_dump(exclude={"error"})) for status in found]
