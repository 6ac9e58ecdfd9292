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
    in_order: bool
    """Its keys are in the order in which they were sent. If that was not logged, they are sorted."""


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
    order = observed.key_order if observed and observed.digest else event.key_order
    form = request_patch.canonical if order is None else request_patch.as_sent
    logged = follow_chain(rows, requests[attempt].reference, form)
    if logged is None:
        raise StoreError(f"Attempt {attempt} of {operation_id} builds on a request that is missing or damaged.")
    parts, digest = logged.body, event.digest
    if observed and observed.patch and observed.digest:
        parts, digest = request_patch.apply(parts, observed.patch, form), observed.digest
    body = json.loads(checked_json(rows, parts, digest, f"{attempt} of {operation_id}", is_canonical=order is None))
    return PastRequest(
        event, observed, {key: body[key] for key in order or () if key in body} | body, order is not None
    )
