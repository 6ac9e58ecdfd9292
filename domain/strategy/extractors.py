"""The protocol's events that follow from a tool's result."""

import ast
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol

from turnlog.domain.errors import ConfigurationError

Result = Mapping[str, Any]
ProtocolEvent = dict[str, Any]
Extracted = ProtocolEvent | Awaitable[ProtocolEvent | None] | None
GetGraphFn = Callable[[str | None], Any]
"""From a graph's id to its snapshot, or to any object with `steps`; None if there is no such graph."""

_OPENS_AN_OBJECT = re.compile(r"\s*\{")
_LONGEST_PYTHON_LITERAL = 256 * 1024
_SIGNS_OF_A_STEP = ("graphId", "graphSnapshot", "displayName", "searchName")


class EventExtractor(Protocol):
    """A function that derives a client's event from a tool's result.

    It takes the result as a mapping, and optionally the keyword `get_graph`. It returns `{"type": ..., "data": ...}`,
    or None for no event. One that is given to `Turnlog` may be async.
    """

    def __call__(self, result: Result, /, *, get_graph: GetGraphFn | None = None) -> Extracted: ...


AnyExtractor = EventExtractor | Callable[[Result], Extracted]


def tool_result_to_events(
    result: Any, *, get_graph: GetGraphFn | None = None, extractors: Iterable[AnyExtractor] = ()
) -> list[ProtocolEvent]:
    """Derive the protocol's events from a tool's result.

    A failed result gives none of the built-in events that would change a client's graph. An extractor's exception is
    not caught.

    Args:
        result: A mapping, or its text as JSON or a Python literal. Anything else gives no events.
        get_graph: Takes a graph's id, and gives its snapshot or any object with `steps`, or None.
        extractors: Your own `EventExtractor` functions, none of them async.

    Returns:
        `{"type": ..., "data": ...}` for each event: the built-in ones, then those of `extractors`.

    Raises:
        ConfigurationError: An extractor is async, or gave something that is no event.
    """
    parsed = parse_result(result)
    if parsed is None:
        return []
    failed = has_failed(parsed)
    events = [
        {"type": name, "data": data}
        for name, rule, changes_graph in _RULES
        if not (failed and changes_graph) and (data := rule(parsed, get_graph)) is not None
    ]
    for extractor in extractors:
        if event := checked_event(bound(extractor, parsed, get_graph)()):
            events.append(event)
    return events


def takes_graph(extractor: AnyExtractor) -> bool:
    try:
        inspect.signature(extractor).bind({}, get_graph=None)
    except (TypeError, ValueError):
        return False
    return True


def bound(extractor: AnyExtractor, result: Result, get_graph: GetGraphFn | None) -> Callable[[], Extracted]:
    """The call of an extractor. It gets copies, so that what it changes in place reaches nobody else."""
    function: Callable[..., Extracted] = extractor
    if not takes_graph(extractor):
        return lambda: function(_copy(result))
    copied_graph = None if get_graph is None else lambda graph_id: _copy(get_graph(graph_id))
    return lambda: function(_copy(result), get_graph=copied_graph)


def checked_event(given: Any) -> ProtocolEvent | None:
    """What an extractor gave, or None for no event. Raises `ConfigurationError` for anything else."""
    if inspect.isawaitable(given):
        if inspect.iscoroutine(given):
            given.close()
        raise ConfigurationError("Nothing can await an extractor here. Give an async one to Turnlog(extractors=...).")
    if not given:
        return None
    if not isinstance(given, Mapping) or not _has_text(given.get("type")):
        kind = type(given).__name__
        raise ConfigurationError(
            f"An extractor gives None, or a dict with a `type` and `data`. This {kind} is neither."
        )
    return dict(given)


def parse_result(result: Any) -> Result | None:
    """The object that a result is, as JSON or as a Python literal."""
    if isinstance(result, Mapping):
        return result
    if not isinstance(result, str) or not opens_an_object(result):
        return None
    try:
        # The hook lets other threads, and so the event loop, run while a large result is read.
        parsed = json.loads(result, parse_constant=lambda _: None, object_hook=lambda found: found)
    except (ValueError, RecursionError):
        parsed = _python_literal(result)
    return parsed if isinstance(parsed, dict) else None


def opens_an_object(text: str) -> bool:
    return bool(_OPENS_AN_OBJECT.match(text))


def has_failed(result: Result) -> bool:
    return result.get("ok") is False or (bool(result.get("error")) and result.get("ok") is not True)


def has_built_in_events(result: Result) -> bool:
    """Whether a built-in rule might match. This quick test rules out most results."""
    return any(key in result for key in _TRIGGERS)


def _python_literal(text: str) -> Any:
    if len(text) > _LONGEST_PYTHON_LITERAL:
        return None
    try:
        return json.loads(json.dumps(ast.literal_eval(text.strip())), parse_constant=lambda _: None)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _copy(value: Any) -> Any:
    """Only its dicts and lists: a caller's mapping may hold objects that can't be copied."""
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _pick(result: Result, *keys: str) -> dict[str, Any]:
    return {key: result.get(key) for key in keys}


def _has_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _citations(result: Result, _: GetGraphFn | None) -> Any:
    cited = result.get("citations")
    sources = isinstance(cited, list) and any(isinstance(item, Mapping) or _has_text(item) for item in cited)
    return _pick(result, "citations") if sources else None


def _planning_artifact(result: Result, _: GetGraphFn | None) -> Any:
    artifact = result.get("planningArtifact")
    return _pick(result, "planningArtifact") if artifact and isinstance(artifact, Mapping) else None


def _reasoning(result: Result, _: GetGraphFn | None) -> Any:
    return _pick(result, "reasoning") if _has_text(result.get("reasoning")) else None


def _title(result: Result, _: GetGraphFn | None) -> Any:
    return {"name": result["conversationTitle"].strip()} if _has_text(result.get("conversationTitle")) else None


def _build_request(result: Result, _: GetGraphFn | None) -> Any:
    return _pick(result, "executorBuildRequest") if isinstance(result.get("executorBuildRequest"), Mapping) else None


def _step_update(result: Result, get_graph: GetGraphFn | None) -> Any:
    if "stepId" not in result:
        return None
    graph_id = result["graphId"] if isinstance(result.get("graphId"), str) else None
    steps = _field(get_graph(graph_id) if get_graph else None, "steps") or ()
    pairs = steps.items() if isinstance(steps, Mapping) else ((_field(step, "id", "stepId"), step) for step in steps)
    all_steps = [
        {
            "stepId": step_id,
            "kind": _field(step, "kind"),
            "displayName": _field(step, "displayName", "display_name", "label"),
        }
        for step_id, step in pairs
    ]
    # Workflows and forms have steps too, so something else must tie this one to a graph.
    known = any(step["stepId"] == result["stepId"] for step in all_steps)
    if not known and not any(result.get(key) for key in _SIGNS_OF_A_STEP):
        return None
    return {"graphId": graph_id, "step": result, "allSteps": all_steps}


def _field(item: Any, *names: str) -> Any:
    values = (item.get(name) if isinstance(item, Mapping) else getattr(item, name, None) for name in names)
    return next(filter(None, values), None)


def _snapshot(result: Result, _: GetGraphFn | None) -> Any:
    snapshot = result.get("graphSnapshot")
    if not isinstance(snapshot, Mapping) or not any(key in snapshot for key in ("steps", "graphId")):
        return None
    if _field(result.get("autoBuild"), "ok") is True:
        return None
    return {"graphId": _field(snapshot, "graphId") or result.get("graphId"), "graphSnapshot": snapshot}


def _plan(result: Result, _: GetGraphFn | None) -> Any:
    plan = result.get("plan")
    if not isinstance(plan, Mapping) or not isinstance(plan.get("root"), Mapping):
        return None
    return _pick(result, "graphId", "plan", "name", "recordType", "description")


def _meta(result: Result, _: GetGraphFn | None) -> Any:
    if not _has_text(result.get("graphId")) or not any(key in result for key in ("name", "description", "recordType")):
        return None
    name = result.get("name") or result.get("graphName")
    return {**_pick(result, "graphId", "graphName"), "name": name, **_pick(result, "description", "recordType")}


def _cleared(result: Result, _: GetGraphFn | None) -> Any:
    return _pick(result, "graphId") if result.get("cleared") is True and _has_text(result.get("graphId")) else None


def _gene_set(result: Result, _: GetGraphFn | None) -> Any:
    return {"geneSet": result["geneSetCreated"]} if isinstance(result.get("geneSetCreated"), Mapping) else None


def _link(result: Result, _: GetGraphFn | None) -> Any:
    remote_id = result.get("wdkStrategyId")
    if type(remote_id) is not int and not (isinstance(remote_id, str) and remote_id.isdecimal()):
        return None
    return _pick(result, "graphId", "wdkStrategyId", "wdkUrl", "name", "description", "isSaved")


# The event, the rule that gives its data, and whether it changes the client's graph.
_RULES: tuple[tuple[str, Callable[[Result, GetGraphFn | None], Any], bool], ...] = (
    ("citations", _citations, False),
    ("planning_artifact", _planning_artifact, False),
    ("reasoning", _reasoning, False),
    ("strategy_meta", _title, True),
    ("executor_build_request", _build_request, False),
    ("strategy_update", _step_update, True),
    ("graph_snapshot", _snapshot, True),
    ("graph_plan", _plan, True),
    ("strategy_meta", _meta, True),
    ("graph_cleared", _cleared, True),
    ("workbench_gene_set", _gene_set, False),
    ("strategy_link", _link, True),
)
_TRIGGERS = (
    *("citations", "planningArtifact", "reasoning", "conversationTitle", "executorBuildRequest", "stepId"),
    *("graphSnapshot", "plan", "graphId", "cleared", "geneSetCreated", "wdkStrategyId"),
)
