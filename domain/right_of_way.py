"""Lets small requests pass large work in the same process.

A small request gives up the interpreter's lock dozens of times, and each time a busy thread takes it for a whole step
of its work. So a thread alone protects nobody. Large work pauses between its steps instead.
"""

import asyncio
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import AnyStr

LARGE = 2**16
"""Work on fewer characters or bytes never pauses."""
_SLICE = 3 * 2**15
"""Whole groups of base64, before it is encoded and after."""
_STARTS_A_STEP = 10_000
_URGENT_SECONDS = 0.1
"""A request that takes longer was not small, or waits for something else."""
_EXPECTED_SECONDS = 5
"""For this long after a small request, another may be on its way."""
_STEP_SECONDS = 0.005
_LOOK_SECONDS = 0.002
"""In this time the event loop reads a request that has arrived."""
_PAUSE_A_STEP = 3
"""A pause lasts at most this many times the step before it, so that large work ends however busy the process is."""

_urgent_until: dict[object, float] = {}
_latest = -math.inf
_thread = threading.local()
_request: ContextVar[object] = ContextVar("turnlog_small_request", default=None)


@contextmanager
def right_of_way() -> Iterator[None]:
    """Goes around a small request."""
    global _latest
    _latest, request = time.monotonic(), object()
    _urgent_until[request] = _latest + _URGENT_SECONDS
    _request.set(request)
    try:
        yield
    finally:
        _urgent_until.pop(request, None)


def give_up_the_right() -> None:
    """For a request that turns out to be large work, which would otherwise wait for itself."""
    _urgent_until.pop(_request.get(), None)


def small_requests_come() -> bool:
    return time.monotonic() < _latest + _EXPECTED_SECONDS


@contextmanager
def without_pauses() -> Iterator[None]:
    """Goes around a lock that a request may need."""
    before, _thread.holds_lock = getattr(_thread, "holds_lock", False), True
    try:
        yield
    finally:
        _thread.holds_lock = before


def give_way(size: int) -> None:
    """Call this between steps of work on so many characters or bytes, with no lock held that a request may need.

    It does nothing on an event loop's thread.
    """
    if size < LARGE or (worked := time.thread_time() - getattr(_thread, "paused_at", 0)) < _STEP_SECONDS:
        return
    _thread.paused_at, now = time.thread_time(), time.monotonic()
    if not small_requests_come() or getattr(_thread, "holds_lock", False) or _is_on_loop():
        return
    end = now + min(_PAUSE_A_STEP * worked, _URGENT_SECONDS)
    time.sleep(_LOOK_SECONDS)
    while time.monotonic() < min(end, max(_urgent_until.copy().values(), default=0)):
        time.sleep(_LOOK_SECONDS)


def in_slices(data: AnyStr) -> Iterator[AnyStr]:
    """Gives way between them."""
    for start in range(0, len(data), _SLICE):
        yield data[start : start + _SLICE]
        give_way(len(data))


def substitute(pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], text: str) -> str:
    """`pattern.sub`, for one that matches no empty text. It gives way as it searches."""
    if len(text) < LARGE:
        return pattern.sub(replace, text)
    # Cutting the text would hide a match that spans the cut. This only limits where a match may start.
    skip = re.compile(f"(?s:.){{0,{_STARTS_A_STEP}}}?(?={pattern.pattern})", pattern.flags)
    pieces, copied, at = list[str](), 0, 0
    while at < len(text):
        if (skipped := skip.match(text, at)) and (found := pattern.match(text, skipped.end())):
            pieces += text[copied : found.start()], replace(found)
            copied = at = found.end()
        else:
            at += _STARTS_A_STEP
        give_way(len(text))
    return "".join(pieces) + text[copied:]


def _is_on_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
