"""The HTTP service, its tokens, and the status that an operator or a load balancer asks for."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.rate_limit import RateLimit
from turnlog.commands.operating.status import Status, status
from turnlog.commands.ports.model import Model
from turnlog.domain.errors import ConfigurationError, InvalidInputError, MissingExtraError
from turnlog.domain.owner import check_owner
from turnlog.features.base import AppBase

if TYPE_CHECKING:
    from fastapi import APIRouter, FastAPI

    from turnlog.adapters.http.filtering import EventFilter
    from turnlog.adapters.http.gateway import Gateway
    from turnlog.adapters.http.tokens import Tokens

_PACKAGES = {"fastapi": "fastapi", "uvicorn": "uvicorn", "jwt": "pyjwt"}
_LONGEST_LIFE_HOURS = 100 * 365 * 24


class HttpApp(AppBase):
    _models: Sequence[Model]

    def router(
        self,
        routes: Collection[str] | None = None,
        *,
        auth: Callable[..., Any] | None = None,
        event_filter: "EventFilter | None" = None,
    ) -> "APIRouter":
        """These groups of the routes under `/api/v1`, or all, for your FastAPI application's `include_router`.

        `auth` is a FastAPI dependency that gives a `Caller`, in place of tokens. `event_filter(event, caller)` gives
        True, False or a changed copy. The router opens and closes this application, unless your lifespan does.
        """
        _needs("The HTTP service", "fastapi", "jwt")
        from turnlog.adapters.http.routing import api_router

        @asynccontextmanager
        async def lifespan(_: object) -> AsyncIterator[None]:
            async with nullcontext() if self._runtime else cast(AbstractAsyncContextManager[object], self):
                yield

        groups = [routes] if isinstance(routes, str) else routes
        return api_router(self._gateway(event_filter), auth or self._tokens, groups, lifespan=lifespan)

    def token(self, tenant_id: str, user_id: str, *, admin: bool = False, hours: float = 24) -> str:
        """A token for the HTTP service. `admin` makes an operator's, which reaches all users of its tenant."""
        if not 0 < hours <= _LONGEST_LIFE_HOURS:
            raise InvalidInputError(
                f"A token lasts more than 0 and at most {_LONGEST_LIFE_HOURS:,} hours, not {hours}."
            )
        caller = Caller(*check_owner(tenant_id, user_id), admin=admin)
        return self._tokens.issue(caller, hours * 3_600)

    async def status(self) -> Status:
        """The unfinished turns, each projector's lag, and whether each store can be reached."""
        return await status(self._open.services, self._open.read_models, redis=bool(self._settings.redis_url))

    def _service(self) -> "FastAPI":
        _needs("The HTTP service", "fastapi", "uvicorn", "jwt")
        from turnlog.adapters.http.service import build_service

        return build_service(self._gateway(None), self._tokens)

    def _gateway(self, event_filter: "EventFilter | None") -> "Gateway":
        from turnlog.adapters.http.gateway import Gateway

        return Gateway(
            app=self,
            config=self._settings,
            max_json_depth=self._settings.max_json_depth,
            get_services=lambda: self._open.services,
            models=self._offered_models,
            rate_limit=self._rate_limit,
            event_filter=event_filter,
        )

    def _offered_models(self) -> list[str]:
        default, own = self._setup.model, []
        if isinstance(default, str):
            own = [default]
            with suppress(ConfigurationError):  # A server that runs no turns may have no key.
                own = [self._open.services.models.named(default).id]
        elif hasattr(default, "stream"):
            own = [cast(Model, default).id]
        return list(dict.fromkeys([*own, *(model.id for model in self._models), *self._settings.allowed_models]))

    @cached_property
    def _tokens(self) -> "Tokens":
        _needs("A token", "jwt")
        from turnlog.adapters.http.tokens import Tokens

        return Tokens(self._settings)

    @cached_property
    def _rate_limit(self) -> RateLimit:
        return RateLimit(self._settings.turns_per_minute)


def _needs(feature: str, *modules: str) -> None:
    if missing := [_PACKAGES[module] for module in modules if find_spec(module) is None]:
        raise MissingExtraError(feature, *missing)
