"""Prometheus metrics, for operators."""

from fastapi import APIRouter, Response

from turnlog.adapters.http.auth import Operator
from turnlog.adapters.http.gateway import Gateway
from turnlog.domain.errors import ConfigurationError, NotFoundError

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics(caller: Operator) -> Response:
        """This process's metrics, in Prometheus's text format. 404 unless the `metrics` setting is on."""
        try:
            return Response(await gateway.app.metrics(), media_type=_MEDIA_TYPE)
        except ConfigurationError as error:
            raise NotFoundError(str(error)) from None
