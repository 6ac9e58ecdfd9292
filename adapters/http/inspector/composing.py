"""What the inspector's message box needs to know: what can be mentioned, and how much can be attached."""

from typing import Any

from fastapi import APIRouter

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.strategy_names import shown_titles
from turnlog.commands.strategy.listings import Listings
from turnlog.commands.strategy.titles import goes_by_title
from turnlog.domain.owner import check_owner
from turnlog.projections.strategies.queries import StrategyFilter

_MOST_MENTIONABLE = 200


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/mentionable")
    async def mentionable(caller: CurrentCaller) -> list[dict[str, Any]]:
        """The caller's latest strategies, each with its conversation's title, and then the latest experiments."""
        listings = Listings(gateway.use_cases.strategies, gateway.use_cases.read_models, check_owner(*caller.owner))
        strategies = await listings.latest(StrategyFilter(dismissed=False, has_steps=True), _MOST_MENTIONABLE)
        titles = await shown_titles(gateway, caller, [view.id for view in strategies])
        experiments, _ = await listings.experiments(limit=_MOST_MENTIONABLE, before=None)
        offered: list[dict[str, Any]] = [
            {
                "type": "strategy",
                "id": view.id,
                "name": titles.get(view.id, view.name) if goes_by_title(view) else view.name,
                "title": titles.get(view.id, ""),
                "stepCount": view.step_count,
                "changedAt": view.updated_at,
            }
            for view in strategies
        ]
        return offered + [
            {"type": "experiment", "id": view.id, "name": view.name or view.id, "changedAt": view.created_at}
            for view in experiments
        ]

    @router.get("/message-limits")
    async def message_limits(caller: CurrentCaller) -> dict[str, int]:
        config = gateway.use_cases.sender.config
        return {
            "maxAttachments": config.max_attachments,
            "maxAttachmentBytes": config.max_attachment_bytes,
            "maxBodyBytes": gateway.config.max_body_bytes,
        }
