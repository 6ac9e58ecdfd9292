"""How long a transaction may wait for the database, and how long its statements may run."""

import math
import time

from turnlog.domain.errors import StoreTimeoutError, StoreUnavailableError

DEFAULT_TIMEOUT_SECONDS = 10.0
LONG_WORK = math.inf
"""The `seconds` of a transaction whose statements take longer as the log grows."""
_LONGEST_STATEMENT = 360
"""Times the timeout: an hour by default."""


class Deadline:
    def __init__(self, timeout: float, seconds: float | None = None) -> None:
        """Each statement may run for `timeout`. With `seconds`, they have that long together, from now."""
        self.timeout = timeout
        self.statement_seconds = timeout if seconds is None else min(seconds, timeout * _LONGEST_STATEMENT)
        self._ends = math.inf if seconds is None else time.monotonic() + seconds

    def left(self) -> float:
        """The seconds of a statement that starts now."""
        return min(self.statement_seconds, self._ends - time.monotonic())

    def passed(self) -> StoreTimeoutError:
        return StoreTimeoutError(f"A statement ran past its time ({_setting(self.timeout)}).")


def gave_up(what: str, timeout: float) -> StoreUnavailableError:
    return StoreUnavailableError(f"{what} ({_setting(timeout)}). Try again shortly.")


def _setting(timeout: float) -> str:
    return f"store_timeout_seconds is {timeout:g}"
