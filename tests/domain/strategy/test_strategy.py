import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.strategy import ARITHMETIC, PLAN, joined, search
from turnlog.domain.errors import InvalidInputError, LimitError, TurnlogError
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.operators import combine, parse_operator
from turnlog.domain.strategy.plans import read_graph
from turnlog.domain.strategy.strategy import Strategy
from turnlog.domain.strategy.views import plan_view, snapshot_view

ALIASES = {
    "INTERSECT": "and|Intersection",
    "UNION": "or|PLUS| union ",
    "MINUS": "not|lminus|left minus|minus-left",
    "RMINUS": "right_minus|Minus Right",
    "LONLY": "lonly",
    "RONLY": "ronly",
    "COLOCATE": "colocate",
}


def opened(plan=None):
    strategy = Strategy.open("cv_1", Owner("lab", "ada"), "main")
    if plan:
        strategy.replace(read_graph(plan, 500), site_id=None)
    return strategy


def test_operators_and_their_aliases():
    for operator, aliases in ALIASES.items():
        assert {parse_operator(alias) for alias in aliases.split("|")} == {operator}
    expected = {"UNION": "abc", "INTERSECT": "b", "MINUS": "a", "RMINUS": "c", "LONLY": "ab", "RONLY": "bc"}
    assert {name: "".join(sorted(combine(name, set("ab"), set("bc")))) for name in expected} == expected


def edit(strategy, kind, one, other, operator):
    ids = sorted(strategy.state.steps) or ["none"]
    one, other = ids[one % len(ids)], ids[-1 - other % len(ids)]
    match kind:
        case "search":
            strategy.add_step(Step(id="", search_name="A"), site_id=None)
        case "transform":
            strategy.add_step(Step(id="", search_name="T", primary=other), site_id=None)
        case "combine":
            strategy.add_step(Step(id="", primary=one, secondary=other, operator=operator), site_id=None)
        case "rewire":
            strategy.update_step(strategy.state.graph[one].model_copy(update={"primary": other}))
        case "rename":
            strategy.rename_step(one, operator.lower())
        case "delete":
            strategy.delete_step(one)
        case "join":
            strategy.join_roots(operator)
        case "replace":
            strategy.replace(read_graph({**PLAN, "name": operator}, 500), site_id=None)
        case "clear":
            strategy.clear()


KINDS = (
    ["search"] * 4
    + ["combine"] * 3
    + ["undo"] * 2
    + ["transform", "rewire", "rename", "delete", "join", "replace", "clear"]
)
EDITS = st.tuples(st.sampled_from(KINDS), st.integers(0, 9), st.integers(0, 3), st.sampled_from(sorted(ARITHMETIC)))


@settings(max_examples=80)
@given(st.lists(EDITS, min_size=10, max_size=40))
def test_any_edits_keep_a_forest_that_undo_replay_and_both_views_give_back(edits):
    strategy, past = opened(), []
    for kind, *arguments in edits:
        before, version = strategy.state, strategy.version
        try:
            strategy.undo() if kind == "undo" else edit(strategy, kind, *arguments)
        except TurnlogError:
            assert (strategy.state, strategy.version) == (before, version)
        if strategy.version > version and kind == "undo":
            assert strategy.state == past.pop()
        elif strategy.version > version:
            past.append(before)
        inputs = [source for step in strategy.state.steps.values() for source in step.inputs]
        graph = strategy.state.graph
        assert len(inputs) == len(set(inputs)) and len(graph.upstream(*graph.roots)) == len(graph)

    version = strategy.version
    for view in filter(None, (snapshot_view(strategy.state), plan_view(strategy.state))):
        assert len(read_graph(json.loads(json.dumps(view)), 500).steps) == len(strategy.state.steps)
    replayed = Strategy(strategy.id)
    for recorded in strategy.collect_events():
        replayed.apply(recorded)
    restored = Strategy.from_snapshot(strategy.id, version, json.loads(json.dumps(strategy.snapshot())))
    for other in (replayed, restored):
        assert (other.state, other.undos, other.serial) == (strategy.state, strategy.undos, strategy.serial)


def test_an_event_holds_only_what_changed_and_an_edit_drops_only_the_counts_that_depend_on_it():
    strategy = opened(PLAN)
    strategy.record_counts(dict.fromkeys(strategy.state.steps, 1), {})
    root = joined(joined(search("A"), "UNION", search("D", "b")), "MINUS", search("C"))
    strategy.replace(read_graph({**PLAN, "root": root}, 500), site_id=None)
    assert [step.id for step in strategy.collect_events()[-1].event.change.put] == ["b"]
    assert strategy.state.counts.keys() == {"a", "c"}


def flat(*steps, edges=()):
    return {"steps": [{"searchName": "S", **step} for step in steps], "edges": edges}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "object with a `root`"),
        ({"root": "A"}, "are objects"),
        ({"root": {}}, "needs a search name"),
        ({"root": {"id": True, "searchName": "A"}}, "id is text"),
        ({"root": {"searchName": "A", "parameters": []}}, "parameters"),
        ({"root": joined(search("A"), "XOR", search("B"))}, "no operator"),
        ({"root": joined(search("A"), "UNION", search("A"))}, "used by 2"),
        ({"root": joined(search("A"), None, search("B"))}, "needs an operator"),
        ({"root": PLAN["root"] | {"operator": "COLOCATE", "colocationParams": {"upstream": -1}}}, "upstream"),
        (flat({"id": "a", "primaryInputStepId": "b"}, {"id": "b", "primaryInputStepId": "a"}), "cycle"),
        (flat({"id": "a"}, *({"id": key, "primaryInputStepId": "a"} for key in "bc")), "two steps"),
        (flat({"id": "a", "primaryInputStepId": "gone"}), "is no step"),
        (flat({"id": "a"}, edges=[{"sourceId": "a", "targetId": "gone"}]), "must end at a step"),
    ],
)
def test_a_graph_that_breaks_a_rule_is_refused(document, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_graph(document, 500)


def test_a_plan_without_end_is_refused_by_the_limit():
    node = {"searchName": "T"}
    node["primaryInput"] = node
    with pytest.raises(LimitError, match="max_steps"):
        read_graph({"root": node}, 500)


KEYS = "root steps edges id searchName operator primaryInput secondaryInput parameters displayName primaryInputStepId"
KEYS += " secondaryInputStepId sourceId targetId kind metadata name recordType filters colocationParams wdkWeight"
SCALARS = st.sampled_from([None, True, 1, 1.5, "", "a", "b", "UNION", "COLOCATE", "\0"])
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
)
NODES = st.dictionaries(st.sampled_from(KEYS.split()), JSON, max_size=3).map(lambda more: search("A") | more)


@settings(max_examples=100)
@given(NODES, NODES, st.booleans())
def test_any_json_is_a_graph_or_is_refused(node, rest, as_plan):
    try:
        strategy = opened(rest | ({"root": node} if as_plan else {"steps": [node]}))
    except InvalidInputError:
        return
    assert json.loads(json.dumps(snapshot_view(strategy.state)))["steps"]


def test_undo_keeps_the_newest_edits_that_fit_in_its_bytes():
    strategy = opened({"root": search("A", text="")})
    for letter in "abcdefghijkl":
        strategy.update_step(strategy.state.steps["a"].model_copy(update={"parameters": {"text": letter * 1_900_000}}))
    restored = Strategy.from_snapshot(strategy.id, strategy.version, strategy.snapshot())
    for one in (strategy, restored):
        one.rename_step("a", "Newest")
        assert [change.put[0].parameters["text"][0] for change in one.undos] == list("hijkl")
