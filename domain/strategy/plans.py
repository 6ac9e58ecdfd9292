"""Graphs from outside: a plan, which nests, or a snapshot, which is flat."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from pydantic import ValidationError

from turnlog.domain.errors import LimitError, faults, quoted
from turnlog.domain.strategy.errors import InvalidStrategyError
from turnlog.domain.strategy.filters import read_filters
from turnlog.domain.strategy.graph import LONGEST_NAME, Graph, Step
from turnlog.domain.strategy.operators import parse_operator
from turnlog.domain.strategy.state import PLACEHOLDER_NAME
from turnlog.domain.text import nests_deeper_than, scrub

_DEEPEST_STEP = 16
_SIDES = ("primary", "secondary")


class Draft(NamedTuple):
    """A graph that was read from outside and has passed `Graph.check`."""

    steps: list[Step]
    name: str | None = None
    description: str | None = None


def read_graph(document: Any, most_steps: int) -> Draft:
    """Read a plan or a snapshot, whichever it is."""
    if isinstance(document, Mapping) and "steps" in document and "root" not in document:
        return read_snapshot(document, most_steps)
    return read_plan(document, most_steps)


def read_plan(plan: Any, most_steps: int) -> Draft:
    if not isinstance(plan, Mapping) or plan.get("root") is None:
        raise InvalidStrategyError("A plan is an object with a `root` step.")
    nodes: list[dict[str, Any]] = []
    waiting: list[tuple[Any, dict[str, Any], str]] = [(plan["root"], {}, "root")]
    while waiting:
        given, consumer, side = waiting.pop()
        if not isinstance(given, Mapping):
            raise InvalidStrategyError(f"A plan's steps are objects, and a {side} one is {quoted(given)}.")
        node = consumer[side] = {**given, "primary": None, "secondary": None}
        nodes.append(node)
        _check_size(len(nodes), most_steps)
        waiting += [(given[f"{side}Input"], node, side) for side in _SIDES if given.get(f"{side}Input") is not None]
    nodes.reverse()
    spare_ids = _spare_ids({str(node.get("id")) for node in nodes})
    for node in nodes:
        node["id"] = next(spare_ids) if node.get("id") in (None, "") else node["id"]
    steps = [_step(node, plan, *(node[side] and node[side]["id"] for side in _SIDES)) for node in nodes]
    metadata = plan.get("metadata")
    return _draft(steps, {**plan, **metadata} if isinstance(metadata, Mapping) else plan)


def read_snapshot(snapshot: Any, most_steps: int) -> Draft:
    if not isinstance(snapshot, Mapping) or not _is_list_of_objects(snapshot.get("steps")):
        raise InvalidStrategyError("A graphSnapshot is an object whose `steps` is a list of objects.")
    _check_size(len(snapshot["steps"]), most_steps)
    nodes = [{"id": node.get("stepId"), **node} for node in snapshot["steps"]]
    _wire(nodes, snapshot.get("edges") or [])
    steps = [_step(node, snapshot, *(node.get(f"{side}InputStepId") for side in _SIDES)) for node in nodes]
    return _draft(steps, {"name": snapshot.get("graphName"), **snapshot})


def _wire(nodes: list[dict[str, Any]], edges: Any) -> None:
    """Inputs may be given as edges, on the steps, or both ways if the two agree."""
    if not _is_list_of_objects(edges):
        raise InvalidStrategyError("A snapshot's `edges` is a list of objects.")
    by_id = {str(node["id"]): node for node in nodes}
    for edge in edges:
        source, target, side = str(edge.get("sourceId")), str(edge.get("targetId")), edge.get("kind", "primary")
        if target not in by_id or side not in _SIDES:
            raise InvalidStrategyError(f"The edge to {quoted(target)} must end at a step, as primary or secondary.")
        if str(by_id[target].get(f"{side}InputStepId") or source) != source:
            raise InvalidStrategyError(f"Step {quoted(target)} has two {side} inputs.")
        by_id[target][f"{side}InputStepId"] = source


def _step(node: Mapping[str, Any], document: Mapping[str, Any], primary: Any, secondary: Any) -> Step:
    operator = parse_operator(node["operator"]) if node.get("operator") else None
    fields = {
        "id": _id(node["id"]),
        "display_name": node.get("displayName"),
        "record_type": node.get("recordType") or document.get("recordType"),
        "search_name": None if secondary else node.get("searchName"),
        "parameters": node.get("parameters"),
        "primary": None if primary in (None, "") else _id(primary),
        "secondary": None if secondary in (None, "") else _id(secondary),
        "operator": operator,
        "colocation": (node.get("colocationParams") or {}) if operator == "COLOCATE" else None,
        "filters": read_filters(node),
        **{name: node.get(name) for name in ("analyses", "reports")},
        "weight": node.get("wdkWeight"),
    }
    if nests_deeper_than(fields, _DEEPEST_STEP):
        raise LimitError(f"The values of step {quoted(node['id'])} nest more than {_DEEPEST_STEP} deep.")
    try:
        step = Step.model_validate({name: scrub(value) for name, value in fields.items() if value is not None})
        # Through JSON and back, so that it equals what the log will give.
        step = Step.model_validate_json(step.model_dump_json())
    except ValidationError as error:
        raise InvalidStrategyError(f"Step {quoted(node['id'])} is malformed: {faults(error)}.") from None
    except ValueError:
        raise InvalidStrategyError(f"Step {quoted(node['id'])} holds a value that is not JSON.") from None
    # Clients send back the default label that they were shown. Don't store that as a name.
    derived = step.display_name.strip() in ("", step.search_name or step.operator)
    return step.model_copy(update={"display_name": ""}) if derived else step


def _id(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not 0 < len(str(value)) <= LONGEST_NAME:
        raise InvalidStrategyError(f"A step's id is text of 1 to {LONGEST_NAME} characters, not {quoted(value)}.")
    return str(value)


def _draft(steps: list[Step], heading: Mapping[str, Any]) -> Draft:
    for step_id, uses in Counter(step.id for step in steps).items():
        if uses > 1:
            raise InvalidStrategyError(f"The id {quoted(step_id)} is used by {uses} steps.", stepId=step_id)
    Graph({step.id: step for step in steps}).check()
    name, description = heading.get("name"), heading.get("description")
    return Draft(
        steps,
        scrub(name) if isinstance(name, str) and name.strip() not in ("", PLACEHOLDER_NAME) else None,
        scrub(description) if isinstance(description, str) else None,
    )


def _spare_ids(taken: set[str]) -> Iterator[str]:
    return (step_id for number in count(1) if (step_id := f"step_{number:08x}") not in taken)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)


def _check_size(steps: int, most_steps: int) -> None:
    if steps > most_steps:
        raise LimitError(f"A strategy holds at most {most_steps} steps (the setting max_steps), and this has more.")
