"""This process's portals: one for each application, closed at exit, and left to the parent at a fork."""

import os
import threading
import time
from contextlib import ExitStack

from turnlog.adapters.store import sqlite_forks
from turnlog.blocking.portal import Portal
from turnlog.domain.errors import ClosedError
from turnlog.internals import Internals

_FORK_SECONDS = 5
"""How long a fork waits for the event loops to rest, and then again for SQLite's transactions."""
_EXITING = "The process is exiting, so the application has closed. Join your threads before the main thread ends."


class Process:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        """Guards the portals and the handles. Nobody holds it while an application opens or closes."""
        self._portals: list[Portal] = []
        self._parents: list[object] = []
        """Never dropped, since their finalizers would act on the parent's connections."""
        self._for_fork = ExitStack()
        self._is_hooked = self._is_exiting = False

    def hold(self, inside: Internals) -> Portal:
        """The application's portal, which starts if need be. Call it with the lock."""
        self._hook()
        if self._is_exiting:
            raise ClosedError(_EXITING)
        portal = next((portal for portal in self._portals[::-1] if portal.inside is inside), None)
        if portal is None or not portal.is_usable:
            portal = Portal(inside, previous=portal)
            portal.start()
            self._portals.append(portal)
            portal.ended.add_done_callback(lambda _: self._portals.remove(portal))
        portal.holders += 1
        return portal

    def release(self, portal: Portal) -> bool:
        """Whether that was the last holder, so that the portal now closes. Call it with the lock."""
        portal.holders -= 1
        if portal.holders or portal.is_inherited:
            return False
        portal.stop()
        return True

    def _hook(self) -> None:
        if self._is_hooked:
            return
        try:
            # `atexit` is too late: by then `concurrent.futures` refuses work, so the store could commit nothing. That
            # module stops by way of this same list, which runs last first.
            threading._register_atexit(self._close_all)  # type: ignore[attr-defined]
        except RuntimeError:
            raise ClosedError(_EXITING) from None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_parent=self._resume, after_in_child=self._in_child)
        self._is_hooked = True

    def _close_all(self) -> None:
        with self.lock:
            self._is_exiting, portals = True, self._portals.copy()
        for portal in portals:
            portal.stop()
        for portal in portals:
            portal.ended.exception()  # Waits. To raise here would skip the rest of Python's shutdown.

    def _before_fork(self) -> None:
        forking = ExitStack()
        for portal in self._portals.copy():  # Before the lock, whose holder may be a fork that waits for this thread.
            forking.enter_context(portal.pauser.forking())
        self.lock.acquire()
        self._for_fork.enter_context(forking)
        deadline = time.monotonic() + _FORK_SECONDS
        for portal in self._portals.copy():
            if not portal.is_this_thread:
                self._for_fork.enter_context(portal.pauser.paused(deadline))
        self._for_fork.enter_context(sqlite_forks.disconnected(_FORK_SECONDS))

    def _resume(self) -> None:
        try:
            self._for_fork.close()
        finally:
            self.lock.release()

    def _in_child(self) -> None:
        sqlite_forks.refuse_carried_files()
        self._parents += [self._for_fork, *(portal.disown() for portal in self._portals)]
        self._portals, self._for_fork, self.lock = [], ExitStack(), threading.RLock()


PROCESS = Process()
