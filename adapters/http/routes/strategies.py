"""The caller's strategies. Each edit is an event."""

import asyncio
import json
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes import strategy_shapes as shapes
from turnlog.adapters.http.routes.strategy_shapes import Strategy
from turnlog.adapters.http.strategy_names import titled
from turnlog.adapters.http.wire import Before
from turnlog.commands.strategy.listings import Listings
from turnlog.commands.strategy.site_sync import SiteSync, Skipped
from turnlog.domain.errors import NotFoundError
from turnlog.domain.owner import check_owner
from turnlog.domain.strategy.errors import StrategyNotFoundError
from turnlog.projections.strategies.queries import StrategyFilter
from turnlog.projections.strategies.views import StrategyView
from turnlog.projections.streams.views import MessageView

SiteId = Annotated[str | None, Query(alias="siteId", description="A WDK site, or `local`.")]
Limit = Annotated[int | None, Query(ge=1, lt=2**31, description="Without it, all are given or none.")]
AsOf = Annotated[str | None, Query(alias="asOf", description="An operation: as it was at the end of that turn.")]
Version = Annotated[int | None, Query(ge=0, lt=2**53, description="With `asOf`: at that event of the turn.")]

_LONGEST_HEADER = 2048
"""Proxies refuse a reply whose headers pass 4 kB."""


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    async def listed(caller: Caller, chosen: StrategyFilter, limit: int | None, before: int | None) -> Response:
        listings = Listings(gateway.use_cases.strategies, gateway.use_cases.read_models, check_owner(*caller.owner))
        found = await listings.strategies(chosen, limit=limit, before=before, most=gateway.config.max_listed_strategies)
        found = await titled(gateway, caller, found)
        return Response(await asyncio.to_thread(shapes.summaries_json, found), media_type="application/json")

    # The fixed paths come first, or `dismissed` would be taken for a strategy's id.
    @router.get("/strategies", response_model=list[Strategy])
    async def list_strategies(
        caller: CurrentCaller,
        site_id: SiteId = None,
        has_steps: Annotated[bool, Query(alias="hasSteps")] = False,
        limit: Limit = None,
        before: Before = None,
    ) -> Response:
        """One for each of your conversations, the latest changed first."""
        return await listed(caller, StrategyFilter(site_id, dismissed=False, has_steps=has_steps), limit, before)

    @router.get("/strategies/dismissed", response_model=list[Strategy])
    async def list_dismissed_strategies(
        caller: CurrentCaller, site_id: SiteId = None, limit: Limit = None, before: Before = None
    ) -> Response:
        """Those that were deleted here but kept on their site."""
        return await listed(caller, StrategyFilter(site_id, dismissed=True), limit, before)

    @router.post("/strategies", status_code=201)
    async def create_strategy(body: shapes.NewStrategy, caller: CurrentCaller) -> Strategy:
        view = await gateway.client(caller).strategies.create(body.plan, name=body.name, site_id=body.site_id)
        return shapes.detail(view, (), ())

    @router.post("/strategies/open")
    async def open_strategy(body: shapes.StrategyToOpen, caller: CurrentCaller) -> shapes.OpenedStrategy:
        if body.strategy_id:
            strategy_id = (await gateway.client(caller).strategies.get(body.strategy_id)).id
        elif body.wdk_strategy_id:
            strategy_id = await _site_sync(gateway, caller).adopt(body.site_id, body.wdk_strategy_id)
        else:
            strategy_id = (await gateway.client(caller).strategies.create(site_id=body.site_id)).id
        return shapes.OpenedStrategy(strategy_id=strategy_id)

    @router.post("/strategies/sync-wdk", response_model=list[Strategy])
    async def import_wdk_strategies(caller: CurrentCaller, site_id: SiteId = None) -> Response:
        """Import those of your strategies on a site that are not here yet, and list all of that site.

        The headers `X-Skipped-Count` and `X-Skipped-Strategies` tell of those that were left out.
        """
        skipped = await _site_sync(gateway, caller).adopt_all(site_id)
        response = await list_strategies(caller, site_id)
        response.headers.update(_skipped_headers(skipped))
        return response

    @router.post("/strategies/step-counts", response_model_exclude_defaults=True)
    async def count_plan(body: shapes.TrialPlan, caller: CurrentCaller) -> shapes.StepCounts:
        """Count a plan's steps without keeping it. A step that can't run has null."""
        counts, notes = await _site_sync(gateway, caller).count(body.site_id, body.plan)
        return shapes.StepCounts(counts=counts, notes=notes or None)

    @router.post("/strategies/plan/normalize", response_model=dict[str, Any])
    async def normalize_plan(body: shapes.TrialPlan, caller: CurrentCaller) -> Response:
        """The `plan` with its parameters as the site takes them, and `warnings` of the steps that don't fit."""
        plan, warnings = await _site_sync(gateway, caller).normalize(body.site_id, body.plan)
        return JSONResponse({"plan": plan, "warnings": warnings})

    async def view_at(caller: Caller, strategy_id: str, as_of: str | None, version: int | None) -> StrategyView:
        # An operator may read a turn of its tenant, and so the graph as that turn saw it.
        owner = await gateway.owner_for(caller, as_of) if as_of else caller.owner
        strategies = gateway.app.as_user(*owner).strategies
        return await strategies.get(strategy_id, as_of=as_of, version=version)

    @router.get("/strategies/{strategy_id}")
    async def get_strategy(strategy_id: str, caller: CurrentCaller) -> Strategy:
        """With its steps and its conversation's messages."""
        return await _detail(gateway, caller, await gateway.client(caller).strategies.get(strategy_id))

    @router.get("/strategies/{strategy_id}/graph")
    async def get_strategy_graph(
        strategy_id: str, caller: CurrentCaller, as_of: AsOf = None, version: Version = None
    ) -> dict[str, Any]:
        """The steps with their counts, and the edges, as in a `graph_snapshot` event."""
        return (await view_at(caller, strategy_id, as_of, version)).graph

    # A long chain nests deeper than pydantic will serialize.
    @router.get("/strategies/{strategy_id}/ast", response_model=dict[str, Any])
    async def get_strategy_plan(
        strategy_id: str, caller: CurrentCaller, as_of: AsOf = None, version: Version = None
    ) -> Response:
        """The plan. Only a strategy with exactly one root has one."""
        view = await view_at(caller, strategy_id, as_of, version)
        if (plan := view.plan) is None:
            why = "several roots. Read its /graph instead" if view.step_count else "no steps"
            raise NotFoundError(f"The strategy has no plan, as it has {why}.")
        return JSONResponse(plan)

    # Not a GET, since it may change the strategy on its site.
    @router.post("/strategies/{strategy_id}/ids", response_model_exclude_defaults=True)
    async def get_strategy_ids(
        strategy_id: str, caller: CurrentCaller, step_id: Annotated[str | None, Query(alias="stepId")] = None
    ) -> shapes.ResultIds:
        """Run the strategy, or one step, and give every id in the result."""
        ids, notes = await gateway.client(caller).strategies.result(strategy_id, step_id)
        return shapes.ResultIds(ids=ids, notes=list(notes) or None)

    @router.patch("/strategies/{strategy_id}")
    async def update_strategy(strategy_id: str, body: shapes.StrategyChanges, caller: CurrentCaller) -> Strategy:
        """Change what is given, all or nothing."""
        changes = dict(body)
        if "wdk_strategy_id" in body.model_fields_set:
            changes["wdk_strategy_id"] = body.wdk_strategy_id or 0
        return await _detail(gateway, caller, await gateway.client(caller).strategies.update(strategy_id, **changes))

    @router.post("/strategies/{strategy_id}/undo")
    async def undo_strategy_edit(strategy_id: str, caller: CurrentCaller) -> Strategy:
        """Take back the latest edit, yours or the model's."""
        return await _detail(gateway, caller, await gateway.client(caller).strategies.undo(strategy_id))

    @router.post("/strategies/{strategy_id}/build")
    async def build_strategy(strategy_id: str, caller: CurrentCaller) -> Strategy:
        """Run it on its site or the catalog, and count each step's results."""
        return await _detail(gateway, caller, await gateway.client(caller).strategies.build(strategy_id))

    @router.post("/strategies/{strategy_id}/restore")
    async def restore_strategy(strategy_id: str, caller: CurrentCaller) -> Strategy:
        """Bring a dismissed strategy back into the list."""
        view = await gateway.client(caller).strategies.update(strategy_id, dismissed=False)
        return await _detail(gateway, caller, view)

    @router.delete("/strategies/{strategy_id}", status_code=204)
    async def delete_strategy(
        strategy_id: str, caller: CurrentCaller, from_site: Annotated[bool, Query(alias="deleteFromWdk")] = False
    ) -> None:
        """Erase it with its conversation. One that stays on a WDK site is only dismissed, so no sync brings it back."""
        client, strategies = gateway.client(caller), gateway.client(caller).strategies
        try:
            view = await strategies.get(strategy_id)
        except StrategyNotFoundError as unknown:
            try:
                await client.delete(strategy_id)  # It finishes a deletion that was cut off.
            except NotFoundError:
                raise unknown from None
            return
        if from_site:
            await _site_sync(gateway, caller).delete_remote(strategy_id)
        elif view.wdk_strategy_id is not None:
            for operation in await client.active_operations(strategy_id):
                await client.cancel_chat_operation(operation.operation_id)
            await strategies.update(strategy_id, dismissed=True)
            return
        await client.delete(strategy_id)


def _site_sync(gateway: Gateway, caller: Caller) -> SiteSync:
    return SiteSync(gateway.use_cases.strategies, gateway.use_cases.read_models, check_owner(*caller.owner))


async def _detail(gateway: Gateway, caller: Caller, view: StrategyView) -> Strategy:
    client = gateway.client(caller)
    unfinished = [
        MessageView.model_validate({**dict(operation), "role": "assistant"})
        for operation in await client.active_operations(view.id)
    ]
    shown = await gateway.shown_messages(caller, unfinished)
    running = [call for message in shown for call in message.tool_calls if call.outcome is None]
    messages = await gateway.shown_messages(caller, await client.messages(view.id))
    (view,) = await titled(gateway, caller, [view])
    return await asyncio.to_thread(shapes.detail, view, messages, running)


def _skipped_headers(skipped: Sequence[Skipped]) -> dict[str, str]:
    """In headers, since PathFinder's client needs the body to be an array of strategies."""
    items: list[str] = []
    for remote_id, name, code, _ in skipped:
        item = json.dumps({"wdkStrategyId": remote_id, "name": name[:100], "code": code.upper()})
        if len(f"[{','.join([*items, item])}]") > _LONGEST_HEADER:
            break
        items.append(item)
    return {"X-Skipped-Count": str(len(skipped)), "X-Skipped-Strategies": f"[{','.join(items)}]"}
