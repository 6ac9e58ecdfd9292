"""Steps, and the forest that they form."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from turnlog.domain.content import Value
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import IncompatibleStepsError, InvalidStrategyError, StepNotFoundError
from turnlog.domain.strategy.filters import COMBINATION_FILTER
from turnlog.domain.strategy.operators import Colocation, Operator

LONGEST_NAME = 255
_IDS_IN_AN_ERROR = 50


def same_records(one: str, other: str) -> bool:
    """WDK keeps its searches for genes under `transcript`, and plans use either word."""
    return one == other or {one, other} == {"gene", "transcript"}


class Step(Value):
    """A search, a transform of one input, or a combination of two."""

    id: str
    rank: int = 0
    """Its place in the order of creation. Undoing a delete restores it to that place."""
    display_name: str = ""
    record_type: str | None = None
    search_name: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    primary: str | None = None
    secondary: str | None = None
    operator: Operator | None = None
    colocation: Colocation | None = None
    filters: tuple[dict[str, Any], ...] = Field((), fail_fast=True)
    analyses: tuple[dict[str, Any], ...] = Field((), fail_fast=True)
    reports: tuple[dict[str, Any], ...] = Field((), fail_fast=True)
    weight: int | None = None

    @property
    def kind(self) -> Literal["search", "transform", "combine"]:
        return "combine" if self.secondary else "transform" if self.primary else "search"

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(step_id for step_id in (self.primary, self.secondary) if step_id)

    @property
    def label(self) -> str:
        return self.display_name or self.search_name or self.operator or self.id

    @property
    def definition(self) -> dict[str, Any]:
        """All that decides its result, apart from its inputs."""
        fields = {"record_type", "search_name", "parameters", "operator", "colocation", "filters", "weight"}
        return self.model_dump(mode="json", include=fields, exclude_defaults=True)

    def replacing(self, old: "Step") -> "Step":
        """As the next version of `old`: in its place, and without a filter that would still apply the old operator."""
        stale = [item for item in old.filters if item.get("name") == COMBINATION_FILTER]
        kept = tuple(item for item in self.filters if self.operator == old.operator or item not in stale)
        return self.model_copy(update={"rank": old.rank, "filters": kept})


class Graph:
    """A view of steps by their id. No walk recurses, since a chain may be hundreds of steps long."""

    def __init__(self, steps: Mapping[str, Step]) -> None:
        self.steps = steps

    def __iter__(self) -> Iterator[Step]:
        return iter(sorted(self.steps.values(), key=lambda step: step.rank))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, step_id: str) -> Step:
        if step_id not in self.steps:
            known = [step.id for step in self][-_IDS_IN_AN_ERROR:]
            advice = "Use one of availableSteps." if known else "The strategy has no steps yet."
            raise StepNotFoundError(
                f"There is no step {quoted(step_id)}. {advice}", stepId=step_id, availableSteps=known
            )
        return self.steps[step_id]

    @cached_property
    def consumers(self) -> dict[str, str]:
        return {source: step.id for step in self.steps.values() for source in step.inputs}

    @cached_property
    def roots(self) -> list[str]:
        """The steps that nothing consumes, oldest first."""
        return [step.id for step in self if step.id not in self.consumers]

    @property
    def root(self) -> str | None:
        """The output of a complete graph."""
        return self.roots[0] if len(self.roots) == 1 else None

    @property
    def record_type(self) -> str | None:
        return self.steps[self.roots[-1]].record_type if self.roots else None

    def output(self) -> str:
        """The only root. Raises `InvalidStrategyError` if there is none, or more than one."""
        if not self.steps:
            raise InvalidStrategyError("The strategy has no steps. Create one first.")
        if self.root is None:
            raise InvalidStrategyError(
                f"The strategy has {len(self.roots)} outputs and needs one. "
                "Combine them with create_step or ensure_single_output, or delete those that are not needed.",
                rootStepIds=self.roots,
            )
        return self.root

    def downstream(self, step_ids: Iterable[str]) -> list[str]:
        """These steps, and all that depend on them."""
        found: dict[str, None] = {}
        for start in step_ids:
            current: str | None = start
            while current is not None and current not in found:
                found[current] = None
                current = self.consumers.get(current)
        return list(found)

    def upstream(self, *step_ids: str) -> list[Step]:
        """These steps and all that they depend on, inputs first."""
        order, waiting = [], list(step_ids)
        while waiting:
            step = self.steps[waiting.pop()]
            order.append(step)
            waiting.extend(step.inputs)
        return order[::-1]

    def check_inputs(self, primary: str | None, secondary: str | None, *, has_operator: bool) -> None:
        """Raise unless a new step may take these as its inputs."""
        inputs = [self[step_id].id for step_id in (primary, secondary) if step_id]
        _check_arity(primary, secondary, has_operator)
        for step_id in inputs:
            if consumer := self.consumers.get(step_id):
                raise InvalidStrategyError(
                    f"Step {step_id} is already an input of {consumer}. Only a root can be an input: "
                    "use one of availableRoots, or create the same search again.",
                    stepId=step_id,
                    consumedBy=consumer,
                    availableRoots=self.roots,
                )

    def check(self) -> None:
        """Raise unless the steps form a forest in which each step has what its kind needs."""
        for step in self.steps.values():
            _check_arity(step.primary, step.secondary, step.operator is not None)
            if step.kind != "combine" and not step.search_name:
                raise InvalidStrategyError(f"Step {quoted(step.id)} needs a search name.", stepId=step.id)
            for source in step.inputs:
                if source not in self.steps:
                    raise InvalidStrategyError(f"The input {quoted(source)} of step {quoted(step.id)} is no step.")
                if self.consumers[source] != step.id:
                    raise InvalidStrategyError(
                        f"Step {quoted(source)} is an input of two steps, and can feed only one."
                    )
            if step.operator not in (None, "COLOCATE"):
                self._check_same_records(step)
        if circular := self.steps.keys() - {step.id for step in self.upstream(*self.roots)}:
            raise InvalidStrategyError(f"The inputs around step {quoted(min(circular))} form a cycle.")

    def _check_same_records(self, step: Step) -> None:
        left, right = (self.steps[source].record_type for source in step.inputs)
        if left and right and not same_records(left, right):
            raise IncompatibleStepsError(
                f"{step.operator} needs inputs of one record type, and these are {quoted(left)} and {quoted(right)}. "
                "Transform one of them first.",
                inputStepIds=step.inputs,
            )


def _check_arity(primary: str | None, secondary: str | None, has_operator: bool) -> None:
    if secondary and not primary:
        raise InvalidStrategyError("A step with a secondary input needs a primary input too.")
    if secondary and not has_operator:
        raise InvalidStrategyError("A step with two inputs needs an operator, such as INTERSECT, UNION or MINUS.")
    if has_operator and not secondary:
        raise InvalidStrategyError("An operator needs a primary and a secondary input. Give both, or no operator.")
    if secondary and primary == secondary:
        raise InvalidStrategyError("The two inputs must be different steps.", stepId=primary)
