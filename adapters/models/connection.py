"""Sends each request through a provider's SDK once, with no retries, and yields the stream's events as plain JSON."""

import asyncio
import importlib
import importlib.util
import inspect
import operator
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from turnlog.adapters.environment import variable
from turnlog.adapters.models import boundary
from turnlog.adapters.models.errors import ProviderFault, one_line
from turnlog.adapters.models.event_decoding import speed_up_decoding
from turnlog.adapters.models.pacing import Pacing
from turnlog.adapters.models.sockets import leave_foreign_sockets
from turnlog.adapters.models.stream_limit import StreamLimit
from turnlog.adapters.models.watching import make_watchable, watched_by
from turnlog.adapters.urls import http_url, split_login
from turnlog.commands.ports.model import RequestSent
from turnlog.domain.errors import ConfigurationError, MissingExtraError, ModelError

_CLOSING_SECONDS = 1
"""How long the body's end is awaited after the last event, so that the connection can be used again."""


@dataclass(frozen=True)
class Sdk:
    package: str
    client_class: str
    model_class: str
    """The name of our model class, for error messages."""
    resources: tuple[str, ...]
    """The attributes of a client that are used. The SDK imports each one's code on first access."""
    default_url: str
    key_variables: Mapping[str, str]
    """The environment variables that may hold a key, in order, each with the client's argument that takes it."""
    key_advice: str


class Connection:
    """One SDK client, shared by a model and its siblings. A user's own client is copied, and never closed."""

    def __init__(self, sdk: Sdk, client: Any, api_key: str | None, base_url: str | None) -> None:
        url = (base_url or variable(f"{sdk.package.upper()}_BASE_URL") or sdk.default_url).strip()
        if client is None:
            _require_sdk(sdk)
            self._credentials = _credentials(sdk, api_key)
            url = http_url(url, f"The base URL for {sdk.package}")
            _check_key(sdk, self._credentials)
        elif api_key is not None or base_url is not None:
            raise ConfigurationError(f"Give {sdk.model_class} a client, or an api_key and base_url, but not both.")
        elif boundary.is_sdk_client(client):
            _check_client(sdk, client)
            url = str(client.base_url)
        elif not hasattr(client, sdk.resources[0].partition(".")[0]):
            raise ConfigurationError(f"client must be {sdk.package}.{sdk.client_class}, not {type(client).__name__}.")
        self.base_url = url
        self.host = urlsplit(url).hostname or ""
        self.client_classes = " ".join(base.__name__ for base in type(client).__mro__)
        """They tell a cloud's own client, such as `AsyncAzureOpenAI`, whatever its address."""
        self._sdk = sdk
        self._given = client
        self._client: Any = None
        self._opening = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._client is not None

    @property
    def secrets(self) -> list[str]:
        known = (getattr(self._client, name, None) for name in ("api_key", "auth_token"))
        return [secret for secret in (*known, urlsplit(self.base_url).password) if isinstance(secret, str)]

    def open(self) -> Any:
        """Blocks for as long as the SDK takes to import, so call it in a thread."""
        with self._opening:
            if self._client is None:
                self._client = self._make_client()
            return self._client

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client is not None and self._given is None:
            leave_foreign_sockets(client)
            await client.close()

    async def events(
        self,
        resource: str,
        body: Mapping[str, Any],
        required: tuple[str, ...],
        limit: StreamLimit,
        pacing: Pacing,
        *,
        has_files: bool,
        has_ended: Callable[[], bool],
    ) -> AsyncGenerator[RequestSent | Any, None]:
        """Yield a `RequestSent`, and then each event of the stream.

        Raises `ProviderFault` for an error that the provider sent, and `ModelError` for any other failure. Once the
        reply `has_ended`, its connection may break or stay open with no harm.
        """
        client = self._client or await asyncio.to_thread(self.open)
        observer = boundary.RequestObserver(body, has_files=has_files)
        async with AsyncExitStack() as stack:
            try:
                with boundary.bind_observer(observer), watched_by(limit.watch, pacing.watch):
                    stream = await self._send(stack, client, resource, body, required)
            except Exception as error:
                yield observer.request_sent()
                raise limit.error() or self._failure(error, "could not be reached") from None
            yield observer.request_sent()
            closing_by: float | None = None
            try:
                events = aiter(stream)
                while True:
                    event = await (_next_by(closing_by, events) if closing_by else anext(events))
                    yield event if type(event) is dict else _as_json(event)
                    closing_by = (closing_by or _in_seconds(_CLOSING_SECONDS)) if has_ended() else None
            except StopAsyncIteration:
                pass
            except Exception as error:
                failure = limit.error() or self._failure(error, "broke off its stream")
                if not closing_by or type(failure) is not ModelError:
                    raise failure from None

    async def _send(
        self, stack: AsyncExitStack, client: Any, resource: str, body: Mapping[str, Any], required: tuple[str, ...]
    ) -> Any:
        endpoint = operator.attrgetter(resource)(client)
        if not boundary.is_sdk_client(client):
            return await endpoint.create(**body)
        leave_foreign_sockets(client)
        # Send the rest as `extra_body`, which takes keys that the SDK has no parameter for.
        named = {key: body[key] for key in required}
        rest = {key: value for key, value in body.items() if key not in named}
        response = await stack.enter_async_context(endpoint.with_streaming_response.create(**named, extra_body=rest))
        # Plain JSON keeps the fields and shapes that the SDK's types don't know, and costs far less to build.
        plain_stream = importlib.import_module(self._sdk.package).AsyncStream[object]
        stream = await stack.enter_async_context(await response.parse(to=plain_stream))
        speed_up_decoding(stream)
        return stream

    def _make_client(self) -> Any:
        if self._given is None:
            client_class = getattr(importlib.import_module(self._sdk.package), self._sdk.client_class)
            url, login = split_login(self.base_url)  # httpx logs each URL whole.
            client = client_class(base_url=url, default_headers=login, max_retries=0, **self._credentials)
        elif boundary.is_sdk_client(self._given):
            client = self._given.with_options(max_retries=0)
        else:
            return self._given
        operator.attrgetter(*self._sdk.resources)(client)
        make_watchable(client)
        return boundary.install_openai_request_observer(client)

    def _failure(self, error: Exception, trouble: str) -> Exception:
        """The SDK's own exception is dropped, as it may hold the key."""
        response, body = getattr(error, "response", None), getattr(error, "body", None)
        if response is not None and isinstance(getattr(error, "status_code", None), int):
            return ProviderFault(body, response.status_code, response.headers)
        if body is not None:
            return ProviderFault(body)
        cause = error.__cause__ or error
        reason = one_line(f"{type(cause).__name__}: {cause}".removesuffix(": "), self.secrets)
        address = urlsplit(self.base_url).netloc.rpartition("@")[2]
        return ModelError(
            f"The provider at {address} {trouble} ({reason}).", retryable=not isinstance(error, TypeError)
        )


def _in_seconds(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


async def _next_by(deadline: float, events: AsyncIterator[Any]) -> Any:
    async with asyncio.timeout_at(deadline):
        return await anext(events)


def _as_json(event: Any) -> Any:
    return event.model_dump(exclude_unset=True, warnings=False) if hasattr(event, "model_dump") else event


def _credentials(sdk: Sdk, api_key: str | None) -> dict[str, str]:
    if api_key is not None:
        # A tenant's missing key must never fall back on the operator's own.
        if not api_key.strip():
            raise ConfigurationError(f"The api_key given to {sdk.model_class} is empty.")
        return {"api_key": api_key.strip()}
    for name, argument in sdk.key_variables.items():
        if key := variable(name):
            return {argument: key}
    raise ConfigurationError(f"The {sdk.package} provider needs an API key. {sdk.key_advice}")


def _check_key(sdk: Sdk, credentials: Mapping[str, str]) -> None:
    if not all(key.isascii() and key.isprintable() for key in credentials.values()):
        raise ConfigurationError(f"The API key for {sdk.package} holds a character that no key has. Copy it again.")


def _require_sdk(sdk: Sdk) -> None:
    try:
        found = importlib.util.find_spec(sdk.package) is not None
    except ImportError:
        found = False
    if not found:
        raise MissingExtraError(f"The {sdk.package} provider", sdk.package)


def _check_client(sdk: Sdk, client: Any) -> None:
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    if sdk.package not in packages:
        raise ConfigurationError(f"client must be {sdk.package}.{sdk.client_class}, not {type(client).__name__}.")
    if not inspect.iscoroutinefunction(type(client)._prepare_request):
        raise ConfigurationError(
            f"{type(client).__name__} is a sync client, which would block every turn. "
            f"Pass an async one, such as {sdk.package}.{sdk.client_class}."
        )
