"""The HTTP routes of an application, as a router for a host or as a service of its own, and their tokens."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from turnlog.adapters.http.application import Application
from turnlog.adapters.http.caller import Caller
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.json_objects import json_object
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.callbacks import check_callback
from turnlog.domain.errors import ConfigurationError, InvalidInputError, LimitError
from turnlog.domain.owner import check_owner
from turnlog.internals import Internals, needs_server_extra

if TYPE_CHECKING:
    from fastapi import APIRouter, FastAPI

    from turnlog.adapters.http.filtering import EventFilter
    from turnlog.adapters.http.gateway import Gateway

_LONGEST_LIFE_HOURS = 100 * 365 * 24
_LONGEST_TOKEN = 8_000
"""What proxies let through by default."""


def router(
    app: Application,
    inside: Internals,
    routes: Collection[str] | None,
    auth: Callable[..., Any] | None,
    event_filter: "EventFilter | None",
) -> "APIRouter":
    needs_server_extra("The HTTP service", "fastapi", "jwt")
    from turnlog.adapters.http.auth import check_auth
    from turnlog.adapters.http.routing import api_router

    if auth is not None:
        check_auth(auth)
    if event_filter is not None:
        check_callback("event_filter", event_filter, "event", "caller")

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with nullcontext() if inside.is_open else app:
            yield

    groups = [routes] if isinstance(routes, str) else routes
    sign_in = inside.tokens if auth is None else auth
    return api_router(_gateway(app, inside, event_filter), sign_in, groups, lifespan=lifespan)


def service(app: Application, inside: Internals) -> "FastAPI":
    needs_server_extra("The HTTP service", "fastapi", "uvicorn", "jwt")
    from turnlog.adapters.http.service import build_service

    return build_service(_gateway(app, inside, None), inside.tokens)


def token(
    inside: Internals, tenant_id: str, user_id: str, admin: bool, hours: float, claims: Mapping[str, Any] | None
) -> str:
    if not 0 < hours <= _LONGEST_LIFE_HOURS:
        raise InvalidInputError(f"A token lasts more than 0 and at most {_LONGEST_LIFE_HOURS:,} hours, not {hours}.")
    caller = Caller(
        *check_owner(tenant_id, user_id), admin=admin, claims=json_object("claims", claims, inside.settings)
    )
    signed = inside.tokens.issue(caller, hours * 3_600)
    if claims and len(signed) > _LONGEST_TOKEN:
        raise LimitError(f"With these claims the token has {len(signed):,} bytes. A header holds {_LONGEST_TOKEN:,}.")
    return signed


def _gateway(app: Application, inside: Internals, event_filter: "EventFilter | None") -> "Gateway":
    from turnlog.adapters.http.gateway import Gateway

    return Gateway(
        app=app,
        config=inside.settings,
        max_json_depth=inside.settings.max_json_depth,
        check_claims=partial(json_object, "claims", config=inside.settings),
        open_use_cases=lambda: inside.parts,
        models=partial(_offered_models, inside),
        limits=inside.user_limits,
        event_filter=event_filter,
    )


def _offered_models(inside: Internals) -> list[str]:
    default, own = inside.setup.model, []
    default = default.models[0] if isinstance(default, Fallback) else default
    if isinstance(default, str):
        own = [default]
        with suppress(ConfigurationError):  # A server that runs no turns may have no key.
            own = [inside.parts.models.named(default).id]
    elif hasattr(default, "stream"):
        own = [cast(Model, default).id]
    return list(
        dict.fromkeys([*own, *(model.id for model in inside.arguments.models), *inside.settings.allowed_models])
    )
