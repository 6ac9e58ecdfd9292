"""The inspector's overviews: a tenant's conversations and its usage."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query

from turnlog.adapters.http.auth import CurrentCaller, Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.streams import MessagePage, message_page
from turnlog.adapters.http.wire import Before, PageSize, camel


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/streams")
    async def tenant_streams(
        caller: Operator,
        search: Annotated[str | None, Query(max_length=1_000)] = None,
        limit: PageSize = 50,
        before: Before = None,
    ) -> dict[str, Any]:
        async with gateway.limits.fair_share.searching(caller.owner, "tenant_streams") if search else nullcontext():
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
