"""A strategy in the protocol's shapes: steps, the snapshot and the plan."""

from typing import Any

from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.state import StrategyState

COMBINE_SEARCH = "__combine__"


def step_view(state: StrategyState, step: Step) -> dict[str, Any]:
    count = state.counts.get(step.id)
    return {
        "id": step.id,
        "kind": step.kind,
        "displayName": step.label,
        "primaryInputStepId": step.primary,
        "secondaryInputStepId": step.secondary,
        "isBuilt": count is not None,
        **present(
            searchName=step.search_name,
            recordType=step.record_type,
            parameters=step.parameters or None,
            # While it has no count, the site's copy may be that of an older definition.
            wdkStepId=None if count is None else state.wdk_step_id(step.id),
            estimatedSize=count,
            validationError=state.problems.get(step.id),
        ),
        **_options(step),
    }


def snapshot_view(state: StrategyState) -> dict[str, Any]:
    graph, name = state.graph, state.name
    steps = list(graph)
    return {
        "graphId": state.stream_id,
        "graphName": name,
        "recordType": graph.record_type,
        "name": name,
        "description": state.heading.description,
        "rootStepId": graph.root,
        "steps": [step_view(state, step) for step in steps],
        "edges": [
            {"sourceId": source, "targetId": step.id, "kind": kind}
            for step in steps
            for source, kind in zip(step.inputs, ("primary", "secondary"), strict=False)
        ],
    }


def plan_view(state: StrategyState) -> dict[str, Any] | None:
    """The graph as a nested plan. None unless it has exactly one root, since a plan would leave the others out."""
    graph = state.graph
    if graph.root is None:
        return None
    nodes: dict[str | None, dict[str, Any]] = {}
    for step in graph.upstream(graph.root):
        nodes[step.id] = {
            "id": step.id,
            "searchName": step.search_name or COMBINE_SEARCH,
            "displayName": step.label,
            "parameters": step.parameters,
            **_options(step),
            **present(
                recordType=None if step.record_type == graph.record_type else step.record_type,
                primaryInput=nodes.get(step.primary),
                secondaryInput=nodes.get(step.secondary),
            ),
        }
    metadata = present(name=state.name, description=state.heading.description)
    return {"recordType": graph.record_type, "metadata": metadata, "root": nodes[graph.root]}


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _options(step: Step) -> dict[str, Any]:
    return present(
        operator=step.operator,
        colocationParams=step.colocation.model_dump() if step.colocation else None,
        filters=list(step.filters) or None,
        analyses=list(step.analyses) or None,
        reports=list(step.reports) or None,
        wdkWeight=step.weight,
    )
