"""Time and ids, which the domain can't make for itself."""

import secrets
import time


def now() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1000


def new_id(prefix: str, digits: int = 16) -> str:
    return f"{prefix}_{secrets.token_hex(digits // 2)}"
