"""Checking the log against its rules, and each read model against a fresh fold. It is safe while turns run."""

from collections.abc import Sequence

from pydantic import Field, computed_field

from turnlog.commands.operating.progress import checked_progress
from turnlog.commands.operating.verify_log import LogCheck
from turnlog.commands.operating.verify_models import check_read_models
from turnlog.commands.ports.store import EventStore
from turnlog.domain.content import Value
from turnlog.projections.engine import ProjectionEngine, generations
from turnlog.projections.engine.building import Progress
from turnlog.projections.engine.differences import TableDifference

MOST_PROBLEMS = 100


class Report(Value):
    problems: list[str]
    """The first hundred of the log's, then those of the read models."""
    events: int
    turns: int
    """With `events`, how much of the log was checked against its rules. Both are 0 if read models were named."""
    read_models: list[str]
    unchecked: list[str]
    """Read models in the database whose projectors this application does not have."""
    differences: list[TableDifference] = Field(default_factory=list)
    """With `diff`, one for each table that differs."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


async def verify(
    store: EventStore,
    engine: ProjectionEngine,
    progress: Progress | None = None,
    *,
    names: Sequence[str] = (),
    diff: bool = False,
) -> Report:
    """`progress` counts each event once for the read models, and unless `names` are given, once for the log's rules."""
    checked = [projector.name for projector in engine.projectors(names)]
    report, head, check = checked_progress(progress), await store.head(), LogCheck(engine.host_events)
    before = 0 if names else head
    problems: list[str] = []
    found = 0
    while not names and not check.done:
        batch = await store.admin.read(check.next_batch)
        found += len(batch)
        problems = [*problems, *batch][:MOST_PROBLEMS]
        if report:
            await report(min(check.events, head), before + head)
    if found > len(problems):
        problems.append(f"The log has {found - len(problems)} more problems.")
    findings = await check_read_models(
        engine, report and (lambda done, _: report(before + min(done, head), before + head)), names, diff=diff
    )
    stored = {generation.name for generation in await engine.call(generations.survey, engine.database)}
    return Report(
        problems=[*problems, *(finding.problem for finding in findings)],
        events=check.events,
        turns=check.turns,
        read_models=checked,
        unchecked=sorted(stored - {projector.name for projector in engine.projectors()}),
        differences=[finding.difference for finding in findings if finding.difference],
    )
