"""The tools that change the graph. Their docstrings are written for the model."""

import contextlib
import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.commands.strategy.tools.wrapping import Reply, whole_graph
from turnlog.domain.strategy.errors import InvalidEditError, InvalidStrategyError
from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.operators import Colocation, parse_operator
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.strategy.views import present, step_view

_ROOTS_SHOWN = 20
_NOTES_SHOWN = 20
_LONGEST_VALUE = 200


def _unquoted(value: Any) -> Any:
    """Some models send an object as its JSON text."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.loads(value or "{}")
    return value


Parameters = Annotated[dict[str, Any], BeforeValidator(_unquoted)]
Bases = Annotated[int, Field(ge=0, lt=2**31)]
Strand = Literal["same", "opposite", "both"]


def brief_step(state: StrategyState, step: Step) -> dict[str, Any]:
    view = present(**step_view(state, step))
    if step.parameters:
        view["parameters"] = {name: _short(value) for name, value in step.parameters.items()}
    return {"stepId": view.pop("id"), **view}


def _short(value: Any) -> Any:
    return value if len(str(value)) <= _LONGEST_VALUE else f"{str(value)[:_LONGEST_VALUE]}... (cut)"


async def list_notes(editor: StrategyEditor, step_id: str) -> dict[str, Any]:
    return present(notes=(await editor.notes(step_id))[:_NOTES_SHOWN] or None)


async def _edited(editor: StrategyEditor, step_id: str | None = None, **facts: Any) -> Reply:
    await editor.recount()
    state = editor.state
    told = {**facts, "rootStepIds": state.graph.roots[-_ROOTS_SHOWN:], "stepCount": len(state.steps)}
    if step_id is None:
        return Reply(told, whole_graph(state))
    step = state.steps[step_id]
    shown = {"stepId": step_id, "parameters": step.parameters, **whole_graph(state)}
    return Reply({**brief_step(state, step), **told, **await list_notes(editor, step_id)}, shown)


async def create_step(
    editor: StrategyEditor,
    search_name: str | None = None,
    parameters: Parameters | None = None,
    record_type: str | None = None,
    primary_input_step_id: str | None = None,
    secondary_input_step_id: str | None = None,
    operator: str | None = None,
    display_name: str | None = None,
    upstream: Bases = 0,
    downstream: Bases = 0,
    strand: Strand = "both",
) -> Reply:
    """Add a step. A search: search_name and parameters. A transform: those and primary_input_step_id.
    A combination: both inputs and an operator. Inputs must be roots.
    Operators: INTERSECT, UNION, MINUS (primary less secondary), RMINUS (secondary less primary), LONLY (the primary
    whole), RONLY (the secondary whole), COLOCATE (primary records near a secondary one; only it takes upstream and
    downstream, in bases, and strand)."""
    parsed = parse_operator(operator) if operator else None
    near = Colocation(upstream=upstream, downstream=downstream, strand=strand)
    draft = Step(
        id="",
        search_name=search_name and search_name.strip(),
        parameters=parameters or {},
        record_type=record_type or None,
        primary=primary_input_step_id or None,
        secondary=secondary_input_step_id or None,
        operator=parsed,
        colocation=near if parsed == "COLOCATE" else None,
        display_name=(display_name or "").strip(),
    )
    return await _edited(editor, (await editor.create_step(draft)).id)


async def update_step(
    editor: StrategyEditor,
    step_id: str,
    search_name: str | None = None,
    parameters: Parameters | None = None,
    operator: str | None = None,
    display_name: str | None = None,
    upstream: Bases | None = None,
    downstream: Bases | None = None,
    strand: Strand | None = None,
) -> Reply:
    """Change a step's search, parameters, operator or name. `parameters` replaces all the old ones."""
    await editor.update_step(
        step_id,
        search_name=search_name,
        parameters=parameters,
        operator=parse_operator(operator) if operator else None,
        colocation=present(upstream=upstream, downstream=downstream, strand=strand),
        display_name=display_name,
    )
    return await _edited(editor, step_id)


async def rename_step(editor: StrategyEditor, step_id: str, new_name: str) -> Reply:
    """Change a step's display name."""
    editor.strategy.rename_step(step_id, new_name)
    return await _edited(editor, step_id)


async def delete_step(editor: StrategyEditor, step_id: str) -> Reply:
    """Delete a step and every step that depends on it. Their other inputs become roots."""
    return await _edited(editor, deleted=editor.strategy.delete_step(step_id))


async def undo_last_change(editor: StrategyEditor) -> Reply:
    """Take back the latest edit, even one from an earlier message. Call it again to go further back."""
    editor.strategy.undo()
    reply = await _edited(editor)
    return reply if editor.state.steps else Reply(reply.for_model, {**reply.for_client, "cleared": True})


async def ensure_single_output(
    editor: StrategyEditor, operator: str = "UNION", display_name: str | None = None
) -> Reply:
    """Combine all the roots into one with this operator, in the order of their ids."""
    parsed = parse_operator(operator)
    try:
        if len(editor.state.graph.roots) > 1:
            editor.backend.check(Step(id="", operator=parsed))
        root = editor.strategy.join_roots(parsed, display_name or "")
    except InvalidStrategyError as error:
        return Reply({"ok": False, "code": "ENSURE_SINGLE_OUTPUT_FAILED", "message": str(error)})
    reply = await _edited(editor, rootStepId=root)
    told = {**reply.for_model, **present(estimatedSize=editor.state.counts.get(root)), **await list_notes(editor, root)}
    return Reply(told, reply.for_client)


async def rename_strategy(editor: StrategyEditor, new_name: str, description: str | None = None) -> Reply:
    """Name the strategy, and say in a sentence or two what it finds."""
    if not editor.state.steps:
        raise InvalidStrategyError("The strategy has no steps. Create one first, or call set_conversation_title.")
    editor.strategy.rename(new_name, description)
    shown = whole_graph(editor.state)
    return Reply(present(name=shown["name"], description=shown["description"]), shown)


async def clear_strategy(editor: StrategyEditor, confirm: bool = False) -> Reply:
    """Delete every step. Set confirm only when the user has asked for this."""
    if not confirm:
        raise InvalidEditError(
            "This deletes every step. If the user wants that, call it again with confirm=true.",
            requiresConfirmation=True,
        )
    editor.strategy.clear()
    return Reply({"cleared": True}, {"graphId": editor.state.stream_id})


EDITING_TOOLS = (
    create_step,
    update_step,
    rename_step,
    delete_step,
    undo_last_change,
    ensure_single_output,
    rename_strategy,
    clear_strategy,
)
