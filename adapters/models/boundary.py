"""Watches a model request at the moment it leaves the SDK.

A match means that the SDK was about to send what we meant. A transport or proxy may still change or lose the request.
"""

import asyncio
import copy
import functools
import inspect
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from turnlog.commands.ports.model import RequestSent
from turnlog.domain.right_of_way import give_way

_Client = TypeVar("_Client")
_NOT_GIVEN: Any = ...
_TRANSCRIPT_KEYS = ("system", "instructions", "messages", "input")
_NOT_TEXT = frozenset({"type", "cache_control"})
_HTTPX_CLIENTS = ("httpx._client", "httpx2._client")
_SLICE_BYTES = 2**18
_AS_THE_SDKS_WRITE = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


class OpenAIPayloadMatch(StrEnum):
    """Whether the request that left the OpenAI or Anthropic SDK held the transcript that the turn meant to send.

    `UNKNOWN` means that no request was seen, or that its body was not a JSON object with a transcript.
    """

    MATCHED = "matched"
    MISMATCHED = "mismatched"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class _Written:
    """A body that was written out ahead of the SDK, which would do that on the event loop."""

    options: object
    body: dict[str, Any]
    content: bytes


class RequestObserver:
    """Compares the body that left the SDK with the body that one attempt meant to send."""

    def __init__(self, intended: Mapping[str, Any], *, has_files: bool = False) -> None:
        self._intended, self._has_files = intended, has_files
        self.written: _Written | None = None
        self.match = OpenAIPayloadMatch.UNKNOWN
        self.body: dict[str, Any] | None = None

    async def write_ahead(self, options: object) -> None:
        """Write a body with files in a thread, and a string at a time."""
        if self._has_files and isinstance(body := _body_in(options), dict) and body.keys() & _TRANSCRIPT_KEYS:
            with suppress(TypeError, ValueError):  # A user's middleware may add values that only the SDK can write.
                self.written = _Written(options, body, await asyncio.to_thread(b"".join, _pieces(body)))

    def see(self, payload: object) -> None:
        self.body = self.written.body if self.written and payload is self.written.content else _as_object(payload)
        if self.body is None or not self.body.keys() & _TRANSCRIPT_KEYS:
            self.match = OpenAIPayloadMatch.UNKNOWN
        elif self.body == self._intended or _transcript(self.body) == _transcript(self._intended):
            self.match = OpenAIPayloadMatch.MATCHED
        else:
            self.match = OpenAIPayloadMatch.MISMATCHED

    def request_sent(self) -> RequestSent:
        return RequestSent(self.match.value, self.body)


_observer: ContextVar[RequestObserver | None] = ContextVar("turnlog_request_observer", default=None)


@contextmanager
def bind_observer(observer: RequestObserver | None) -> Iterator[None]:
    """Never `yield` from a generator inside this block, or its consumer would run in the observer's scope."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def suspend_request_boundary() -> AbstractContextManager[None]:
    """Keep requests of your own, such as one that fetches a token, from being taken for the current model call's.

    Returns:
        A context manager, inside which `mark_request_boundary` does nothing.
    """
    return bind_observer(None)


def mark_request_boundary(
    payload: Mapping[str, Any] | bytes | str | None = None,
    boundary: str | None = None,
    request_options: object = None,
    *,
    provider: str | None = None,
) -> None:
    """Report the body that the current model call is about to send. Outside a model call it does nothing.

    Call it as `(payload)`, or as `(provider, boundary, request_options=None)`.

    Args:
        payload: The JSON body, parsed or not. None, or anything but a JSON object, makes the match `UNKNOWN`.
        boundary: Your name for the place where the request leaves. It is not logged.
        request_options: The SDK's options for the request, which hold the body as `json_data` and `extra_json`, or the
            body itself. Without them, the second form makes the match `UNKNOWN`.
        provider: The provider's name. It is not logged, since the model call knows its own.
    """
    if observer := _observer.get():
        first_form = boundary is None and provider is None and request_options is None
        observer.see(payload if first_form else _body_in(request_options))


def install_openai_request_observer(
    client: _Client = _NOT_GIVEN, chat_cls: type | None = None, *, model: _Client = _NOT_GIVEN
) -> _Client:
    """Make an SDK client, and its copies, call `mark_request_boundary` for each request.

    Call it as `(client)`, or as `(model, chat_cls)` for a chat model such as LangChain's `ChatOpenAI`.

    Args:
        client: An OpenAI or Anthropic client, sync or async. Its HTTP client is never touched. Any other object is left
            as it is.
        chat_cls: The class that `model` must have. A subclass does not count, since it may send in another way.
        model: A chat model, whose `root_async_client` is observed. One of another class is left as it is.

    Returns:
        The same object.

    Raises:
        TypeError: Neither or both of `client` and `model` are given.
    """
    if (client is _NOT_GIVEN) == (model is _NOT_GIVEN):
        raise TypeError("install_openai_request_observer takes either a client or a model.")
    given = model if client is _NOT_GIVEN else client
    target: object = given
    if chat_cls is not None:
        target = getattr(given, "root_async_client", None) if type(given) is chat_cls else None
    if is_sdk_client(target) and not hasattr(target, "_marks_request_boundary"):
        base: Any = type(target)
        target.__class__ = _observed_class(base)
    return given


def is_sdk_client(client: object) -> bool:
    # Look at the class, because a mock instance claims to have every attribute.
    return inspect.isfunction(getattr(type(client), "_prepare_request", None))


@functools.cache
def _observed_class(base: Any) -> Any:
    # These methods are private, but no public hook of both SDKs sees the final bytes. A test fails if one moves.
    async def prepare_async(self: Any, request: Any) -> None:
        with suspend_request_boundary():  # Fetching a credential may make requests of its own.
            await base._prepare_request(self, request)
        _mark(request)

    def prepare_sync(self: Any, request: Any) -> None:
        with suspend_request_boundary():
            base._prepare_request(self, request)
        _mark(request)

    async def prepare_options(self: Any, options: Any) -> Any:
        options = await base._prepare_options(self, options)
        # A user's own `build_request` may sign or change the body, so it has to be given the real one.
        if (observer := _observer.get()) and self._client.build_request.__module__ in _HTTPX_CLIENTS:
            await observer.write_ahead(options)
        return options

    def build(self: Any, options: Any, **more: Any) -> Any:
        written = (observer := _observer.get()) and observer.written
        if not written or written.options is not options:
            return base._build_request(self, options, **more)
        # The options can take bytes only in place of a body, and Azure's client makes its URL from the body's model.
        short: Any = copy.copy(options)
        short.json_data, short.extra_json = {"model": written.body.get("model")}, None
        request = base._build_request(self, short, **more)
        del request.headers["Content-Length"]
        request = type(request)(
            request.method, request.url, headers=request.headers, extensions=request.extensions, content=written.content
        )
        stream_class: Any = type(request.stream)
        request.stream = _sliced_class(stream_class)(written.content)
        return request

    hooks: dict[str, Any] = {"_prepare_request": prepare_sync}
    if inspect.iscoroutinefunction(base._prepare_request):
        hooks = {"_prepare_request": prepare_async, "_prepare_options": prepare_options, "_build_request": build}
    return type(base.__name__, (base,), {**hooks, "_marks_request_boundary": True})


@functools.cache
def _sliced_class(base: Any) -> Any:
    class Sliced(base):  # type: ignore[misc]
        """Each layer of the HTTP client copies what it is given, on the event loop."""

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for content in self:
                for start in range(0, len(content), _SLICE_BYTES):
                    yield content[start : start + _SLICE_BYTES]

    return Sliced


def _mark(request: Any) -> None:
    try:
        content = request.content
    except RuntimeError:  # A streamed upload can't be read twice.
        content = None
    mark_request_boundary(content)


def _pieces(body: dict[str, Any]) -> Iterator[bytes]:
    for piece in _AS_THE_SDKS_WRITE.iterencode(body):
        give_way(len(piece))
        yield piece.encode()


def _body_in(options: object) -> object:
    """The SDKs lay `extra_json`, which is a caller's `extra_body`, over `json_data`."""
    body, extra = (
        options.get(name) if isinstance(options, Mapping) else getattr(options, name, None)
        for name in ("json_data", "extra_json")
    )
    if not isinstance(body, Mapping):
        return options if body is None else body
    return {**body, **extra} if isinstance(extra, Mapping) else body


def _as_object(payload: object) -> dict[str, Any] | None:
    if isinstance(payload, bytes | str):
        try:
            payload = json.loads(payload)
        except (ValueError, RecursionError):
            return None
    return dict(payload) if isinstance(payload, Mapping) else None


def _transcript(body: Mapping[str, Any]) -> list[object]:
    return [leaf for key in _TRANSCRIPT_KEYS for leaf in _leaves(body.get(key))]


def _leaves(value: object) -> Iterator[object]:
    """The values in a transcript, in order, so that content compares equal as a string and as a list of blocks."""
    if isinstance(value, Mapping):
        for key in sorted(value.keys() - _NOT_TEXT):
            yield from _leaves(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value
