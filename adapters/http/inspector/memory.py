"""A turn's part in its owner's memory."""

from typing import Any

from fastapi import APIRouter

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.memory import MemoryPicture
from turnlog.adapters.http.wire import camel
from turnlog.commands.memory.looking_back import look_back
from turnlog.domain.memory.events import ActivationEvent

_MOST_NODES = 60


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/turns/{operation_id}/recall")
    async def turn_recall(operation_id: str, caller: CurrentCaller) -> Any:
        """What the turn recalled, as it was then, and what it stored."""
        use_cases, owner = gateway.use_cases, await gateway.owner_for(caller, operation_id)
        await use_cases.turns.opening(owner, operation_id)
        return camel(await look_back(use_cases.memory, use_cases.turns.store, owner, operation_id))

    @router.get("/turns/{operation_id}/memory", response_model_exclude_none=True)
    async def turn_memory(operation_id: str, caller: CurrentCaller) -> MemoryPicture:
        """The current memory graph of the turn's owner: what the turn recalled, and then the newest entries."""
        owner = await gateway.owner_for(caller, operation_id)
        found = await gateway.use_cases.turns.events(owner, operation_id, types=(ActivationEvent.type,))
        recalled = [item.event.node_id for item in found if isinstance(item.event, ActivationEvent)]
        memory = gateway.app.as_user(*owner).memory
        return MemoryPicture.model_validate(await memory.graph(limit=_MOST_NODES, including=recalled))
