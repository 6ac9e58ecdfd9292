"""The caller's experiments."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.wire import Before, PageSize, Wire
from turnlog.commands.strategy.listings import Listings
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.owner import check_owner
from turnlog.projections.strategies.views import ExperimentView

Ids = Annotated[
    Annotated[list[str], Field(fail_fast=True)] | str,
    Field(description="The ids, or the text of a saved list such as a CSV export."),
]

_RECORD_ONLY_FIELDS = ("result_ids", "metrics", "status", "site_id", "search_name", "record_type", "parameters")


class NewExperiment(Wire):
    """With `strategyId`, that strategy is run and scored. Without, an experiment from elsewhere is kept as given."""

    name: str | None = None
    strategy_id: str | None = None
    step_id: str | None = None
    positive_controls: Ids | None = None
    negative_controls: Ids | None = None
    cross_validation: dict[str, Any] | None = None
    enrichment: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    optimization: dict[str, Any] | None = None
    result_ids: Ids | None = None
    metrics: dict[str, Any] | None = None
    status: str | None = None
    site_id: str | None = None
    search_name: str | None = None
    record_type: str | None = None
    parameters: dict[str, Any] | None = None


class ExperimentPage(Wire):
    items: list[ExperimentView]
    next_cursor: int | None = Field(None, description="Absent on the last page.")


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.post("/experiments", status_code=201, response_model_exclude_none=True)
    async def create_experiment(body: NewExperiment, caller: CurrentCaller) -> ExperimentView:
        given = {name: value for name, value in body if value is not None}
        if body.strategy_id is None:
            if body.step_id is not None:
                raise InvalidInputError("A stepId needs its strategyId.")
            return await gateway.client(caller).experiments.record(**given)
        if body.result_ids is not None or body.metrics is not None:
            raise InvalidInputError("A strategy's result and metrics are computed. Leave them out, or the strategyId.")
        return await gateway.client(caller).experiments.evaluate(
            **{name: given[name] for name in given if name not in _RECORD_ONLY_FIELDS}
        )

    @router.get("/experiments", response_model_exclude_none=True)
    async def list_experiments(caller: CurrentCaller, limit: PageSize = 50, before: Before = None) -> ExperimentPage:
        """Newest first. A page of large ones holds fewer than `limit`."""
        listings = Listings(gateway.use_cases.strategies, gateway.use_cases.read_models, check_owner(*caller.owner))
        found, next_cursor = await listings.experiments(limit=limit, before=before)
        return ExperimentPage(items=found, next_cursor=next_cursor)

    @router.get("/experiments/{experiment_id}", response_model_exclude_none=True)
    async def get_experiment(experiment_id: str, caller: CurrentCaller) -> ExperimentView:
        return await gateway.client(caller).experiments.get(experiment_id)
