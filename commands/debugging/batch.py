"""Reruns many turns, a few at a time. Whatever goes wrong with one becomes its verdict, and the others go on."""

import asyncio
import re
import reprlib
import sys
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from turnlog.commands.debugging.recording import Recording
from turnlog.commands.debugging.report import Rerun
from turnlog.commands.debugging.verdict import Problem, Verdict, not_ok, verdict_of, with_check
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.callbacks import call, check_callback
from turnlog.commands.runtime.concurrency import stop_if_cancelled
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.domain.wording import a_type

Check = Callable[[Rerun], Any]
RerunOne = Callable[[str], Awaitable[Rerun]]

MOST_AT_ONCE = 100
_STOP_SECONDS = 8
"""Long enough for a scratch application to give up a turn whose callback ignores being cancelled."""


@dataclass(frozen=True)
class Judging:
    check: Check | None
    concurrency: int
    timeout: float
    """Seconds for a turn and its check."""

    @classmethod
    def of(cls, check: Check | None, concurrency: int | None, timeout: float | None, *, live: bool) -> Self:
        usual_timeout = 600 if live else 60
        return cls(check, 4 if concurrency is None else concurrency, usual_timeout if timeout is None else timeout)

    def __post_init__(self) -> None:
        if self.check is not None:
            check_callback("check", self.check, "result")
        if type(self.concurrency) is not int or not 1 <= self.concurrency <= MOST_AT_ONCE:
            raise InvalidInputError(f"The concurrency is from 1 to {MOST_AT_ONCE}, not {self.concurrency!r}.")
        if type(self.timeout) not in (int, float) or not self.timeout > 0:
            raise InvalidInputError(f"The timeout is a number of seconds above 0, not {self.timeout!r}.")


def ids_of(turns: Iterable[object]) -> list[str]:
    """Each once, without an event's version. An empty list is refused, since all of no turns would be ok."""
    if isinstance(turns, str) or not isinstance(turns, Iterable):
        raise InvalidInputError(f"turns is a list of operation ids, or what log gives, not {a_type(turns)}.")
    ids: dict[str, None] = {}
    for turn in turns:
        if not isinstance(operation_id := getattr(turn, "operation_id", turn), str):
            raise InvalidInputError(f"A turn is named by its operation id, not by {a_type(turn)}.")
        ids[re.sub(r"@\d+$", "", operation_id)] = None
    if not ids:
        raise InvalidInputError("There is no turn to run again.")
    return list(ids)


async def recorded_calls(source: EventStore, operation_id: str) -> int:
    """How many model calls a live rerun is likely to make. A turn that can't be rerun makes none."""
    with suppress(Exception):  # Its verdict will say what is wrong.
        recording = await Recording.read(source, operation_id)
        return 0 if recording.obstacle else max(sum(item.reply is not None for item in recording.calls), 1)
    return 0


async def verdicts(rerun: RerunOne, operation_ids: Sequence[str], judging: Judging) -> AsyncGenerator[Verdict, None]:
    """In the order in which they end. No turn starts while the caller is away, so verdicts never pile up."""
    waiting = iter(operation_ids)
    running: list[asyncio.Task[Verdict]] = []
    try:
        while True:
            starting = islice(waiting, judging.concurrency - len(running))
            running += [asyncio.create_task(judge(rerun, key, judging), name="turnlog-rerun") for key in starting]
            if not running:
                return
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in running if task.done()]:
                running.remove(task)
                yield task.result()
    finally:
        await _stop(running, 2 * _STOP_SECONDS)


async def judge(rerun: RerunOne, operation_id: str, judging: Judging) -> Verdict:
    result: Rerun | None = None

    async def work() -> Verdict:
        nonlocal result
        try:
            result = await rerun(operation_id)
        except TurnlogError as error:
            return not_ok(operation_id, "not_rerun", str(error))
        except Exception as error:
            return not_ok(operation_id, "not_rerun", f"The rerun raised {_in_words(error)}")
        return await checked(result, judging.check)

    # A task of its own, so that the limit also holds for code that swallows a cancellation.
    task = asyncio.create_task(work())
    try:
        if (await asyncio.wait([task], timeout=judging.timeout))[0]:
            return task.result()
        reason = f"The {'check' if result else 'rerun'} had not ended after {judging.timeout:g} s."
        return not_ok(operation_id, "timed_out", reason, result)
    finally:
        await _stop([task], _STOP_SECONDS)


async def checked(result: Rerun, check: Check | None) -> Verdict:
    """The check sees every result. It can fail one that is ok, but can't pass one that is not."""
    verdict, fault = verdict_of(result), None if check is None else await _fault(check, result)
    return with_check(verdict, *fault) if fault else verdict


async def _fault(check: Check, result: Rerun) -> tuple[Problem, str] | None:
    try:
        said = await call(check, result)
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # Such as `sys.exit` or `pytest.skip`, neither of which is a pass.
        stop_if_cancelled()
        if _is_a_tests_failure(error):
            frame = _raised_at(error)
            return "check_failed", f"The check failed: {str(error) or frame.line} ({frame.filename}:{frame.lineno})"
        return "check_error", f"The check raised {_in_words(error)}"
    if said is True:
        return None
    if said is False or isinstance(said, str):
        return "check_failed", said if said and said.strip() else f"The check returned {said!r}."
    return "check_error", f"The check returned {reprlib.repr(said)}. It must return True, False or a reason."


def _is_a_tests_failure(error: BaseException) -> bool:
    pytest = sys.modules.get("pytest")
    return isinstance(error, AssertionError) or (pytest is not None and type(error) is pytest.fail.Exception)


def _raised_at(error: BaseException) -> traceback.FrameSummary:
    return [it for it in traceback.extract_tb(error.__traceback__) if "_pytest" not in Path(it.filename).parts][-1]


def _in_words(error: BaseException) -> str:
    frame = _raised_at(error)
    return f"{traceback.format_exception_only(error)[0].strip()} ({frame.filename}:{frame.lineno})"


async def _stop(tasks: Sequence["asyncio.Task[Any]"], seconds: float) -> None:
    """Cancel once, since a second time would cut short the closing of a scratch application."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=seconds)
