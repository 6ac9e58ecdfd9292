"""Logging the body of each model request as a patch, and putting it together again."""

import hashlib
import json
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
from turnlog.domain.request_patch import Body, Form, as_sent
from turnlog.domain.right_of_way import LARGE
from turnlog.domain.text import canonical_json, canonical_pieces

_LINK_COST = 200
"""What reading one more patch of a chain costs, in characters."""
_CHAIN_FACTOR = 4
"""A body is logged whole once its chain is this many times its size, so rebuilding takes time in step with its size."""
_MOST_FOR_ORDER = 2_000
"""The characters that an observed patch may spend on the order of keys alone."""
_ATTACHMENT = re.compile(r'\{"\$turnlog_attachment":"(at_[0-9a-f]+)","prefix":"([^"\\]*)"\}')


@dataclass(frozen=True, slots=True)
class LoggedBody:
    body: Body
    """With its keys as they were sent, and a reference in the place of each attachment's data."""
    digest: str
    """Of the real body."""
    size: int
    chain_size: int = 0


def logged_form(body: dict[str, Any], attachments: Mapping[str, str], like: LoggedBody | None = None) -> LoggedBody:
    """`attachments` gives the base64 data of each id. A body that equals `like` is not hashed again."""
    parts = request_patch.split(_with_references(body, attachments) if attachments else body, as_sent)
    if like and parts == like.body:
        return LoggedBody(parts, like.digest, like.size)
    size, digest = request_patch.size_of(parts), hashlib.sha256()
    if attachments:
        for piece in canonical_pieces(body):
            digest.update(piece)
    else:  # One call of the encoder is the quickest, but no other thread runs until it returns.
        whole = request_patch.canonical(body) if size < LARGE else request_patch.join(request_patch.split(body))
        digest.update(whole.encode())
    return LoggedBody(parts, digest.hexdigest(), size)


def observed_patch(meant: LoggedBody, real: LoggedBody) -> tuple[dict[str, Any] | None, tuple[str, ...] | None]:
    """The patch from the one to the other, if they differ, and the real order of the top-level keys.

    A middleware that reorders every object would have each body logged whole. Then the order is given up, as None.
    """
    patch, size = request_patch.diff(meant.body, real.body)
    if size > _MOST_FOR_ORDER:
        old, new = (request_patch.split(json.loads(request_patch.join(it.body))) for it in (meant, real))
        unordered, least = request_patch.diff(old, new)
        if size > least + _MOST_FOR_ORDER:
            return unordered or None, None
    return patch or None, tuple(real.body)


class RequestLog:
    """Keeps recent bodies, on which the next requests are patches."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self._recent: LRUCache[str, LoggedBody] = LRUCache(16 * 2**20, lambda body: body.size + 1_000)

    async def patch(self, base: str | None, new: LoggedBody) -> tuple[str | None, dict[str, Any], LoggedBody]:
        """The base that was really used, the patch on it, and what to `keep` once the event has its reference."""
        old = base and (
            self._recent.get(base) or await self._admin.read(lambda rows: follow_chain(rows, base, as_sent))
        )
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


def checked_json(rows: Rows, body: Body, digest: str, attempt: str, *, is_canonical: bool = True) -> str:
    """The real body's JSON, with its attachments. Raises `StoreError` unless it has this digest."""

    def data(found: re.Match[str]) -> str:
        stored = rows.event_at(f"{found[1]}@1")
        return canonical_json(found[2] + stored.data) if isinstance(stored, AttachmentStoredEvent) else found[0]

    def matches(text: str) -> bool:
        return request_patch.digest(text if is_canonical else canonical_json(json.loads(text))) == digest

    text = request_patch.join(body)
    if not matches(text) and not matches(text := _ATTACHMENT.sub(data, text)):
        raise StoreError(f"The body rebuilt for attempt {attempt} does not match its digest.")
    return text


def follow_chain(rows: Rows, reference: str, form: Form = canonical_json) -> LoggedBody | None:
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
            body = request_patch.apply(body, event.patch, form)
            chain_size += len(canonical_json(event.patch)) + _LINK_COST
    except (LookupError, TypeError, ValueError):
        return None
    return LoggedBody(body, chain[reference].digest, request_patch.size_of(body), chain_size)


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
