"""One connection to PostgreSQL: its options, and a deadline on every wait for the server."""

import secrets
import select
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import PGconn
from psycopg.waiting import Wait

from turnlog.adapters.store.deadline import Deadline
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError

T = TypeVar("T")

_DEFAULTS = {
    "fallback_application_name": "turnlog",
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}
_GRACE_SECONDS = 1.0
"""Lets the server's own timeouts come first, since they name the cause and keep the connection."""
_QUICK_SECONDS = 0.05
"""A wait this short is spared the look at the socket."""
_SESSION = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND state <> 'idle' AND starts_with(query, $1)"
_WAITS = "wait_event_type IN ('Client', 'Lock')"
_IS_AT_WORK = f"SELECT ({_WAITS}) IS NOT TRUE {_SESSION}"
# A session that is at work is left alone. Ending one that waits for a synchronous replica would publish its commit.
_END_UNLESS_AT_WORK = f"SELECT CASE WHEN {_WAITS} THEN pg_terminate_backend(pid) IS NULL ELSE true END {_SESSION}"


def connection_options(dsn: str) -> dict[str, Any]:
    """Our defaults fill only what the DSN, its service file and libpq's variables leave unset."""
    try:
        given = conninfo_to_dict(dsn)
    except (psycopg.Error, ValueError):
        # libpq's own message quotes the DSN, and so perhaps a password.
        message = "The PostgreSQL DSN is malformed or has an unknown option. Its form is postgresql://USER@HOST/NAME."
        raise ConfigurationError(message) from None
    # libpq merges the three only when it starts to connect. The bad sslmode stops it before it opens a socket.
    attempt = PGconn.connect_start(make_conninfo(dsn, sslmode="none").encode())
    merged = {option.keyword.decode(): option.val.decode(errors="replace") for option in attempt.info if option.val}
    attempt.finish()
    if (encoding := merged.get("client_encoding", "UTF8")).upper().replace("-", "") not in ("UTF8", "UNICODE", "AUTO"):
        get_logger().warning("client_encoding_ignored", encoding=encoding, advice="turnlog always uses UTF8.")
    ours = {name: merged.get(name, default) for name, default in _DEFAULTS.items()}
    return {**given, **ours, "client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}


class Stalled(psycopg.OperationalError):
    """The server has been silent for too long, and is not at work on the statement."""


class Connection(psycopg.Connection[Any]):
    """It closes itself when the server is silent for too long, and has another connection end its session.

    Silence is not held against a statement that may run longer than the timeout, while the server is at work on it.
    """

    deadline: Deadline
    _options: dict[str, Any] | None
    _tag: str

    @classmethod
    def open(cls, options: dict[str, Any], timeout: float) -> Self:
        """For quick statements outside the pool. It asks no other connection about itself."""
        connection = cls.connect(**options)
        connection.set_up(timeout)
        return connection

    def set_up(self, timeout: float, options: dict[str, Any] | None = None) -> None:
        """`options` are for the other connection."""
        self.deadline, self._options = Deadline(timeout), options
        # Behind a pooler the session's process id is unknown, so a comment in each statement tells which it is.
        self._tag = f"/*{secrets.token_hex(8)}*/"

    def run(self, text: str, parameters: Sequence[Any] | None = None) -> psycopg.Cursor[Any]:
        return psycopg.RawCursor(self).execute((self._tag + text).encode(), parameters)

    def is_ready(self, wanted: int = Wait.R) -> bool:
        """Whether its socket can be read or written now, as wanted."""
        socket, reads, writes = self.fileno(), bool(wanted & Wait.R), bool(wanted & Wait.W)
        if not hasattr(select, "poll"):
            return any(select.select([socket] * reads, [socket] * writes, [], 0))
        poller = select.poll()  # `select` fails on a descriptor past 1,023, which a busy server has.
        poller.register(socket, select.POLLIN * reads | select.POLLOUT * writes)
        return bool(poller.poll(0))

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """psycopg does all its waiting for the server here."""
        try:
            return super().wait(self._timed(gen), *args, **kwargs)
        except Stalled:
            self.close()
            if self._ask_about_session(_END_UNLESS_AT_WORK):
                raise self.deadline.passed() from None
            raise

    def _timed(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes `steps` when the socket is ready, and otherwise ten times a second.

        Its version 3.2 says "ready" either way, so the socket itself is asked.
        """
        seconds, timeout = max(self.deadline.left(), 0), self.deadline.timeout
        patience = min(seconds, timeout) + _GRACE_SECONDS
        began = heard = asked = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                now = time.monotonic()
                if now - heard < _QUICK_SECONDS:
                    pass
                elif self.is_ready(wanted):
                    heard = asked = now
                elif now - heard > patience:
                    raise Stalled
                elif seconds > timeout and now - began < seconds and now - asked > patience / 3:
                    at_work = self._ask_about_session(_IS_AT_WORK)
                    asked = time.monotonic()
                    heard = asked if at_work else heard
                wanted = steps.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result

    def _ask_about_session(self, question: str) -> bool:
        if self._options is not None:
            with suppress(psycopg.Error), Connection.open(self._options, min(self.deadline.timeout, 2)) as other:
                return any(row[0] for row in other.run(question, [self._tag]))
        return False
