"""What `status` says of a projector or a consumer that has stopped."""

from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Logged
from turnlog.domain.events.host import stored_type
from turnlog.domain.text import scrub

UNREADABLE = "an event that can't be read"
ERASED_SINCE = "an event that has since been erased"
_LONGEST = 4_000


def describe_event(logged: Logged) -> str:
    return f"{stored_type(logged.event)} {logged.reference}"


def describe_failure(event: str, error: BaseException) -> str:
    text = scrub(f"{event}: {describe_error(error)}").replace("\0", "\ufffd")
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def describe_error(error: BaseException) -> str:
    """The store words a driver's error for its own statements, so for a projector's the driver's words are added."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_error, error.exceptions))
    cause = error.__cause__
    if isinstance(error, TurnlogError) and type(cause).__module__.startswith(("sqlite3", "psycopg")):
        # Later lines may quote another user's row.
        return f"{type(cause).__name__}: {str(cause).partition(chr(10))[0]}"
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__
