"""Errors as `application/problem+json`. They hold no traceback, key or DSN."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from turnlog.adapters.http import errors as ours
from turnlog.commands.runtime.logger import describe
from turnlog.domain import errors
from turnlog.domain.strategy.errors import WdkError

MEDIA_TYPE = "application/problem+json"

_STATUSES: tuple[tuple[type[errors.TurnlogError], int], ...] = (
    (ours.UnauthorizedError, 401),
    (ours.BodyTooLargeError, 413),
    (ours.UnsupportedMediaTypeError, 415),
    (ours.RateLimitedError, 429),
    (errors.InvalidInputError, 422),
    (errors.NotFoundError, 404),
    (errors.ForbiddenError, 403),
    (errors.Refused, 403),
    (errors.ConflictError, 409),
    (WdkError, 502),
    (errors.UnavailableError, 503),
)
# These errors' own messages name the database or the server's files, so clients get a fixed text.
_PUBLIC_MESSAGES: tuple[tuple[type[errors.TurnlogError], str], ...] = (
    (errors.StoreUnavailableError, "The database can't be reached. Try again shortly."),
    (errors.StoreFullError, "The database has no room to write."),
    (errors.StoreError, "The database can't be used. The server's log says why."),
    (errors.ProjectionLagError, "A read model is behind the log. Try again shortly."),
    (errors.ConfigurationError, "The server is not set up for this. Its log says why."),
)
_MOST_FAULTS = 10
_LONGEST_DETAIL = 2_000


class Fault(BaseModel):
    path: str
    message: str


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: str
    detail: str
    instance: str
    errors: list[Fault] | None = None


def problem(request: Request, error: Exception) -> Response:
    if isinstance(error, errors.ClosedError):  # The request was still arriving, or waited for its share.
        error = errors.UnavailableError("The server is shutting down. Try again shortly.")
    if isinstance(error, RequestValidationError):
        faults = [
            {"path": ".".join(map(str, fault["loc"][1:] or fault["loc"]))[:200], "message": fault["msg"]}
            for fault in error.errors()[:_MOST_FAULTS]
        ]
        detail = "; ".join(f"{fault['path']}: {fault['message']}" for fault in faults)
        return _response(request, 422, "VALIDATION_ERROR", detail, errors=faults)
    if isinstance(error, HTTPException):
        return _response(request, error.status_code, HTTPStatus(error.status_code).name, error.detail, error.headers)
    if not isinstance(error, errors.TurnlogError):
        return _response(request, 500, "INTERNAL_ERROR", public_message(error))
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    if isinstance(error, ours.RateLimitedError):
        headers = {"Retry-After": str(error.seconds)}
    code = "VALIDATION_ERROR" if error.code == "invalid_input" else error.code.upper()
    return _response(request, status, code, public_message(error), headers)


def public_message(error: Exception) -> str:
    """What a client may be told of an error."""
    if not isinstance(error, errors.TurnlogError):
        return "Something went wrong on the server."
    return next((message for kind, message in _PUBLIC_MESSAGES if isinstance(error, kind)), str(error))


def for_the_log(error: Exception) -> str:
    """What may be logged of an error. Only our own errors' text is known to hold no key and no user's message."""
    return str(error) if isinstance(error, errors.TurnlogError) else describe(error)


def _response(
    request: Request, status: int, code: str, detail: object, headers: Mapping[str, str] | None = None, **more: Any
) -> Response:
    body = {
        "type": f"/errors/{code}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": str(detail)[:_LONGEST_DETAIL],
        "instance": (request.scope.get("raw_path") or b"/").decode("latin-1"),
    }
    return Response(json.dumps({**body, **more}), status, headers, MEDIA_TYPE)


def documented(*statuses: int | str) -> dict[int | str, dict[str, Any]]:
    """OpenAPI `responses` that describe these statuses as problems."""
    schema = Problem.model_json_schema()
    schema["properties"]["errors"] = {"type": "array", "items": schema.pop("$defs")["Fault"]}
    return {status: {"description": "A problem", "content": {MEDIA_TYPE: {"schema": schema}}} for status in statuses}
