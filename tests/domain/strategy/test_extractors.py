import json

import pytest

from turnlog.streaming import parse_selected_nodes, tool_result_to_events

EVERYTHING = {
    "wdkStrategyId": 0,
    "geneSetCreated": {"id": "s"},
    "cleared": True,
    "graphId": "g",
    "name": None,
    "graphName": "Named",
    "plan": {"root": {}},
    "graphSnapshot": {"steps": []},
    "stepId": None,
    "executorBuildRequest": {},
    "conversationTitle": " Title ",
    "reasoning": " why ",
    "planningArtifact": {"id": "p"},
    "citations": [{"id": "c"}],
}


def types(result, **options):
    return [event["type"] for event in tool_result_to_events(result, **options)]


@pytest.mark.parametrize("given", [EVERYTHING, json.dumps(EVERYTHING), repr(EVERYTHING)])
def test_every_event_in_its_order(given):
    about = {"graphId": "g", "name": None, "description": None}
    assert [(event["type"], event["data"]) for event in tool_result_to_events(given)] == [
        ("citations", {"citations": [{"id": "c"}]}),
        ("planning_artifact", {"planningArtifact": {"id": "p"}}),
        ("reasoning", {"reasoning": " why "}),
        ("strategy_meta", {"name": "Title"}),
        ("executor_build_request", {"executorBuildRequest": {}}),
        ("strategy_update", {"graphId": "g", "step": EVERYTHING, "allSteps": []}),
        ("graph_snapshot", {"graphId": "g", "graphSnapshot": {"steps": []}}),
        ("graph_plan", {**about, "plan": {"root": {}}, "recordType": None}),
        ("strategy_meta", {**about, "graphName": "Named", "name": "Named", "recordType": None}),
        ("graph_cleared", {"graphId": "g"}),
        ("workbench_gene_set", {"geneSet": {"id": "s"}}),
        ("strategy_link", {**about, "wdkStrategyId": 0, "wdkUrl": None, "isSaved": None}),
    ]


@pytest.mark.parametrize(
    "result",
    [
        *(None, "text", "[1]", "{broken", "{1, 2}", '{"a":' * 5000, {}),
        {"citations": [], "reasoning": " ", "conversationTitle": 3, "executorBuildRequest": [], "plan": {}},
        {"graphId": "g", "cleared": False, "geneSetCreated": "s", "wdkStrategyId": None},
        {"graphSnapshot": {"steps": []}, "autoBuild": {"ok": True}},
    ],
    ids=lambda result: str(result)[:20],
)
def test_results_with_no_event(result):
    assert types(result) == []


@pytest.mark.parametrize("failure", [{"ok": False}, {"error": "no"}])
def test_a_failed_result_gives_nothing_that_changes_a_graph(failure):
    kept = ["citations", "planning_artifact", "reasoning", "executor_build_request", "workbench_gene_set"]
    assert types(EVERYTHING | failure) == kept


def test_all_steps_come_from_the_callback():
    graphs = {"g": {"steps": [{"id": "a", "kind": "search", "displayName": "A"}]}}
    [known], [unknown] = (
        tool_result_to_events({"stepId": "a", "graphId": key}, get_graph=graphs.get) for key in ("g", 7)
    )
    assert known["data"]["allSteps"] == [{"stepId": "a", "kind": "search", "displayName": "A"}]
    assert (unknown["data"]["graphId"], unknown["data"]["allSteps"]) == (None, [])


def test_ones_own_extractors_come_last():
    extractors = [lambda result: {"type": "mine", "data": {}}, lambda result, get_graph: None]
    assert types({"reasoning": "why"}, extractors=extractors) == ["reasoning", "mine"]


@pytest.mark.parametrize(
    ("message", "selection", "text"),
    [
        ('__NODE__{"a":1}\ngo', {"a": 1}, "go"),
        ('__NODE__{"a":1}', {"a": 1}, ""),
        ('__NODE__  {"a": 1}  \r\n  go  ', {"a": 1}, "go"),
        ('__NODE__{"a":{"b":{}}}\nx\ny', {"a": {"b": {}}}, "x\ny"),
    ],
)
def test_a_selection_is_split_from_the_text(message, selection, text):
    assert parse_selected_nodes(message) == (selection, text)


def test_any_other_message_is_unchanged():
    rests = ["", "\ngo", "{oops}\ngo", '[{"a":1}]\ngo', "7\ngo", "null\ngo", '{"a":\n1}', '{"a":1} go', "[" * 99_999]
    for message in [
        "",
        " plain ",
        '__node__{"a":1}\ngo',
        'z__NODE__{"a":1}\ngo',
        *(f"__NODE__{rest}" for rest in rests),
    ]:
        assert parse_selected_nodes(message) == (None, message)
