"""Picks the turns for `turnlog rerun --last`, and runs them."""

import contextlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TextIO

from turnlog.cli import progress
from turnlog.cli.common import build_app, inside, run
from turnlog.cli.reading import listing_hint, log_or_export
from turnlog.cli.rerun_summary import Summary, counted
from turnlog.cli.terminal import note, print_json
from turnlog.domain.errors import NotFoundError

if TYPE_CHECKING:
    from turnlog import Turnlog
    from turnlog.commands.debugging.batch import Judging
    from turnlog.commands.debugging.verdict import Verdict
    from turnlog.commands.ports.store import EventStore
    from turnlog.reruns import Rerunner

AS_RECORDED = "The system prompt and tools were the recorded ones. To try today's, add --app MODULE:ATTR."
_PAGE = 100


@dataclass(frozen=True)
class Batch:
    app: str | None
    dsn: str | None
    model: str | None
    check: str | None
    judging: "Judging"
    json_out: TextIO | None

    def run(self, filters: Mapping[str, Any], limit: int, *, says_more: bool, dry_run: bool) -> bool:
        """Whether every turn is ok."""
        from turnlog.reruns import Rerunner

        rerunner = Rerunner(inside(build_app(self.app)), self.model, as_recorded=self.app is None)

        async def work() -> bool:
            async with rerunner, log_or_export(self.app, self.dsn, redis_url="") as opened:
                rerunner.check_model()
                store = inside(opened).parts.store
                ids = await _matching(opened, filters, limit + says_more)
                if not ids:
                    raise NotFoundError(f"No turn matches, so none was run again. {listing_hint(store)}")
                listing_hint(store)  # So that the summary's commands name this database.
                if limit and len(ids) > limit:
                    del ids[limit:]
                    note(f"Only the newest {limit} turns that match are taken. For all, add --last 0.")
                if self.model is not None or dry_run:
                    await self._announce(store, ids, dry_run)
                return dry_run or await self._rerun(rerunner, store, ids)

        return run(work())

    async def _announce(self, store: "EventStore", ids: list[str], dry_run: bool) -> None:
        from turnlog.commands.debugging.batch import recorded_calls

        start = f"Rerunning {counted(len(ids), 'turn')} {'would' if dry_run else 'will'} make"
        lines = self.json_out if dry_run else None
        calls = 0
        for operation_id in ids if lines or self.model is not None else ():
            calls += (count := await recorded_calls(store, operation_id))
            if lines:
                print_json({"operation_id": operation_id, "recorded_calls": count}, file=lines)
        if self.model is None:
            return note(f"{start} no model call.")
        return note(f"{start} about {counted(calls, 'call')} to {self.model}, going by the recorded ones.")

    async def _rerun(self, rerunner: "Rerunner", store: "EventStore", ids: list[str]) -> bool:
        import asyncio

        summary = Summary(ids, live=self.model is not None)
        # A bar would be drawn through the lines.
        lines_on_screen = self.json_out is not None and self.json_out.isatty()
        try:
            with contextlib.nullcontext() if lines_on_screen else progress.shown("Rerunning") as report:
                async with contextlib.aclosing(rerunner.many(store, ids, self.judging)) as verdicts:
                    async for verdict in verdicts:
                        summary.add(verdict)
                        if self.json_out:
                            print_json(json_line(verdict), file=self.json_out)
                        if report:
                            report(summary.done, len(ids))
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):  # The terminal may have closed.
                self._sum_up(summary)
            raise
        self._sum_up(summary)
        return summary.ok == len(ids)

    def _sum_up(self, summary: Summary) -> None:
        """With --json, stdout is stderr by now."""
        flags = {"--model": self.model, "--check": self.check}
        summary.show("".join(f" {flag} {shlex.quote(value)}" for flag, value in flags.items() if value is not None))
        if self.app is None:
            note(AS_RECORDED)


def json_line(verdict: "Verdict") -> dict[str, Any]:
    """One turn's fields beside the verdict's, so that a script reads one rerun and many alike."""
    from turnlog.commands.debugging.report import Rerun

    result = dict(verdict.result) if verdict.result else dict.fromkeys(Rerun.model_fields)
    own = {name: value for name, value in verdict if name != "result"}
    return own | result | own


async def _matching(opened: "Turnlog", filters: Mapping[str, Any], limit: int) -> list[str]:
    """Newest first. Only ids are kept, since a page holds its turns' whole texts."""
    await inside(opened).parts.read_models.catch_up("streams")
    ids: list[str] = []
    filters = dict(filters)
    while wanted := min(limit - len(ids), _PAGE) if limit else _PAGE:
        page = await opened.log(**filters, limit=wanted)
        ids += [turn.operation_id for turn in page]
        if len(page) < wanted:
            break
        filters["before"] = page[-1].cursor
    return ids
