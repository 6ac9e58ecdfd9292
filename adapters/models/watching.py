"""Shows an attempt each HTTP response that its SDK gets, before any of the body is read."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Watcher = Callable[[Any], None]

_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("turnlog_response_watchers", default=())


@contextmanager
def watched_by(*watchers: Watcher) -> Iterator[None]:
    """For the responses that a client from `make_watchable` gets in this block."""
    token = _watchers.set(watchers)
    try:
        yield
    finally:
        _watchers.reset(token)


def make_watchable(client: Any) -> None:
    """For an SDK client of ours. Its HTTP client may be a user's, so that gets no hook.

    A twin takes its place, which has the very same attributes, and so the same connections.
    """
    http = client._client
    twin = object.__new__(_twin_class(type(http)))  # type: ignore[arg-type]
    twin.__dict__, twin.original = http.__dict__, http
    client._client = twin


@functools.cache
def _twin_class(base: Any) -> Any:
    class Twin(base):  # type: ignore[misc]
        __slots__ = ("original",)

        def __del__(self) -> None:
            """The SDKs' own HTTP clients close their connections here. That is left to `original`."""

        # Private, but `send` has already read a redirect's body when it returns. A test fails if it moves.
        async def _send_single_request(self, request: Any) -> Any:
            response = await super()._send_single_request(request)
            for watch in _watchers.get():
                watch(response)
            return response

    return Twin
