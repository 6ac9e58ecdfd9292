"""Whether one rerun of many is ok, and if not, why."""

from typing import Literal

from turnlog.commands.debugging.report import Rerun
from turnlog.domain.content import Value
from turnlog.domain.text import scrub

Problem = Literal["differs", "no_answer", "check_failed", "check_error", "not_rerun", "timed_out"]


class Verdict(Value):
    """What `rerun_many` says of one turn. It is true if the turn is ok."""

    operation_id: str
    ok: bool
    problem: Problem | None = None
    reason: str | None = None
    """The problem in words."""
    check_said: str | None = None
    """Why the check did not pass, also where the turn has another problem."""
    result: Rerun | None = None
    """None if the turn did not run to its end."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            return f"Turn {self.operation_id} is ok."
        difference = self.result.difference if self.result and self.problem == "differs" else None
        also = f"\nCheck: {self.check_said}" if self.check_said not in (None, self.reason) else ""
        return f"Turn {self.operation_id} is not ok.\n{difference or self.reason}{also}"


def verdict_of(result: Rerun) -> Verdict:
    """Judge a result as many reruns do, where an empty answer is not ok."""
    if result.live and result.ok and not result.rerun.answered:
        why = f" (stop reason: {result.rerun.stop_reason})" if result.rerun.stop_reason else ""
        return not_ok(result.operation_id, "no_answer", f"The model's answer was empty{why}.", result)
    if result.ok:
        return Verdict(operation_id=result.operation_id, ok=True, result=result)
    if result.difference:
        return not_ok(result.operation_id, "differs", f"First difference: {result.difference.place}", result)
    return not_ok(result.operation_id, "no_answer", result.rerun.error or "The model did not answer.", result)


def not_ok(operation_id: str, problem: Problem, reason: str, result: Rerun | None = None) -> Verdict:
    return Verdict(operation_id=operation_id, ok=False, problem=problem, reason=scrub(reason), result=result)


def with_check(verdict: Verdict, problem: Problem, reason: str) -> Verdict:
    """The check did not pass. A problem of the rerun itself comes first."""
    first = {"ok": False, "problem": problem, "reason": scrub(reason)} if verdict.ok else {}
    return verdict.model_copy(update={**first, "check_said": scrub(reason)})
