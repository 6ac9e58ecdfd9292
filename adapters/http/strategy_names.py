"""Unnamed strategies under their conversations' titles, as far as an `event_filter` shows those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.commands.strategy.titles import conversations_of, goes_by_title
from turnlog.projections.strategies.views import StrategySummary

View = TypeVar("View", bound=StrategySummary)


async def shown_titles(gateway: Gateway, caller: Caller, stream_ids: Sequence[str]) -> dict[str, str]:
    """By stream id. A conversation with no title, or with a hidden one, is left out."""
    found = await conversations_of(gateway.use_cases.read_models, caller.owner, stream_ids)
    if found and (views := gateway.filtered_views(caller)):
        found = await views.conversations(found)
    return {view.stream_id: view.title for view in found if view.title}


async def titled(gateway: Gateway, caller: Caller, views: Sequence[View]) -> list[View]:
    titles = await shown_titles(gateway, caller, [view.id for view in views if goes_by_title(view)])
    return [replace(view, name=titles[view.id]) if view.id in titles else view for view in views]
