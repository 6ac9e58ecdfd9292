"""Health checks for a load balancer. They need no token, so they reveal only states and counts."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from fastapi import APIRouter, Response

from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.wire import Wire
from turnlog.commands.operating.status import Status

_PAUSE_SECONDS = 0.5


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


class _SharedStatus:
    """Requests wait for one look at the stores, and looks are spaced out, so a flood does not reach the database."""

    def __init__(self, look: Callable[[], Awaitable[Status]]) -> None:
        self._look = look
        self._coming: asyncio.Task[Status] | None = None
        self._not_before = 0.0

    async def get(self) -> Status:
        if self._coming is None or self._coming.done():
            self._coming = asyncio.create_task(self._after_pause())
        return await asyncio.shield(self._coming)

    async def _after_pause(self) -> Status:
        await asyncio.sleep(self._not_before - time.monotonic())
        try:
            return await self._look()
        finally:
            self._not_before = time.monotonic() + _PAUSE_SECONDS


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    shared = _SharedStatus(gateway.app.status)

    @router.get("/healthz", tags=["health"], operation_id="health")
    async def health() -> Health:
        """The process is alive. No store is asked."""
        return Health()

    @router.get("/readyz", tags=["health"], operation_id="readiness", responses={503: {"model": Readiness}})
    async def readiness(response: Response) -> Readiness:
        """503 while a write would fail. Turns need neither Redis nor a projector, so those only show."""
        status = await shared.get()
        response.status_code = 200 if status.ready else 503
        response.headers["Cache-Control"] = "no-store"
        return Readiness.model_validate(status)
