"""One Redis stream for each log, with an entry for each commit. Every process reads it on one connection."""

import asyncio
import contextlib
import json
import re
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from turnlog.adapters.store import mapper
from turnlog.adapters.store.schema import log_id
from turnlog.adapters.store.store import SqlStore
from turnlog.adapters.urls import ESCAPE_ADVICE
from turnlog.commands.runtime.concurrency import stop_if_cancelled
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError, StoreError, UnavailableError
from turnlog.domain.events.base import Recorded
from turnlog.domain.wake_ups import wake_ups

_KEEP_ENTRIES = 1_000
_KEEP_SECONDS = 60
_PATIENCE_SECONDS = 2
_MOST_UNSENT = 1_000
_LARGEST_EVENT = 256 * 2**10
"""A larger event is relayed without its content, and subscribers read it from the log."""
_REDIS_ERRORS = (RedisError, OSError, TimeoutError)


class RedisRelay:
    def __init__(self, url: str, store: SqlStore) -> None:
        self._redis: Any = _client(url)
        self._key = f"turnlog:{log_id(store.backend)}"
        self._signature = secrets.token_hex(4).encode()
        self._unsent: list[Sequence[Recorded]] = []
        self._sender: asyncio.Task[None] | None = None
        self._down = False

    def publish(self, events: Sequence[Recorded]) -> None:
        if len(self._unsent) < _MOST_UNSENT:
            self._unsent.append(events)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def listen(self, deliver: Callable[[Sequence[Recorded]], None], wake: Callable[[bool], None]) -> None:
        cursor: bytes | str = "$"
        while True:
            stop_if_cancelled()
            try:
                reply = await self._redis.xread({self._key: cursor}, count=100, block=2_000)
            except _REDIS_ERRORS as error:
                reply = None
                wake(False)
                await asyncio.sleep(0.05 if self._set_down(error) else 0.5)
            if not reply:
                cursor = "$"  # After a flush the ids may start lower. Whatever this skips comes from the log.
                continue
            for cursor, fields in reply:  # noqa: B007
                if fields.get(b"from") != self._signature:
                    events, whole = _unpack(fields.get(b"events", b""))
                    deliver(events)
                    if not whole:
                        wake(False)

    async def clear(self) -> None:
        """Delete the whole stream, since an entry may mix users' events and nothing depends on it."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if self._sender:
                    await asyncio.wait([self._sender])
                await self._redis.delete(self._key)
        except _REDIS_ERRORS:
            message = f"Redis can't be reached. What it holds expires {_KEEP_SECONDS} s after its last write."
            raise UnavailableError(message) from None

    async def trouble(self) -> str | None:
        """Try each command on a key that is never made, since a server that refuses them all still answers PING."""
        key = f"turnlog:{{{self._key}}}"  # The braces give it the stream's slot in a cluster.
        pipeline = self._redis.pipeline(transaction=False).info("server")
        pipeline.xadd(key, {"from": ""}, minid=1, nomkstream=True).xtrim(key, minid=1).expire(key, 1)
        pipeline.xread({key: "$"}).delete(key)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                server, *replies = await pipeline.execute(raise_on_error=False)
        except AuthenticationError:
            return "Redis does not accept the user and password of its URL."
        except ResponseError as error:
            return _refusal({}, error)
        except _REDIS_ERRORS:
            return "Redis can't be reached."
        refused = (reply for reply in replies if isinstance(reply, Exception))
        return next((_refusal(server if isinstance(server, dict) else {}, error) for error in refused), None)

    async def aclose(self) -> None:
        if self._sender:
            await asyncio.wait([self._sender], timeout=1)
            self._sender.cancel()
        with contextlib.suppress(*_REDIS_ERRORS):
            await self._redis.aclose()

    async def _send(self) -> None:
        while self._unsent:
            commits, self._unsent = self._unsent, []
            pipeline = self._redis.pipeline(transaction=False)
            for events in commits:
                entry = {"from": self._signature, "events": _pack(events)}
                pipeline.xadd(self._key, entry, maxlen=_KEEP_ENTRIES, approximate=True)
            pipeline.xtrim(self._key, minid=int((time.time() - _KEEP_SECONDS) * 1000), approximate=False)
            pipeline.expire(self._key, _KEEP_SECONDS)
            try:
                await pipeline.execute()
                self._set_down(None)
            except _REDIS_ERRORS as error:
                self._set_down(error)
                self._unsent.clear()

    def _set_down(self, error: Exception | None) -> bool:
        down = error is not None
        changed, self._down = down != self._down, down
        if changed and down:
            effect = "subscribers in other processes read the log instead"
            get_logger().warning("redis_unavailable", cause=type(error).__name__, effect=effect)
        return changed


def _client(url: str) -> Redis:
    """redis-py passes over what it can't read in a URL, and finds an unknown option only when it connects."""
    try:
        parts = urlsplit(url)
        parse_qsl(parts.query, strict_parsing=True)
        client: Redis = Redis.from_url(
            url, socket_connect_timeout=1, socket_timeout=5, retry=Retry(NoBackoff(), 1), protocol=2
        )
        client.connection_pool.connection_kwargs["decode_responses"] = False
        client.set_response_callback("XREAD", _entries)
        client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
    except (TypeError, RedisError):
        fault = "has an option that is unknown or wrong"
    except ValueError:
        fault = "is malformed"
    else:
        if not parts.fragment and (parts.scheme == "unix" or re.fullmatch(r"/?\d*/?", parts.path)):
            return client
        fault = "has more than a database's number after its host"
    advice = f" {ESCAPE_ADVICE}" if "@" in url else ""
    raise ConfigurationError(f"The Redis URL {fault}. Its form is redis://HOST:PORT/0.{advice}")


def _entries(response: Any, **_: Any) -> list[tuple[bytes, dict[bytes, bytes]]]:
    """XREAD's reply for one stream. The URL chooses the protocol, and redis-py's own shape depends on that."""
    streams = dict(response or ()).values()
    return [(key, dict(zip(flat[::2], flat[1::2], strict=True))) for entries in streams for key, flat in entries]


def _refusal(server: dict[str, Any], error: Exception) -> str:
    name = f"Redis {server.get('redis_version', '')}".strip()
    cluster = " is a cluster, and" if "cluster" in (server.get("redis_mode"), server.get("server_mode")) else ""
    needed = "It must be a primary of version 6.2 or later that is not a cluster."
    return f"{name}{cluster} refuses a command: {str(error).rstrip('. ')}. {needed}"


def _pack(events: Sequence[Recorded]) -> bytes:
    """One line for each event: id, version, topic and stored state. JSON holds no raw newline, so lines are safe."""
    lines, waking = [], {wake_up.recorded.reference for wake_up in wake_ups(events)}
    for recorded in events:
        if recorded.originator_id.startswith("op_") or recorded.reference in waking:
            topic, state = mapper.encode(recorded)
            head = json.dumps([recorded.originator_id, recorded.originator_version, topic]).encode()
            lines.append(head + b"\t" + (state if len(state) <= _LARGEST_EVENT else b""))
    return b"\n".join(lines)


def _unpack(packed: bytes) -> tuple[list[Recorded], bool]:
    """The events, and whether that is all of them."""
    events, whole = [], True
    for line in packed.split(b"\n") if packed else ():
        head, _, state = line.partition(b"\t")
        try:
            aggregate_id, version, topic = json.loads(head)
            events.append(Recorded(aggregate_id, version, *mapper.decode(aggregate_id, version, topic, state)))
        except (ValueError, StoreError):
            whole = False
    return events, whole
