"""Logging the body of each model request, and rebuilding it from the log alone."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.commands.cache import Cache
from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.repository import Log
from turnlog.domain import request_patch
from turnlog.domain.errors import NotFoundError, StoreError
from turnlog.domain.events.attachment import AttachmentStoredEvent
from turnlog.domain.events.base import parse_reference
from turnlog.domain.events.internal import ModelRequestEvent, RequestObservedEvent
from turnlog.domain.request_patch import Body
from turnlog.domain.text import canonical_json

_LINK_COST = 200
"""What reading one more patch of a chain costs, in characters."""
_CHAIN_FACTOR = 4
"""A body is logged whole once its chain is this many times its size, so rebuilding takes time in step with its size."""
_ATTACHMENT = re.compile(r'\{"\$turnlog_attachment":"(at_[0-9a-f]+)","prefix":"([^"\\]*)"\}')


@dataclass(frozen=True, slots=True)
class LoggedBody:
    body: Body
    """With a reference in the place of each attachment's data."""
    digest: str
    """Of the real body."""
    size: int
    chain_size: int = 0


def logged_form(body: dict[str, Any], attachments: Mapping[str, str]) -> LoggedBody:
    """`attachments` gives the base64 data of each id."""
    parts = request_patch.split(body)
    canonical = request_patch.join(parts)
    digest = request_patch.digest(canonical)
    if attachments:
        parts = request_patch.split(_with_references(body, attachments))
        canonical = request_patch.join(parts)
    return LoggedBody(parts, digest, len(canonical))


class Requests:
    """Keeps recent bodies, on which the next requests are patches."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._recent: Cache[str, LoggedBody] = Cache(16 * 2**20)

    async def patch(self, base: str | None, new: LoggedBody) -> tuple[str | None, dict[str, Any], LoggedBody]:
        """The base that was really used, the patch on it, and what to `keep` once the event has its reference."""
        old = base and (self._recent.get(base) or await self._log.call(follow_chain, self._log.store, base))
        if old:
            patch, size = request_patch.diff(old.body, new.body)
            chain_size = old.chain_size + size + _LINK_COST
            if chain_size <= _CHAIN_FACTOR * new.size + 20 * _LINK_COST:
                return base, patch, LoggedBody(new.body, new.digest, new.size, chain_size)
        return None, request_patch.diff({}, new.body)[0], LoggedBody(new.body, new.digest, new.size, new.size)

    def keep(self, reference: str, body: LoggedBody, instead_of: str | None) -> None:
        if instead_of:
            self._recent.drop(instead_of)
        self._recent.put(reference, body, body.size + 1_000)

    def forget_all(self) -> None:
        self._recent.clear()


@dataclass(frozen=True, slots=True)
class PastRequest:
    event: ModelRequestEvent
    observed: RequestObservedEvent | None
    body: dict[str, Any]
    """As it left the SDK, where that was seen; else as the turn prepared it."""


def past_request(store: Store, operation_id: str, attempt: int | None = None) -> PastRequest:
    """Rebuild an attempt's body, the last by default, and check it against its digest. This blocks."""
    events = store.read(operation_id, types=("model_request", "request_observed"))
    requests = {item.event.attempt: item for item in events if isinstance(item.event, ModelRequestEvent)}
    if not requests:
        raise NotFoundError(f"Turn {operation_id} has no logged model request. Only the built-in agent logs them.")
    attempt = max(requests) if attempt is None else attempt
    event = requests[attempt].event if attempt in requests else None
    if not isinstance(event, ModelRequestEvent):
        raise NotFoundError(f"Turn {operation_id} has no attempt {attempt}. Its attempts are 1 to {max(requests)}.")
    observations = {item.event.attempt: item.event for item in events if isinstance(item.event, RequestObservedEvent)}
    observed = observations.get(attempt)
    logged = follow_chain(store, requests[attempt].reference)
    if logged is None:
        raise StoreError(f"Attempt {attempt} of {operation_id} builds on a request that is missing or damaged.")
    body, digest = logged.body, event.digest
    if observed and observed.patch and observed.digest:
        body, digest = request_patch.apply(body, observed.patch), observed.digest
    return PastRequest(event, observed, json.loads(checked_json(store, body, digest, f"{attempt} of {operation_id}")))


def checked_json(store: Store, body: Body, digest: str, attempt: str) -> str:
    """The real body's canonical JSON, with its attachments. Raises `StoreError` unless it has this digest."""

    def data(found: re.Match[str]) -> str:
        stored = next((item.event for item in store.read(found[1], until=1)), None)
        return canonical_json(found[2] + stored.data) if isinstance(stored, AttachmentStoredEvent) else found[0]

    canonical = request_patch.join(body)
    if request_patch.digest(canonical) != digest:
        canonical = _ATTACHMENT.sub(data, canonical)
        if request_patch.digest(canonical) != digest:
            raise StoreError(f"The body rebuilt for attempt {attempt} does not match its digest.")
    return canonical


def follow_chain(store: Store, reference: str) -> LoggedBody | None:
    chain: dict[str, ModelRequestEvent] = {}
    link: str | None = reference
    while link:
        aggregate_id, version = parse_reference(link)
        event = next((item.event for item in store.read(aggregate_id, after=version - 1, until=version)), None)
        if not isinstance(event, ModelRequestEvent) or link in chain:
            return None
        chain[link], link = event, event.base
    body: Body = {}
    chain_size = 0
    try:
        for event in reversed(chain.values()):
            body = request_patch.apply(body, event.patch)
            chain_size += len(canonical_json(event.patch)) + _LINK_COST
    except (KeyError, TypeError):
        return None
    return LoggedBody(body, chain[reference].digest, len(request_patch.join(body)), chain_size)


def _with_references(value: Any, attachments: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_references(item, attachments) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_references(item, attachments) for item in value]
    if isinstance(value, str):
        for attachment_id, data in attachments.items():
            if value.endswith(data) and re.fullmatch(r"(data:[\w/.+-]+;base64,)?", prefix := value[: -len(data)]):
                return {"$turnlog_attachment": attachment_id, "prefix": prefix}
    return value
