"""How far a long command is, and the time left, on stderr: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from turnlog.cli.terminal import console, note

LINE_SECONDS = 3.0
_BAR_SECONDS = 0.2
_PACE_SECONDS = 30.0
"""The pace is that of the last so many seconds, since parts of a log differ in what they cost."""


class Estimate:
    """Turns reports of `(done, total)` into words.

    `steps` names equal shares of the total. Each has a pace of its own, so the time left is only ever that of one.
    """

    def __init__(self, steps: Sequence[str] = (), clock: Callable[[], float] = time.monotonic) -> None:
        self._steps, self._clock = steps, clock
        self._lock = threading.Lock()
        self._marks = deque([(clock(), 0)])
        """When how much was done, within this step."""
        self._step = self._done = 0
        self._total: int | None = None

    def report(self, done: int, total: int) -> None:
        with self._lock:
            now, count = self._clock(), len(self._steps) or 1
            step = min(done * count // total, count - 1) if total else 0
            if done < self._done or step != self._step:
                self._marks.clear()
            self._marks.append((now, done))
            while len(self._marks) > 2 and self._marks[1][0] <= now - _PACE_SECONDS:
                self._marks.popleft()
            self._step, self._done, self._total = step, done, total

    @property
    def percent(self) -> int:
        if self._total is None:
            return 0
        return 100 if self._done >= self._total else 100 * self._done // self._total

    def __str__(self) -> str:
        with self._lock:
            return f"{self.percent}%, {self._left()}"

    def _left(self) -> str:
        if self.percent == 100:
            return "finishing"
        since, before = self._marks[0]
        if not self._total or self._done <= before:
            return "time left unknown"
        end = self._total * (self._step + 1) / (len(self._steps) or 1)
        # Up to now, and not to the last report, so that a stall lengthens the estimate.
        left = f"about {_in_words((end - self._done) * (self._clock() - since) / (self._done - before))} left"
        later = self._steps[self._step + 1 :]
        return f"{left} for {self._steps[self._step]}, then {' and '.join(later)}" if later else left


@contextlib.contextmanager
def shown(label: str, steps: Sequence[str] = ()) -> Iterator[Callable[[int, int], None]]:
    """Gives a `progress` callback. Without a terminal, work that ends within `LINE_SECONDS` prints nothing."""
    estimate = Estimate(steps)
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty() and (screen := console(stderr=True)).is_interactive:
            from rich.progress import BarColumn, Progress

            columns = (label, BarColumn(20), "{task.description}")
            bar = stack.enter_context(Progress(*columns, console=screen, transient=True, redirect_stdout=False))
            task = bar.add_task(str(estimate), total=100)
            stack.enter_context(
                _every(_BAR_SECONDS, lambda: bar.update(task, completed=estimate.percent, description=str(estimate)))
            )
        else:
            stack.enter_context(_every(LINE_SECONDS, lambda: note(f"{label}: {estimate}")))
        yield estimate.report


@contextlib.contextmanager
def _every(seconds: float, show: Callable[[], None]) -> Iterator[None]:
    """By the clock and not at each report, since some work, such as comparing a large table, makes none for long."""
    stopped = threading.Event()

    def repeat() -> None:
        with contextlib.suppress(OSError):  # The work goes on though nobody reads stderr.
            while not stopped.wait(seconds):
                show()

    thread = threading.Thread(target=repeat, daemon=True, name="turnlog-progress")
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _in_words(seconds: float) -> str:
    minutes, rest = divmod(max(math.ceil(seconds), 1), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
