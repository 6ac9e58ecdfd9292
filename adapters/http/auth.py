"""Finding a request's caller, and keeping other origins from acting with its cookies."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.types import Scope

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.config import HttpConfig
from turnlog.adapters.http.errors import UnauthorizedError
from turnlog.adapters.http.tokens import Tokens
from turnlog.commands.runtime.callbacks import awaited
from turnlog.domain.errors import ConfigurationError, ForbiddenError, InvalidInputError
from turnlog.domain.owner import check_owner
from turnlog.domain.wording import a_type

_CALLER = "turnlog.caller"
READING = ("GET", "HEAD")


def sign_in(request: Request, tokens: Tokens, config: HttpConfig) -> None:
    token = _bearer(request) or request.cookies.get(config.auth_cookie)
    if not token:
        raise UnauthorizedError("Send a token as `Authorization: Bearer TOKEN`. `turnlog token` makes one.")
    request.scope[_CALLER] = tokens.read(token)


def check_auth(auth: object) -> None:
    """Raise `ConfigurationError` for what can't be the host's `auth`. FastAPI fills its parameters, so any will do."""
    if not callable(auth):
        raise ConfigurationError(f"auth is a FastAPI dependency that gives a Caller, not {a_type(auth)}.")
    request = inspect.signature(auth).parameters.get("request")
    if request and request.annotation is request.empty and request.default is request.empty:
        raise ConfigurationError("auth must take `request: Request`. With no type, FastAPI reads it from the query.")


def signing_in_with(auth: Callable[..., Any], check_claims: Callable[[Any], Mapping[str, Any]]) -> Any:
    """A dependency that gets the caller from the host application's `auth` dependency."""

    async def sign_in_by_host(request: Request, found: Annotated[Any, Depends(auth)]) -> None:
        found = await awaited(found)
        if found is None:
            raise UnauthorizedError("You are not signed in.")
        if not isinstance(found, tuple) or len(found) not in (2, 3):
            raise ConfigurationError(f"auth must give Caller(tenant_id, user_id) or None, not {type(found).__name__}.")
        try:
            claims = check_claims(found.claims) if isinstance(found, Caller) and found.claims else None
        except InvalidInputError as error:  # It is not the client's fault.
            raise ConfigurationError(f"auth gave a Caller that can't be stored: {error}") from None
        is_admin = len(found) == 3 and found[2] is True
        request.scope[_CALLER] = Caller(*check_owner(*found[:2]), admin=is_admin, claims=claims)

    return Depends(sign_in_by_host)


def check_origin(request: Request, config: HttpConfig) -> None:
    """Refuse cross-site request forgery. A browser adds cookies and passwords by itself, but never a bearer token."""
    headers = request.headers
    if _bearer(request) or not ("cookie" in headers or "authorization" in headers):
        return
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    if site in ("same-origin", "none") or origin in config.allowed_origins:
        return
    if origin is None and (site is None or request.method in READING):
        return  # Not a browser, or a followed link, whose page can't read the response.
    if origin and site is None and origin.partition("://")[2] == headers.get("host"):
        return
    raise ForbiddenError("A page on another origin can't act with a cookie, unless allowed_origins names it.")


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def caller_of(scope: Scope) -> Caller | None:
    """None until the request is signed in."""
    return scope.get(_CALLER)


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope[_CALLER]
    return caller


async def _operator(request: Request) -> Caller:
    caller = await _caller(request)
    if not caller.admin:
        raise ForbiddenError("Only an operator can do this. `turnlog token --admin` makes an operator's token.")
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]
Operator = Annotated[Caller, Depends(_operator)]
