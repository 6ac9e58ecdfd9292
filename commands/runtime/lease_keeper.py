"""Renews a worker's leases for as long as its event loop and its writer make progress."""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress

from turnlog.commands.ports.leases import Leases
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.errors import TurnlogError

RENEWALS_A_LEASE = 4
_LONGEST_TICK_SECONDS = 0.25
_STACK_FRAMES = 30


def tick_seconds(lease_seconds: float) -> float:
    """How often leases and progress are looked at, and how soon a failed renewal is tried again."""
    return min(lease_seconds / RENEWALS_A_LEASE / 2, _LONGEST_TICK_SECONDS)


class LeaseKeeper:
    """The loop and the writer may each stand still for the length of a lease. Renewals then stop until both move."""

    def __init__(
        self,
        leases: Leases,
        writer: GroupWriter,
        worker: str,
        lease_seconds: float,
        held: Collection[str],
        on_missed: Callable[[str, int], None],
    ) -> None:
        """`held` is a live view of the worker's turns. `on_missed` gets each that wasn't renewed, with its version."""
        self.writer_stalled = False
        self._leases = leases
        self._writer = writer
        self._worker = worker
        self._seconds = lease_seconds
        self._held = held
        self._on_missed = on_missed
        self._tick = tick_seconds(lease_seconds)
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._stopped = threading.Event()

    async def run(self) -> None:
        # A thread, so that it outlasts a short block of the event loop and can report a long one.
        threading.Thread(target=self._keep_renewing, name="turnlog-leases", daemon=True).start()
        try:
            await self._watch_writer()
        finally:
            self._stopped.set()

    async def _watch_writer(self) -> None:
        """Only time in which a commit would succeed counts against it. In an outage every writer waits."""
        seen, waited = None, 0.0
        while True:
            await asyncio.sleep(self._tick)
            if (since := self._writer.stalled_since) is None or since != seen:
                seen, waited = since, 0.0
            elif not self.writer_stalled:
                with suppress(TurnlogError):
                    await self._leases.probe()
                    waited += self._tick
            stalled = waited >= self._seconds
            if stalled and not self.writer_stalled:
                get_logger().error("writer_stalled", seconds=self._seconds, turns=len(self._held))
            self.writer_stalled = stalled

    def _keep_renewing(self) -> None:
        """Time is counted in ticks, so that a process which was suspended does not blame its loop."""
        answered, waited, renewed_at = threading.Event(), 0.0, time.monotonic()
        answered.set()
        while not self._stopped.wait(self._tick) and not self._loop.is_closed():
            if answered.is_set():
                answered.clear()
                waited = 0.0
                self._on_loop(answered.set)
            elif waited < self._seconds:
                waited += self._tick
                if waited >= self._seconds and self._held:  # An idle program may well wait in `input()`.
                    get_logger().error(
                        "event_loop_blocked", seconds=self._seconds, turns=len(self._held), stack=self._loop_stack()
                    )
            moving, began = waited < self._seconds and not self.writer_stalled, time.monotonic()
            if moving and began - renewed_at >= self._seconds / RENEWALS_A_LEASE and self._renew():
                renewed_at = began

    def _renew(self) -> bool:
        held = list(self._held)
        try:
            missed = self._leases.keep_alive(self._worker, held, self._seconds) if held else {}
        except Exception as error:
            get_logger().debug("renewal_failed", error=describe(error))
            return False
        for operation_id, version in missed.items():
            self._on_loop(self._on_missed, operation_id, version)
        return True

    def _on_loop(self, function: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _loop_stack(self) -> str:
        """Places only, innermost first. Values and lines of source may hold a user's data or a key."""
        innermost = sys._current_frames().get(self._loop_thread)
        frames = list(traceback.walk_stack(innermost))[:_STACK_FRAMES] if innermost else []
        return " < ".join(f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames)
