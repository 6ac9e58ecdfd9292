"""The whole service as one FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from turnlog.adapters.http import health
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector import (
    approvals,
    composing,
    finding,
    locating,
    memory,
    overview,
    page,
    progress,
    readers,
    strategy,
    transcript,
    tree,
    turns,
)
from turnlog.adapters.http.problems import problem
from turnlog.adapters.http.routes.lifecycle import ERASURE_HEADER
from turnlog.adapters.http.routing import PREFIX, api_router, guarded_router
from turnlog.adapters.http.tokens import Tokens


class _Service(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the bearer scheme. The routes check tokens themselves, before reading a body, so FastAPI omits it."""
        if self.openapi_schema is None:
            schema = super().openapi()
            bearer = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
            schema.setdefault("components", {})["securitySchemes"] = {"token": bearer}
            for path, operations in schema["paths"].items():
                for operation in operations.values() if path.startswith(PREFIX) else ():
                    operation["security"] = [{"token": []}]
        return super().openapi()


def build_service(gateway: Gateway, tokens: Tokens) -> FastAPI:
    """The API, the health checks and the inspector. The caller opens and closes the application."""
    service = _Service(
        title="turnlog",
        version=version("turnlog"),
        description="Durable chat turns. `turnlog token` makes a token.",
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _as_problem},
    )
    service.include_router(api_router(gateway, tokens, None))
    health.add_routes(service.router, gateway)
    if gateway.config.inspector:
        page.add_routes(service.router)  # The page's files hold no data, so they need no token.
        private = guarded_router(gateway, tokens, "/_inspector", include_in_schema=False)
        turns.add_routes(private, gateway)
        tree.add_routes(private, gateway)
        locating.add_routes(private, gateway)
        transcript.add_routes(private, gateway)
        progress.add_routes(private, gateway)
        memory.add_routes(private, gateway)
        strategy.add_routes(private, gateway)
        overview.add_routes(private, gateway)
        composing.add_routes(private, gateway)
        approvals.add_routes(private, gateway)
        finding.add_routes(private, gateway)
        readers.add_routes(private, gateway)
        service.include_router(private)
    if gateway.config.allowed_origins:
        service.add_middleware(
            CORSMiddleware,
            allow_origins=gateway.config.allowed_origins,
            allow_credentials=True,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[
                "Retry-After",
                "X-Request-ID",
                "Content-Disposition",
                "X-Skipped-Count",
                "X-Skipped-Strategies",
                ERASURE_HEADER,
            ],
        )
    return service


async def _as_problem(request: Request, error: Exception) -> Response:
    return problem(request, error)
