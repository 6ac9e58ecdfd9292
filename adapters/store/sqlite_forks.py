"""Keeps SQLite's connections from crossing a fork.

SQLite keeps one record of a file's locks for the whole process. A child inherits that record without the locks, so
even its new connections take none. The parent's last close then deletes the WAL to which the child still commits.
"""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from weakref import WeakSet

from turnlog.domain.errors import ConfigurationError

_guards: "WeakSet[ForkGuard]" = WeakSet()
_guards_lock = threading.RLock()
_carried: set[Path] = set()
"""The files that were open when this process was forked."""


class ForkGuard:
    """Goes around each use of one backend's connections."""

    def __init__(self, file: Path | None, idle: Iterable[list[sqlite3.Connection]]) -> None:
        if file in _carried:
            raise ConfigurationError(
                f"This process was forked during a long transaction on {file}, and using that file here could damage "
                "it. Fork when no export, rebuild or other long call is running, or start the process with spawn."
            )
        self._file, self._idle = file, list(idle)
        self._users = 0
        self._lock = threading.RLock()
        self._unused = threading.Condition(self._lock)
        with _guards_lock:
            _guards.add(self)

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._unused.notify_all()

    @contextmanager
    def disconnected(self, deadline: float) -> Iterator[None]:
        # New transactions may begin during the wait, since one that is open may need another in order to end.
        with self._lock:
            if self._unused.wait_for(lambda: not self._users, deadline - time.monotonic()):
                for connections in self._idle:
                    while connections:
                        connections.pop().close()
            yield

    @property
    def open_file(self) -> Path | None:
        return self._file if self._users or any(self._idle) else None


@contextmanager
def disconnected(seconds: float) -> Iterator[None]:
    """Goes around a fork. It waits so long for transactions to end. The backends connect again when they need to."""
    deadline = time.monotonic() + seconds
    with _guards_lock, ExitStack() as stack:
        for guard in list(_guards):
            stack.enter_context(guard.disconnected(deadline))
        yield


def refuse_carried_files() -> None:
    """Call this in the child, in place of leaving `disconnected`."""
    global _guards_lock
    _carried.update(file for guard in _guards if (file := guard.open_file))
    _guards.clear()
    _guards_lock = threading.RLock()
