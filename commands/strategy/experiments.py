"""A user's experiments."""

import asyncio
import builtins
import json
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.repository import OwnerScoped
from turnlog.commands.strategy.strategies import check_numbers
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import InvalidInputError, LimitError, NotFoundError, faults, quoted
from turnlog.domain.owner import check_name
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.events import ExperimentRecordedEvent
from turnlog.domain.strategy.experiment import Experiment
from turnlog.domain.strategy.id_list import read_ids, unique
from turnlog.domain.strategy.limits import StrategyLimits, check_experiment
from turnlog.domain.text import nests_deeper_than, scrub
from turnlog.projections.strategies import queries
from turnlog.projections.strategies.views import ExperimentView

Controls = Iterable[str] | str | bytes | os.PathLike[str]
"""The ids themselves, or a saved list of them: its text, its bytes or its `Path`."""

_DEEPEST = 16


class Experiments(OwnerScoped):
    """One user's evaluations of strategies against control lists: `client.experiments`."""

    async def evaluate(
        self,
        strategy_id: str,
        positive_controls: Controls = (),
        negative_controls: Controls = (),
        *,
        name: str = "",
        step_id: str | None = None,
        cross_validation: Mapping[str, Any] | None = None,
        enrichment: Iterable[Mapping[str, Any]] = (),
        optimization: Mapping[str, Any] | None = None,
    ) -> ExperimentView:
        """Score a strategy's result, or one step's, against ids that should and should not be in it.

        Args:
            strategy_id: The strategy, which is built first if need be.
            positive_controls: Ids that the result should hold: a list, or a saved list's text, bytes or `Path`.
            negative_controls: Ids that it should not hold, in the same forms.
            name: The experiment's name. By default, the strategy's.
            step_id: The step to score. By default, the strategy's output.
            cross_validation: Results of your own cross-validation, kept with the experiment.
            enrichment: Results of your own enrichment analyses.
            optimization: Results of your own parameter optimisation.

        Returns:
            The stored experiment, with its metrics. Its `notes` tell what was skipped in a saved list.

        Raises:
            NotFoundError: There is no such strategy or step.
            InvalidInputError: There is no control, a list can't be read, or the strategy can't be built.
        """
        fields = {"cross_validation": cross_validation, "enrichment": enrichment, "optimization": optimization}
        experiment = await asyncio.to_thread(
            _checked, self._repository.limits, positive_controls, negative_controls, name=name, **fields
        )
        if not experiment.positive_controls and not experiment.negative_controls:
            raise InvalidInputError("An evaluation needs at least one positive or negative control id.")

        async def run(editor: StrategyEditor) -> None:
            evaluated, records = await editor.records(step_id, None)
            step = editor.state.steps[evaluated]
            subject = {
                "name": experiment.name or editor.state.name,
                "strategy_id": editor.state.stream_id,
                "step_id": step.id,
                "site_id": editor.site_id,
                "search_name": step.search_name,
                "record_type": step.record_type,
                "parameters": step.parameters,
                "notes": (*experiment.notes, *await editor.notes(evaluated)),
            }
            scored = await asyncio.to_thread(experiment.scored, (record["id"] for record in records))
            # Otherwise an experiment, with the strategy's name and parameters, could outlive a delete under way.
            editor.strategy.fence()
            editor.companions.append(self._recorded(scored.model_copy(update=subject), editor.conversation_id))

        await self._repository.edit(self._owner, strategy_id, run)
        return await self.get(experiment.id)

    async def record(
        self,
        name: str = "",
        positive_controls: Controls = (),
        negative_controls: Controls = (),
        *,
        result_ids: Controls | None = None,
        metrics: Mapping[str, Any] | None = None,
        status: str = "completed",
        site_id: str | None = None,
        search_name: str | None = None,
        record_type: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        cross_validation: Mapping[str, Any] | None = None,
        enrichment: Iterable[Mapping[str, Any]] = (),
        optimization: Mapping[str, Any] | None = None,
    ) -> ExperimentView:
        """Keep an experiment that was run elsewhere. Its metrics are given, or follow from `result_ids`.

        Args:
            name: The experiment's name.
            positive_controls: Ids that the result should hold: a list, or a saved list's text, bytes or `Path`.
            negative_controls: Ids that it should not hold, in the same forms.
            result_ids: The ids that the search gave, in the same forms.
            metrics: The scores, where `result_ids` is not given.
            status: How the experiment ended.
            site_id: The site that it ran on.
            search_name: The search that it ran.
            record_type: The kind of record searched for.
            parameters: The search's parameters.
            cross_validation: Results of your own cross-validation, kept with the experiment.
            enrichment: Results of your own enrichment analyses.
            optimization: Results of your own parameter optimisation.

        Returns:
            The stored experiment. Its `notes` tell what was skipped in a saved list.

        Raises:
            InvalidInputError: A list can't be read, a value is malformed, or both metrics and ids are given.
        """
        if result_ids is not None and metrics is not None:
            raise InvalidInputError("Give an experiment's metrics, or the result ids that they follow from, not both.")

        subject = {"site_id": site_id, "search_name": search_name, "record_type": record_type, "parameters": parameters}
        analyses = {"cross_validation": cross_validation, "enrichment": enrichment, "optimization": optimization}
        fields = {"name": name, "metrics": metrics, "status": status, **subject, **analyses}

        def make() -> Experiment:
            experiment = _checked(self._repository.limits, positive_controls, negative_controls, **fields)
            if result_ids is None:
                return experiment
            ids, notes = _ids(result_ids, "the result ids")
            return experiment.scored(ids).model_copy(update={"notes": (*experiment.notes, *notes)})

        recorded = self._recorded(await asyncio.to_thread(make), None)
        await self._repository.aggregates.save(recorded)
        return await self.get(recorded.id)

    async def get(self, experiment_id: str) -> ExperimentView:
        """Look up an experiment.

        Args:
            experiment_id: The experiment.

        Returns:
            Its controls, metrics and analyses.

        Raises:
            NotFoundError: There is no such experiment.
        """
        check_name("experiment_id", experiment_id)
        found = await self._query(queries.experiments, experiment_id=experiment_id)
        if not found:
            raise NotFoundError(f"No experiment {quoted(experiment_id)}.")
        return found[0]

    async def list(self, *, limit: int | None = None, before: int | None = None) -> builtins.list[ExperimentView]:
        """List the experiments.

        Args:
            limit: The most to give. None gives all.
            before: The `cursor` of the last one on the previous page.

        Returns:
            The newest first.

        Raises:
            InvalidInputError: `limit` or `before` is not a whole number of at least 0.
        """
        check_numbers(limit=limit, before=before)
        return await self._query(queries.experiments, limit=limit, before=before)

    def _recorded(self, experiment: Experiment, conversation_id: str | None) -> Aggregate:
        if folds := experiment.cross_validation:
            experiment = experiment.model_copy(update={"cross_validation": folds.against(experiment.metrics)})
        # One event is its whole life, so it needs no aggregate class of its own.
        aggregate = Aggregate(experiment.id)
        aggregate.emit(
            ExperimentRecordedEvent(**self._owner._asdict(), conversation_id=conversation_id, experiment=experiment)
        )
        return aggregate


def _checked(limits: StrategyLimits, positives: Controls, negatives: Controls, **fields: Any) -> Experiment:
    if nests_deeper_than(fields, _DEEPEST):
        raise LimitError(f"An experiment's values nest more than {_DEEPEST} deep.")
    positive_ids, notes = _ids(positives, "the positive controls")
    negative_ids, more_notes = _ids(negatives, "the negative controls")
    controls = {"positive_controls": positive_ids, "negative_controls": negative_ids, "notes": notes + more_notes}
    given = scrub({name: value for name, value in fields.items() if value is not None})
    try:
        experiment = Experiment.model_validate({**given, **controls, "id": str(uuid.uuid4())})
        # Through JSON and back, so that it equals what the log will give.
        experiment = Experiment.model_validate(json.loads(experiment.model_dump_json()))
    except ValidationError as error:
        raise InvalidInputError(f"The experiment is malformed: {faults(error)}.") from None
    except ValueError:
        raise InvalidInputError("The experiment holds a value that is not JSON.") from None
    check_experiment(experiment, limits)
    experiment.check_controls()
    return experiment


def _ids(given: Controls, what: str) -> tuple[list[str], list[str]]:
    """The ids, and a note if a saved list was not simply read whole."""
    if isinstance(given, os.PathLike):
        path = Path(given)
        try:
            given, what = path.read_bytes(), scrub(path.name)
        except OSError as error:
            raise IdListError(f"Can't open {path}: {error.strerror}.") from None
    if isinstance(given, str | bytes):
        found = read_ids(scrub(given) if isinstance(given, str) else given, what)
        if found.skipped or found.column or (isinstance(given, bytes) and not found.ids):
            facts = {"ids": len(found.ids), "column": found.column, "skipped_lines": list(found.skipped)[:20]}
            get_logger().warning("id_list_not_read_whole", source=what, **facts)
        report = found.report(what) if isinstance(given, bytes) or given else ""
        return found.ids, [report] if report else []
    items = list(given) if isinstance(given, Iterable) else None
    if items is None or not all(isinstance(item, str | int) for item in items):
        raise IdListError(f"Give {what} as a list of ids, or as a saved list's text, bytes or Path.")
    return unique(filter(None, (scrub(str(item)).strip("\ufeff\"' \t\r\n\xa0") for item in items))), []
