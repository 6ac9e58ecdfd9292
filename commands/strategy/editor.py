"""The edits that need a search back end as well as the aggregate. Nothing here commits."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.ports.search import SearchBackend, SearchBackends
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import InvalidInputError, TurnlogError, quoted
from turnlog.domain.strategy import errors
from turnlog.domain.strategy.events import Link
from turnlog.domain.strategy.graph import Step, same_records
from turnlog.domain.strategy.limits import StrategyLimits
from turnlog.domain.strategy.operators import Colocation, Operator
from turnlog.domain.strategy.parameters import Search, encode_parameters, id_list_notes
from turnlog.domain.strategy.plans import Draft
from turnlog.domain.strategy.state import StrategyState, site_or_none
from turnlog.domain.strategy.strategy import Strategy, checked_name


class Pushed(NamedTuple):
    """What a build created on a site."""

    link: Link
    earlier_id: int | None
    """The id of the site's strategy before the build, if there was one."""
    notes: Sequence[str] = ()
    """What the build had to tell, which a second one would not find again."""


class StrategyEditor:
    def __init__(
        self, strategy: Strategy, backends: SearchBackends, context: TurnContext, limits: StrategyLimits
    ) -> None:
        self.strategy, self.most_steps = strategy, limits.max_steps
        strategy.limits = limits
        self._backends = backends
        self._backend: SearchBackend | None = None
        self.has_built = False
        self._notes: list[str] = []
        self.pushed: Pushed | None = None
        """If the commit conflicts, pass this to the editor that retries, or the site would get a second strategy."""
        self.companions: list[Aggregate] = []
        """Other aggregates that commit with the strategy."""
        self.conversation_id = context.conversation_id
        # Steps mean something only on the site that they were made for.
        own = strategy.state.heading.site_id
        self.site_id = own if strategy.state.steps or not context.site_id else site_or_none(context.site_id)
        self._context = replace(context, site_id=self.site_id)

    @property
    def state(self) -> StrategyState:
        return self.strategy.state

    @property
    def backend(self) -> SearchBackend:
        self._backend = self._backend or self._backends.open(self.site_id, self._context)
        return self._backend

    def check_site(self) -> None:
        """Raise if the site is unknown."""
        self._backends.open(self.site_id, self._context)

    async def create_step(self, draft: Step) -> Step:
        graph = self.state.graph
        graph.check_inputs(draft.primary, draft.secondary, has_operator=draft.operator is not None)
        if draft.operator and draft.primary:
            record_type = graph[draft.primary].record_type
            draft = draft.model_copy(update={"record_type": record_type, "search_name": None, "parameters": {}})
            self.backend.check(draft)
        else:
            draft = await self._with_search(draft)
        return self.strategy.add_step(draft, site_id=self.site_id)

    async def update_step(
        self,
        step_id: str,
        *,
        search_name: str | None,
        parameters: Mapping[str, Any] | None,
        operator: Operator | None,
        colocation: Mapping[str, Any],
        display_name: str | None,
    ) -> None:
        step = self.state.graph[step_id]
        if step.operator:
            if parameters or search_name not in (None, "", "__combine__"):
                raise errors.InvalidEditError(f"Step {step_id} combines two others. It has an operator, and no search.")
            operator = operator or step.operator
            near = (step.colocation or Colocation()).model_copy(update=colocation) if operator == "COLOCATE" else None
            step = step.model_copy(update={"operator": operator, "colocation": near})
            self.backend.check(step)
        elif operator:
            raise errors.InvalidEditError(
                f"Step {step_id} is a {step.kind}, and only a step with two inputs has an operator."
            )
        elif search_name or parameters is not None:
            same_search = search_name in (None, "", step.search_name)
            kept = step.parameters if same_search else {}
            fields = {
                "search_name": search_name or step.search_name,
                "parameters": kept if parameters is None else parameters,
            }
            step = await self._with_search(step.model_copy(update=fields))
        if display_name:
            step = step.model_copy(update={"display_name": checked_name(display_name)})
        self.strategy.update_step(step)

    def replace(self, draft: Draft) -> None:
        self.strategy.replace(draft, site_id=self.site_id)

    async def recount(self) -> None:
        """Refresh the counts after an edit, if on the catalog, where that is cheap. A site's wait for `build`."""
        if self.state.heading.site_id is None and self.state.steps:
            build = await self._backends.open(None, self._context).build(self.state, self.state.graph.roots)
            self.strategy.record_counts(build.counts, build.problems)

    async def build(self, step_id: str | None = None) -> str:
        """Run the tree that holds a step, or the complete graph, and return the step's or the output's id.

        If it raises, what was built before the error is recorded, and the caller should still commit it.
        """
        logged_id = self.state.wdk_strategy_id
        if self.pushed:
            self._notes += self.pushed.notes
            await self._reconcile(self.pushed)
        graph = self.state.graph
        step_id = graph.output() if step_id is None else graph[step_id].id
        build = await self.backend.build(self.state, graph.downstream([step_id])[-1:])
        self.has_built = True
        self._notes += build.notes
        if build.link:
            self.pushed = Pushed(build.link, logged_id, tuple(self._notes))
            self.strategy.record_link(build.link)
        self.strategy.record_counts(build.counts, build.problems)
        # If this step was counted, an error in another step does not matter here.
        if build.error and step_id not in build.counts:
            raise build.error
        return step_id

    async def records(self, step_id: str | None, limit: int | None) -> tuple[str, list[dict[str, Any]]]:
        step_id = await self.build(step_id)
        return step_id, await self.backend.records(self.state, step_id, limit)

    async def notes(self, step_id: str | None = None) -> list[str]:
        """What this command has to tell, with the reports of the catalog files behind a step, or behind all."""
        graph = self.state.graph
        steps = graph.upstream(*([step_id] if step_id else graph.roots)) if self.site_id is None else []
        notes = list(self._notes)
        for name in dict.fromkeys(step.search_name for step in steps if step.search_name):
            with contextlib.suppress(TurnlogError):  # A file that can't be read is already its step's error.
                notes.append((await self.backend.describe(name, None, {})).report)
        return list(dict.fromkeys(filter(None, notes)))

    async def normalized(self, step: Step) -> tuple[Step, TurnlogError | None]:
        """Encode an outside step's parameters for the back end. If that fails, return it unchanged with the error."""
        try:
            if step.operator:
                self.backend.check(step)
                return step, None
            return await self._with_search(step), None
        except (InvalidInputError, errors.SearchNotFoundError) as error:
            return step, error

    async def _reconcile(self, lost: Pushed) -> None:
        """Keep the work of a build that was never logged, or remove it if another build was logged first."""
        link, self.pushed = lost.link, None
        if link.site_id != self.site_id:
            return
        if self.state.wdk_strategy_id in (lost.earlier_id, link.strategy_id):
            steps = {step_id: sent for step_id, sent in link.steps.items() if step_id in self.state.steps}
            self.strategy.record_link(link.model_copy(update={"steps": steps}))
            self.pushed, self.has_built = lost, True
        elif link.strategy_id is not None and link.strategy_id != lost.earlier_id:
            with contextlib.suppress(TurnlogError):
                await self.backend.delete(link.strategy_id)

    async def _with_search(self, step: Step) -> Step:
        if not step.search_name:
            raise errors.InvalidStrategyError(
                "Give a search_name, which search_for_searches finds, or two inputs and an operator."
            )
        self.backend.check(step)
        search = await self.backend.describe(step.search_name, step.record_type, step.parameters)
        # A vocabulary may have tens of thousands of terms.
        parameters = await asyncio.to_thread(encode_parameters, search, step.parameters)
        self._notes += await asyncio.to_thread(id_list_notes, search, step.parameters)
        self._check_inputs(step, search)
        record_type = search.record_type
        if self.site_id is None:
            # The catalog has one kind of record, whatever a loaded plan calls it.
            record_type = self.state.graph.record_type or record_type
        return step.model_copy(
            update={"search_name": search.name, "parameters": parameters, "record_type": record_type}
        )

    def _check_inputs(self, step: Step, search: Search) -> None:
        if search.input_count > 1:
            raise errors.InvalidStrategyError(
                f"{search.name} combines two steps. Give two inputs and an operator instead."
            )
        if step.primary and not search.input_count:
            raise errors.InvalidStrategyError(
                f"{search.name} takes no input step.",
                suggestedFix="Create it without an input, then combine the two steps with INTERSECT.",
            )
        if search.input_count and not step.primary:
            raise errors.InvalidStrategyError(
                f"{search.name} transforms another step.",
                suggestedFix="Give primary_input_step_id.",
                availableRoots=self.state.graph.roots,
            )
        given = self.state.steps[step.primary].record_type if step.primary else None
        if given and search.input_types and not any(same_records(given, taken) for taken in search.input_types):
            raise errors.IncompatibleStepsError(
                f"{search.name} takes {' or '.join(search.input_types)}, not {quoted(given)}."
            )
