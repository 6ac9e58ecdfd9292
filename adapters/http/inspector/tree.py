"""The tree that a turn is in: its topmost turn and all children, each with what it waits for."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector.progress import progress_of
from turnlog.commands.debugging.outline import Outline, family
from turnlog.domain.strategy.selection import parse_selected_nodes

_LONGEST_GIST = 200


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/turns/{operation_id}/tree")
    async def turn_tree(operation_id: str, caller: CurrentCaller) -> list[dict[str, Any]]:
        """Each turn comes before its children."""
        turns, owner = gateway.use_cases.turns, await gateway.owner_for(caller, operation_id)
        root_id = (await turns.opening(owner, operation_id)).root_id or operation_id
        found = await turns.store.admin.read(lambda rows: family(rows, root_id))
        nodes = list(_nodes({key: it for key, it in found.items() if it.opening.owner == owner}, root_id))
        progress = await progress_of(gateway, [node["operationId"] for node in nodes])
        return [
            {**node, "state": progress[key].state} if (key := node["operationId"]) in progress else node
            for node in nodes
        ]


def waits(outline: Outline) -> list[dict[str, Any]]:
    return [
        {"toolCallId": call.tool_call_id, "kind": call.kind, "text": str(call), "expiresAt": call.expires_at}
        for call in outline.awaited.values()
    ]


def _nodes(unlisted: dict[str, Outline], operation_id: str, depth: int = 0) -> Iterator[dict[str, Any]]:
    if (outline := unlisted.pop(operation_id, None)) is None:
        return
    needs_someone = any(call.kind != "child" for call in outline.awaited.values())
    yield {
        "operationId": operation_id,
        "depth": depth,
        "domain": outline.opening.domain,
        "text": parse_selected_nodes(outline.opening.text)[1][:_LONGEST_GIST],
        "status": outline.status or ("waiting" if needs_someone else "active"),
        "waitsFor": waits(outline),
    }
    for child_id in outline.children:
        yield from _nodes(unlisted, child_id, depth + 1)
