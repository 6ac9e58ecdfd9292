"""A provider on loopback that speaks Messages, Chat Completions and Responses, and refuses what the real ones do."""

from tests.support.strict_provider.server import MODEL_NAMES, WIRES, Received, StrictProvider
from tests.support.strict_provider.steps import (
    Block,
    Call,
    Cut,
    Fail,
    Flood,
    HttpError,
    Interleaved,
    Raw,
    Redacted,
    Reset,
    Restart,
    Stall,
    Stop,
    Text,
    Thinking,
    Usage,
)

__all__ = [
    "MODEL_NAMES",
    "WIRES",
    "Block",
    "Call",
    "Cut",
    "Fail",
    "Flood",
    "HttpError",
    "Interleaved",
    "Raw",
    "Received",
    "Redacted",
    "Reset",
    "Restart",
    "Stall",
    "Stop",
    "StrictProvider",
    "Text",
    "Thinking",
    "Usage",
]
