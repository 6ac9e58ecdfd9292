"""Our own log lines. They never hold a key or a message's text."""

import logging
import sys
import traceback
from contextvars import ContextVar
from functools import partialmethod
from typing import Any

from turnlog.domain.events.internal import DiagnosticEvent
from turnlog.domain.text import clip

_bound: ContextVar[dict[str, str] | None] = ContextVar("turnlog_log_fields", default=None)


class Logger:
    """Writes through structlog as the host set it up, or else through `logging`, which is quiet below warnings."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def bind(self, **fields: Any) -> "Logger":
        return Logger(**{**self._fields, **fields})

    def _write(self, level: int, event: str, /, **fields: Any) -> None:
        fields = {**(_bound.get() or {}), **self._fields, **fields}
        # A host that has set structlog up has imported it. Importing it here would load `rich` too, for nothing.
        structlog: Any = sys.modules.get("structlog")
        if hasattr(structlog, "is_configured") and structlog.is_configured():  # Another thread may be importing it.
            getattr(structlog.get_logger("turnlog"), logging.getLevelName(level).lower())(event, **fields)
        elif (standard := logging.getLogger("turnlog")).isEnabledFor(level):
            standard.log(level, " ".join(f"{name}={value!r}" for name, value in {"event": event, **fields}.items()))

    debug = partialmethod(_write, logging.DEBUG)
    info = partialmethod(_write, logging.INFO)
    warning = partialmethod(_write, logging.WARNING)
    error = partialmethod(_write, logging.ERROR)


def get_logger() -> Logger:
    return Logger()


def bind_turn(tenant_id: str, stream_id: str, operation_id: str) -> None:
    """Name the turn in every line that this task and its children write."""
    _bound.set({"tenant_id": tenant_id, "stream_id": stream_id, "operation_id": operation_id})


def diagnostic(source: str, error: BaseException, tool_call_id: str | None = None) -> DiagnosticEvent:
    """A traceback as an event of the turn, where only operators see it and erasure reaches it."""
    detail = clip("".join(traceback.format_exception(error)), 4_000)
    return DiagnosticEvent(source=source, detail=detail, tool_call_id=tool_call_id)


def describe(error: BaseException) -> str:
    """An exception's class and place. Its text may quote a message or a key, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)
    return f"{type(error).__name__} at {frames[-1].filename}:{frames[-1].lineno}" if frames else type(error).__name__
