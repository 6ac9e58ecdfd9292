"""Routers that bring their own limits, authentication and errors, so that they act alike in any FastAPI application."""

import re
import secrets
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import ExitStack, nullcontext
from importlib import import_module
from typing import Any, ClassVar, cast
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Message, Receive, Scope, Send

from turnlog.adapters.http.auth import caller_of, check_origin, sign_in, signing_in_with
from turnlog.adapters.http.bodies import LimitedRequest
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.errors import RateLimitedError
from turnlog.adapters.http.fair_share import FREE_BYTES
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.problems import documented, for_the_log, problem
from turnlog.adapters.http.tokens import Tokens
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError, MissingExtraError
from turnlog.domain.right_of_way import right_of_way

PREFIX = "/api/v1"
GROUPS = (
    *("chat", "approvals", "streams", "messages", "lifecycle", "strategies", "experiments"),
    *("memory", "ag-ui", "ai-sdk", "metrics"),
)
_TURN_GROUPS = ("chat", "approvals", "lifecycle", "ag-ui", "ai-sdk")
"""Their writes start a turn, under `turns_per_minute`, or act on one. A cancel must never wait for a rate limit."""

_UNTIL_ANSWERED = "turnlog.until_answered"
_REQUEST_ID = re.compile(r"[!-~]{1,200}")
_SLASH = "\ud800"
"""Stands for an escaped slash while a path is matched. No decoded path can hold it."""


class GuardedRoute(APIRoute):
    gateway: ClassVar[Gateway]
    tokens: ClassVar[Tokens | None]

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Match on the raw path. Servers decode `%2F` before routing, so an id with a slash would match no route."""
        raw: bytes = scope.get("raw_path") or b""
        if b"%2f" not in raw.lower():
            return super().matches(scope)
        path = "/".join(unquote(part).replace("/", _SLASH) for part in raw.partition(b"?")[0].split(b"/"))
        match, child = super().matches({**scope, "path": path})
        for name, value in child.get("path_params", {}).items():
            child["path_params"][name] = value.replace(_SLASH, "/") if isinstance(value, str) else value
        return match, child

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        def counted(message: Message) -> Awaitable[None]:
            if (size := len(message.get("body", b""))) > FREE_BYTES and (caller := caller_of(scope)):
                self.gateway.limits.fair_share.count(caller.owner, self.name, size)
            if message["type"] == "http.response.body":  # A stream's first piece, since the rest may take hours.
                until_answered.close()
            return send(message)

        with ExitStack() as until_answered:
            scope[_UNTIL_ANSWERED] = until_answered
            await super().handle(scope, receive, counted)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, config = super().get_route_handler(), self.gateway.config

        async def checked(request: LimitedRequest) -> Response:
            if self.tokens:
                sign_in(request, self.tokens, config)
            check_origin(request, config)
            request.check_declared_size()
            if self.tokens:
                await _wait_for_share(request)
            if self.body_field and await request.body():
                await request.json()  # FastAPI would turn our errors into its own 400.
            return await handle(request)

        async def guarded(given: Request) -> Response:
            request = LimitedRequest(
                given,
                max_bytes=config.max_body_bytes,
                max_depth=self.gateway.max_json_depth,
                max_values=config.max_json_values,
            )
            sent = request.headers.get("x-request-id", "")
            request_id = sent if _REQUEST_ID.fullmatch(sent) else secrets.token_hex(8)
            log = get_logger().bind(request_id=request_id)
            try:
                with right_of_way() if request.is_small else nullcontext():
                    response = await checked(request)
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception as error:
                if _is_for_the_host(error, request):
                    raise
                response = problem(request, error)
                if response.status_code >= 500:
                    log.error("request_failed", route=self.path, error=for_the_log(error))
            log.debug("request", method=request.method, route=self.path, status=response.status_code)
            response.headers["X-Request-ID"] = request_id
            response.headers.setdefault("Cache-Control", "no-store")
            response.headers["X-Content-Type-Options"] = "nosniff"
            return response

        return guarded


async def _wait_for_share(request: Request) -> None:
    """Before the body is read, unless it declares no size or the host's `auth` names the caller only afterwards."""
    route: GuardedRoute = request.scope["route"]
    fair_share, owner = route.gateway.limits.fair_share, cast(Caller, caller_of(request.scope)).owner
    declared = "" if "transfer-encoding" in request.headers else request.headers.get("content-length", "")
    size = int(declared) if declared.isdecimal() else len(await request.body()) if route.body_field else 0
    try:
        cost = await fair_share.admit(owner, route.name, size)
    except RateLimitedError:
        async for _ in request.stream():  # A client that is still sending would get a reset in place of the refusal.
            pass
        raise
    try:
        if route.body_field:
            await request.body()
        if cost:
            request.scope[_UNTIL_ANSWERED].callback(await fair_share.take_turn(owner, cost))
    except (ClientDisconnect, RateLimitedError):
        fair_share.refund(owner, cost)  # Or each client that tires of waiting would make the others wait longer.
        raise


def guarded_router(gateway: Gateway, auth: Tokens | Callable[..., Any], prefix: str, **more: Any) -> APIRouter:
    """Each of its routes needs a caller: from a token, or from a host's own dependency."""
    tokens = auth if isinstance(auth, Tokens) else None
    return APIRouter(
        prefix=prefix,
        route_class=type("GuardedRoute", (GuardedRoute,), {"gateway": gateway, "tokens": tokens}),
        dependencies=[]
        if isinstance(auth, Tokens)
        else [signing_in_with(auth, gateway.check_claims), Depends(_wait_for_share)],
        responses=documented("4XX", "5XX"),
        generate_unique_id_function=lambda route: route.name,
        **more,
    )


def api_router(
    gateway: Gateway, auth: Tokens | Callable[..., Any], groups: Collection[str] | None, **more: Any
) -> APIRouter:
    """The routes of `groups`, or with None, of every group whose packages are installed."""
    if unknown := sorted(set(groups or ()) - set(GROUPS)):
        raise ConfigurationError(f"There are no routes called {unknown[0]!r}. Use {', '.join(GROUPS)}.")
    router = guarded_router(gateway, auth, PREFIX, **more)
    signing_in = router.dependencies
    for group in GROUPS:
        if groups is None or group in groups:
            router.tags = [group]
            router.dependencies = signing_in if group in _TURN_GROUPS else [*signing_in, Depends(gateway.count_write)]
            try:
                import_module(f"turnlog.adapters.http.routes.{group.replace('-', '_')}").add_routes(router, gateway)
            except MissingExtraError:
                if groups is not None:
                    raise
    router.tags, router.dependencies = [], signing_in
    return router


def _is_for_the_host(error: Exception, request: Request) -> bool:
    """What a host's own dependencies raise is answered by the host's handlers."""
    if isinstance(error, HTTPException):
        return True
    handlers = getattr(request.scope.get("app"), "exception_handlers", {})
    theirs = (kind for kind in type(error).__mro__ if kind.__module__.partition(".")[0] not in ("fastapi", "builtins"))
    return any(kind in handlers for kind in theirs)
