"""Rebuilding a model request from the log alone."""

import json
from dataclasses import dataclass
from typing import Any

from turnlog.commands.agent.request_log import checked_json, follow_chain
from turnlog.commands.ports.admin import Rows
from turnlog.domain import request_patch
from turnlog.domain.errors import NotFoundError, StoreError
from turnlog.domain.events.internal import ModelRequestEvent, RequestObservedEvent


@dataclass(frozen=True, slots=True)
class PastRequest:
    event: ModelRequestEvent
    observed: RequestObservedEvent | None
    body: dict[str, Any]
    """As it left the SDK, where that was seen; else as the turn prepared it."""


def past_request(rows: Rows, operation_id: str, attempt: int | None = None) -> PastRequest:
    """Rebuild an attempt's body, the last by default, and check it against its digest."""
    events = list(rows.history(operation_id, types=("model_request", "request_observed")))
    requests = {item.event.attempt: item for item in events if isinstance(item.event, ModelRequestEvent)}
    if not requests:
        raise NotFoundError(f"Turn {operation_id} has no logged model request. Only the built-in agent logs them.")
    attempt = max(requests) if attempt is None else attempt
    event = requests[attempt].event if attempt in requests else None
    if not isinstance(event, ModelRequestEvent):
        raise NotFoundError(f"Turn {operation_id} has no attempt {attempt}. Its attempts are 1 to {max(requests)}.")
    observations = {item.event.attempt: item.event for item in events if isinstance(item.event, RequestObservedEvent)}
    observed = observations.get(attempt)
    logged = follow_chain(rows, requests[attempt].reference)
    if logged is None:
        raise StoreError(f"Attempt {attempt} of {operation_id} builds on a request that is missing or damaged.")
    body, digest = logged.body, event.digest
    if observed and observed.patch and observed.digest:
        body, digest = request_patch.apply(body, observed.patch), observed.digest
    return PastRequest(event, observed, json.loads(checked_json(rows, body, digest, f"{attempt} of {operation_id}")))
