"""The tools that inspect and run the graph. Their docstrings are written for the model."""

from typing import Annotated, Any

from pydantic import Field

from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.tools.editing import brief_step, list_notes
from turnlog.commands.strategy.tools.wrapping import Reply, site_link, whole_graph
from turnlog.domain.strategy.state import LOCAL_SITE, StrategyState
from turnlog.domain.strategy.views import present


async def list_current_steps(editor: StrategyEditor) -> Reply:
    """List the strategy's steps, with their inputs and any counts."""
    state = editor.state
    graph = state.graph
    return Reply(
        {
            "graphId": state.stream_id,
            "graphName": state.name,
            "siteId": editor.site_id or LOCAL_SITE,
            "recordType": graph.record_type,
            **site_link(state),
            "isBuilt": state.result_count is not None,
            "stepCount": len(graph),
            "rootStepIds": graph.roots,
            "steps": [brief_step(state, step) for step in graph],
        }
    )


async def validate_graph_structure(editor: StrategyEditor) -> Reply:
    """Check that the strategy is complete, which means that it has exactly one root."""
    roots = editor.state.graph.roots
    told: dict[str, Any] = {"rootStepIds": roots, "rootCount": len(roots), "errors": []}
    if len(roots) == 1:
        return Reply(told, {"graphSnapshot": whole_graph(editor.state)["graphSnapshot"]})
    if roots:
        code, message = "MULTIPLE_ROOTS", f"The strategy has {len(roots)} outputs and needs one."
        fix = "Combine them with create_step or ensure_single_output, or delete those that are not needed."
    else:
        code, message, fix = "EMPTY_GRAPH", "The strategy has no steps.", "Add a search with create_step."
    errors = [{"code": code, "message": message}]
    return Reply(
        {**told, "ok": False, "code": "GRAPH_INVALID", "message": message, "errors": errors, "suggestedFix": fix}
    )


async def build_strategy(editor: StrategyEditor) -> Reply:
    """Run the complete strategy and count each step's results. On a site this also gives the user a link to it."""
    root = await editor.build()
    state = editor.state
    counts = {step.id: state.counts[step.id] for step in state.graph if step.id in state.counts}
    told = {
        "rootStepId": root,
        "resultCount": counts[root],
        "counts": counts,
        "zeroStepIds": [step_id for step_id, count in counts.items() if not count],
        **present(stepErrors=state.problems or None),
        **await list_notes(editor, root),
        **site_link(state),
    }
    return Reply(told, {**whole_graph(state), **site_link(state), "isSaved": state.is_saved})


async def get_result_count(editor: StrategyEditor, step_id: str | None = None, wdk_step_id: str | None = None) -> Reply:
    """Count the results of one step, or by default of the whole strategy. Genes count once, not by transcript."""
    step_id = await editor.build(_own_id(editor.state, step_id or wdk_step_id))
    return Reply({"stepId": step_id, "count": editor.state.counts[step_id], **await list_notes(editor, step_id)})


async def get_sample_records(
    editor: StrategyEditor,
    step_id: str | None = None,
    wdk_step_id: str | None = None,
    limit: Annotated[int, Field(ge=1, le=100)] = 5,
) -> Reply:
    """Get the first few results of one step, or by default of the whole strategy."""
    step_id, records = await editor.records(_own_id(editor.state, step_id or wdk_step_id), limit)
    notes = await list_notes(editor, step_id)
    return Reply({"stepId": step_id, "totalCount": editor.state.counts[step_id], "records": records, **notes})


def _own_id(state: StrategyState, given: str | None) -> str | None:
    """A step may also be named by its number on the site."""
    if not given or given in state.steps:
        return given or None
    return next((step_id for step_id in state.steps if str(state.wdk_step_id(step_id) or "") == given), given)


RESULT_TOOLS = (list_current_steps, validate_graph_structure, build_strategy, get_result_count, get_sample_records)
