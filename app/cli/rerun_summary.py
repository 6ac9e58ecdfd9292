"""What many reruns came to: their differences by kind, and what both runs cost."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from turnlog.cli.terminal import one_line, print_table, say, sentence

if TYPE_CHECKING:
    from turnlog.commands.debugging.report import Rerun, Side
    from turnlog.commands.debugging.verdict import Verdict

_KINDS = {
    "no_answer": "the model gave no answer",
    "check_failed": "the check failed",
    "check_error": "the check could not judge",
    "timed_out": "timed out",
    "not_rerun": "could not be rerun",
}
_ENDINGS = {"max_tokens": "an answer cut off by length", "refusal": "an answer refused or filtered"}
_UNJUDGED = ("check_error", "timed_out", "not_rerun")
"""Nothing is known of these turns, so each is named."""
_EXAMPLES = 10
_DIFF_LINES = 10
_LONGEST_REASON = 300


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class _Example(NamedTuple):
    place: int
    operation_id: str
    reason: str


@dataclass
class _Group:
    problem: str | None
    count: int = 0
    examples: list[_Example] = field(default_factory=list)
    diff: list[str] = field(default_factory=list)
    """The start of the first example's."""

    def add(self, example: _Example, result: "Rerun | None") -> None:
        """Turns end in any order. The examples are the newest, so that two runs print the same."""
        self.count += 1
        self.examples.append(example)
        if self.problem not in _UNJUDGED:
            self.examples = sorted(self.examples)[:_EXAMPLES]
        if self.problem == "differs" and result and self.examples[0] is example:
            lines = [
                line for line in str(result.difference).split("\n")[1:] if line not in ("--- recorded", "+++ rerun")
            ]
            lines = [line for line in lines if not line.startswith("@@")]
            self.diff = lines[:_DIFF_LINES] + ["..."] * (len(lines) > _DIFF_LINES)


@dataclass
class _Cost:
    dollars: Decimal = Decimal(0)
    turns: int = 0
    unpriced: int = 0

    def add(self, side: "Side") -> None:
        self.dollars += side.known_cost_usd
        self.turns += 1
        self.unpriced += side.cost_usd is None

    def __str__(self) -> str:
        if self.unpriced == self.turns and not self.dollars:
            return "unknown (no price is known)"
        digits = 4 if self.dollars * 100 >= 1 or not self.dollars else 6
        rest = f" + ? (a price is unknown in {counted(self.unpriced, 'turn')})" if self.unpriced else ""
        return f"${self.dollars:,.{digits}f}{rest}"


class Summary:
    """It keeps counts, ids and reasons, and no result."""

    def __init__(self, operation_ids: Sequence[str], *, live: bool) -> None:
        self.done = self.ok = 0
        self._places = {operation_id: place for place, operation_id in enumerate(operation_ids)}
        self._live = live
        self._groups: dict[str, _Group] = {}
        self._old, self._new = _Cost(), _Cost()
        self._cut_short = self._given_up = 0

    def add(self, verdict: "Verdict") -> None:
        self.done += 1
        self.ok += verdict.ok
        if result := verdict.result:
            self._old.add(result.recorded)
            self._new.add(result.rerun)
            self._cut_short += not result.live and result.recorded.status != "completed"
        self._given_up += verdict.problem == "timed_out" and not result
        if kind := _kind(verdict):
            reason = _reason(verdict)[: 2 * _LONGEST_REASON]
            example = _Example(self._places[verdict.operation_id], verdict.operation_id, reason)
            self._groups.setdefault(kind, _Group(verdict.problem)).add(example, result)

    def show(self, flags: str) -> None:
        """`flags` go on the command that shows one turn. The totals come last, where a terminal leaves them in view."""
        groups = sorted(self._groups.items(), key=lambda item: (item[1].problem is None, -item[1].count, item[0]))
        for kind, group in groups:
            group.examples.sort()
            if group.problem:
                _show_group(kind, group, flags)
        if groups:
            rows = [
                (kind, f"{group.count:,}", "no" if group.problem else "yes", group.examples[0].operation_id)
                for kind, group in groups
            ]
            print_table(("KIND", "TURNS", "OK", "EXAMPLE"), rows, right=("TURNS",))
            say()
        if changed := next((group for _, group in groups if not group.problem), None):
            say(sentence(f"Ask again, and see both answers: {_command(changed, flags)}"))
        self._show_totals()

    def _show_totals(self) -> None:
        total = len(self._places)
        start = counted(total, "turn") if self.done == total else f"Stopped after {self.done:,} of {total:,} turns"
        say(f"{start}: {self.ok:,} ok, {self.done - self.ok:,} not ok.")
        if self._cut_short:
            say(f"Compared only up to the last request: {counted(self._cut_short, 'failed or cancelled turn')}.")
        if self._old.turns:
            new = self._new if self._live else "$0 (no model was asked)"
            say(f"Cost of the {counted(self._old.turns, 'turn')} that ran: recorded {self._old}, rerun {new}.")
        if self._live and (self._given_up or self.done < total):
            say("The provider may also bill the calls of turns that were stopped.")


def _kind(verdict: "Verdict") -> str | None:
    """A live model's turn is ok once it has an answer, but how that differs is still worth knowing."""
    result = verdict.result
    if verdict.problem in _KINDS:
        return _KINDS[verdict.problem]
    if result and result.difference:
        return result.difference.kind
    if not (result and result.live):
        return None
    if result.rerun.stop_reason in _ENDINGS:
        return _ENDINGS[result.rerun.stop_reason]
    if _calls(result.recorded) != _calls(result.rerun):
        return "other tool calls"
    return "another answer" if result.recorded.text != result.rerun.text else None


def _reason(verdict: "Verdict") -> str:
    result = verdict.result
    if verdict.problem != "differs" or not (result and result.difference):
        return verdict.reason or ""
    fails_anew = result.recorded.status == "completed" and result.rerun.error
    return result.difference.place + (f": {result.rerun.error}" if fails_anew else "")


def _calls(side: "Side") -> list[str]:
    return sorted(json.dumps([call.name, call.arguments], sort_keys=True) for call in side.tool_calls)


def _show_group(kind: str, group: _Group, flags: str) -> None:
    say(one_line(f"{kind[0].upper()}{kind[1:]} ({counted(group.count, 'turn')})"))
    for example in group.examples:
        reason = example.reason.removeprefix(f"Turn {example.operation_id} can't be run again: ")
        say(f"  {one_line(example.operation_id)}  {one_line(reason, _LONGEST_REASON)}")
        for line in group.diff if example is group.examples[0] else ():
            say(f"    {line}")
    if more := group.count - len(group.examples):
        say(f"  and {more:,} more, which --json lists")
    say("  " + sentence(f"See one: {_command(group, flags)}"))
    say()


def _command(group: _Group, flags: str) -> str:
    operation_id = shlex.quote(group.examples[0].operation_id)
    if group.problem in ("not_rerun", "timed_out"):
        return f"turnlog replay {operation_id}"
    return f"turnlog rerun {operation_id}{flags}"
