"""One Redis stream for each log, whose entries name the turns that have moved."""

import asyncio
import contextlib
import json
import re
import secrets
import time
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from turnlog.adapters.store.schema import log_id
from turnlog.adapters.store.store import SqlStore
from turnlog.adapters.urls import ESCAPE_ADVICE
from turnlog.commands.ports.relay import Wake
from turnlog.commands.runtime.concurrency import stop_if_cancelled
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError, UnavailableError
from turnlog.domain.events.base import Recorded
from turnlog.domain.wake_ups import wake_ups

_KEEP_ENTRIES = 1_000
_KEEP_SECONDS = 60
_PATIENCE_SECONDS = 2
_TURN = "op_"
_RELEASED = "internal:turn_released"
_REDIS_ERRORS = (RedisError, OSError, TimeoutError)


class RedisRelay:
    def __init__(self, url: str, store: SqlStore) -> None:
        self._redis: Any = _client(url)
        self._key = f"turnlog:{log_id(store.backend)}"
        self._signature = secrets.token_hex(4).encode()
        self._moved: set[str] = set()
        self._for_workers = False
        self._sender: asyncio.Task[None] | None = None
        self._down = False

    def publish(self, events: Sequence[Recorded]) -> None:
        self._moved.update(item.originator_id for item in events if item.originator_id.startswith(_TURN))
        self._for_workers |= bool(wake_ups(events))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def listen(self, wake: Wake) -> None:
        cursor: bytes | str = "$"
        while True:
            stop_if_cancelled()
            try:
                entries = await self._redis.xread({self._key: cursor}, count=100, block=2_000)
            except _REDIS_ERRORS as error:
                entries = []
                wake(None, False)
                await asyncio.sleep(0.05 if self._set_down(error) else 0.5)
            # After a flush the ids may start lower. Whatever "$" skips comes from the log.
            cursor = entries[-1][0] if entries else "$"
            for _, fields in entries:
                if fields.get(b"from") != self._signature:
                    wake(*_unpack(fields.get(b"events", b"")))

    async def clear(self) -> None:
        """Delete the whole stream, since earlier releases put events into it and nothing depends on it."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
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
        while self._moved or self._for_workers:
            entry = {"from": self._signature, "events": _pack(self._moved, self._for_workers)}
            self._moved, self._for_workers = set(), False
            pipeline = self._redis.pipeline(transaction=False)
            pipeline.xadd(self._key, entry, maxlen=_KEEP_ENTRIES, approximate=True)
            pipeline.xtrim(self._key, minid=int((time.time() - _KEEP_SECONDS) * 1000), approximate=False)
            pipeline.expire(self._key, _KEEP_SECONDS)
            try:
                await pipeline.execute()
                self._set_down(None)
            except _REDIS_ERRORS as error:
                self._set_down(error)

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


def _pack(turn_ids: Collection[str], for_workers: bool) -> bytes:
    """Earlier releases write a line for each event: id, version and topic, then a tab and its stored state.

    A line without a state makes them read the log. Their workers need a whole event, so one of no turn is added.
    """
    lines = [json.dumps([turn_id, 0, ""]).encode() + b"\t" for turn_id in turn_ids]
    return b"\n".join(lines + [json.dumps(["", 0, _RELEASED]).encode() + b"\t[0,1,{}]"] * for_workers)


def _unpack(packed: bytes) -> tuple[set[str] | None, bool]:
    """The arguments of `Wake`. A line that is not of a turn, or that releases one, is there for workers."""
    try:
        heads = [json.loads(line.partition(b"\t")[0]) for line in packed.split(b"\n") if line]
        for_workers = any(topic == _RELEASED or not name.startswith(_TURN) for name, _, topic in heads)
        return {name for name, _, _ in heads}, for_workers
    except (ValueError, TypeError, AttributeError):
        return None, True
