"""Interrupts SQLite's statements when their time is up."""

import math
import sqlite3
import threading
import time

_AGAIN_SECONDS = 0.05


class Watchdog:
    """A thread, since a progress handler would wait for the interpreter's lock at each call, and counts only steps."""

    def __init__(self) -> None:
        self._due: dict[sqlite3.Connection, float] = {}
        self._wakes_at = math.inf
        self._closed = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._thread = threading.Thread(target=self._run, name="turnlog-watchdog", daemon=True)
        self._thread.start()

    def watch(self, connection: sqlite3.Connection, seconds: float) -> None:
        due = time.monotonic() + seconds
        with self._lock:
            self._due[connection] = due
            if due < self._wakes_at:  # Seldom, so a statement costs no switch of threads.
                self._wakes_at = due
                self._changed.notify()

    def release(self, connection: sqlite3.Connection) -> None:
        with self._lock:
            self._due.pop(connection, None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        with self._lock:
            while not self._closed:
                now = time.monotonic()
                if self._wakes_at <= now:
                    for connection, due in self._due.items():
                        if due <= now:
                            connection.interrupt()
                    # SQLite forgets an interrupt that comes before its statement has begun, so it is repeated.
                    self._wakes_at = max(min(self._due.values(), default=math.inf), now + _AGAIN_SECONDS)
                self._changed.wait(min(self._wakes_at - now, threading.TIMEOUT_MAX))
