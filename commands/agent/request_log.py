"""Logging the body of each model request as a patch, and putting it together again."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from turnlog.commands.ports.admin import Admin, Rows
from turnlog.domain import request_patch
from turnlog.domain.errors import StoreError
from turnlog.domain.events.attachment import AttachmentStoredEvent
from turnlog.domain.events.base import parse_reference
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.request_patch import Body
from turnlog.domain.text import canonical_json, canonical_pieces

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
    parts = request_patch.split(_with_references(body, attachments) if attachments else body)
    canonical = request_patch.join(parts)
    digest = hashlib.sha256()
    for piece in canonical_pieces(body) if attachments else [canonical.encode()]:
        digest.update(piece)
    return LoggedBody(parts, digest.hexdigest(), len(canonical))


class RequestLog:
    """Keeps recent bodies, on which the next requests are patches."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self._recent: LRUCache[str, LoggedBody] = LRUCache(16 * 2**20, lambda body: body.size + 1_000)

    async def patch(self, base: str | None, new: LoggedBody) -> tuple[str | None, dict[str, Any], LoggedBody]:
        """The base that was really used, the patch on it, and what to `keep` once the event has its reference."""
        old = base and (self._recent.get(base) or await self._admin.read(lambda rows: follow_chain(rows, base)))
        if old:
            patch, size = request_patch.diff(old.body, new.body)
            chain_size = old.chain_size + size + _LINK_COST
            if chain_size <= _CHAIN_FACTOR * new.size + 20 * _LINK_COST:
                return base, patch, LoggedBody(new.body, new.digest, new.size, chain_size)
        return None, request_patch.diff({}, new.body)[0], LoggedBody(new.body, new.digest, new.size, new.size)

    def keep(self, reference: str, body: LoggedBody, instead_of: str | None) -> None:
        if instead_of:
            self._recent.pop(instead_of, None)
        with suppress(ValueError):  # It is larger than the whole cache.
            self._recent[reference] = body

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        for reference in list(self._recent):
            if aggregate_ids is None or parse_reference(reference)[0] in aggregate_ids:
                del self._recent[reference]


def checked_json(rows: Rows, body: Body, digest: str, attempt: str) -> str:
    """The real body's canonical JSON, with its attachments. Raises `StoreError` unless it has this digest."""

    def data(found: re.Match[str]) -> str:
        stored = rows.event_at(f"{found[1]}@1")
        return canonical_json(found[2] + stored.data) if isinstance(stored, AttachmentStoredEvent) else found[0]

    canonical = request_patch.join(body)
    if request_patch.digest(canonical) != digest:
        canonical = _ATTACHMENT.sub(data, canonical)
        if request_patch.digest(canonical) != digest:
            raise StoreError(f"The body rebuilt for attempt {attempt} does not match its digest.")
    return canonical


def follow_chain(rows: Rows, reference: str) -> LoggedBody | None:
    """The body of the request at this reference, or None if its chain of patches is broken."""
    chain: dict[str, ModelRequestEvent] = {}
    link: str | None = reference
    body: Body = {}
    chain_size = 0
    try:
        while link:
            event = _request_at(rows, link)
            if event is None or link in chain:
                return None
            chain[link], link = event, event.base
        for event in reversed(chain.values()):
            body = request_patch.apply(body, event.patch)
            chain_size += len(canonical_json(event.patch)) + _LINK_COST
    except (LookupError, TypeError, ValueError):
        return None
    return LoggedBody(body, chain[reference].digest, len(request_patch.join(body)), chain_size)


def _request_at(rows: Rows, reference: str) -> ModelRequestEvent | None:
    aggregate_id, version = parse_reference(reference)
    for row in rows.stored(aggregate_id, version, version):
        with suppress(StoreError):
            return event if isinstance(event := rows.decode(row).event, ModelRequestEvent) else None
    return None


def attachments_in(value: Any) -> Iterator[str]:
    """The ids of the attachments that a logged request's patch refers to."""
    if isinstance(value, dict):
        yield from (
            found for key in ("$turnlog_attachment", "attachment_id") if isinstance(found := value.get(key), str)
        )
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from attachments_in(item)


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
