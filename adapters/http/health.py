"""Health checks for a load balancer. They need no token, so they reveal only states and counts."""

from typing import Literal

from fastapi import APIRouter, Response

from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.wire import Wire


class Health(Wire):
    status: Literal["ok"] = "ok"


class Turns(Wire):
    running: int
    queued: int
    waiting: int
    abandoned: int


class Lag(Wire):
    name: str
    state: str
    lag_events: int
    lag_seconds: float


class Readiness(Wire):
    ready: bool
    stores: dict[str, bool]
    turns: Turns | None
    projectors: list[Lag]


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/healthz", tags=["health"], operation_id="health")
    async def health() -> Health:
        """The process is alive. No store is asked."""
        return Health()

    @router.get("/readyz", tags=["health"], operation_id="readiness", responses={503: {"model": Readiness}})
    async def readiness(response: Response) -> Readiness:
        """503 while the database can't be reached. Turns need neither Redis nor a projector, so those only show."""
        status = await gateway.app.status()
        response.status_code = 200 if status.ready else 503
        response.headers["Cache-Control"] = "no-store"
        return Readiness.model_validate(status)
