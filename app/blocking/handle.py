"""What one `app.sync()` holds: a share in the application's portal, from its first use until it ends."""

from turnlog.blocking.calls import Calls
from turnlog.blocking.portal import Portal
from turnlog.blocking.process import PROCESS
from turnlog.domain.errors import ClosedError
from turnlog.internals import Internals


class Handle:
    """The application's own tools and callbacks use the portal that runs them, and take no share in it.

    Closing waits for their turns. So they must neither wait for it to end, nor be the ones who close.
    """

    def __init__(self, inside: Internals) -> None:
        self._inside = inside
        self._portal: Portal | None = None
        self._blocks = 0
        """How many `with` blocks it is in."""
        self._is_kept = False
        """It was used outside any, so the end of one does not close it."""
        self._has_ended = False

    def calls(self) -> Calls:
        if around := Portal.around(self._inside):
            return around.calls()
        with PROCESS.lock:
            if self._has_ended:
                raise ClosedError(
                    "This app.sync() has ended. Use it inside its `with` block, or without `with` to keep it open."
                )
            self._is_kept |= not self._blocks
            portal = self._hold()
        return portal.calls()

    def enter(self) -> None:
        if around := Portal.around(self._inside):
            around.calls()
            return
        with PROCESS.lock:
            portal = self._hold()
            self._blocks += 1
            self._has_ended = False
        try:
            portal.calls()
        except BaseException:
            with PROCESS.lock:
                self._blocks -= 1
                if not (self._blocks or self._is_kept):
                    self._release()
            raise

    def leave(self, *, for_good: bool = False) -> None:
        if Portal.around(self._inside):
            return
        with PROCESS.lock:
            self._blocks = 0 if for_good else max(self._blocks - 1, 0)
            if not for_good and (self._blocks or self._is_kept):
                return
            self._has_ended, self._is_kept = True, False
            closing = self._release()
        if closing:
            closing.join()

    def _hold(self) -> Portal:
        if self._portal is None or not self._portal.is_usable:  # It failed to open, or it is the parent process's.
            self._portal = PROCESS.hold(self._inside)
        return self._portal

    def _release(self) -> Portal | None:
        portal, self._portal = self._portal, None
        return portal if portal and PROCESS.release(portal) else None
