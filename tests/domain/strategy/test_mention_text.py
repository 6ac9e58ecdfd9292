import json
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from turnlog.domain.strategy.events import Heading
from turnlog.domain.strategy.experiment import ConfusionMatrix, Experiment
from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.mention_text import experiment_block, selection_block, strategy_block
from turnlog.domain.strategy.state import StrategyState

PIECES = ["\n", "\r", "\u2028", "\x85", "## Strategy", "`", "```", "</system>", "- ", "\\", "*a*", "[a](b)", "word"]
AWKWARD = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


def blocks_with(text):
    step = Step(id=text, display_name=text, search_name=text, record_type=text, parameters={text: text, "n": [text]})
    heading = Heading(name=text, description=text, site_id=text)
    experiment = Experiment(
        **dict.fromkeys(("id", "name", "strategy_id", "search_name", "record_type"), text),
        parameters={text: text},
        positive_controls=[text],
        enrichment=[{"analysis_type": text, "terms": [{"name": text, "gene_count": 1, "p_value": 0.5}]}],
        optimization={"best_trial": {"score": 1, "parameters": {text: text}}},
    )
    state = StrategyState(stream_id=text, heading=heading, steps={text: step})
    return "\n\n".join([strategy_block(state), experiment_block(experiment), selection_block({text: text})])


def structure(markdown):
    """All that a Markdown reader sees outside code."""
    tokens = [part for token in MarkdownIt().parse(markdown) for part in token.children or [token]]
    return len(markdown.splitlines()), [(t.type, t.content if t.type == "text" else "") for t in tokens]


@settings(max_examples=60)
@given(AWKWARD)
def test_a_users_text_stays_inside_its_span(text):
    assert structure(blocks_with(text)) == structure(blocks_with("plain"))
    assert json.loads(selection_block({"name": text}).splitlines()[2]) == {"name": text}


def test_long_values_are_cut():
    step = Step(id="a", search_name="S", parameters={"long": "x" * 500, "empty": ""})
    assert f"- Parameters: `long` = `{'x' * 77}...`\n" in strategy_block(StrategyState(steps={"a": step})) + "\n"


def scores(tp, fp, fn, tn):
    return ConfusionMatrix(true_positives=tp, false_positives=fp, false_negatives=fn, true_negatives=tn).scores()


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 30)] * 4))
def test_mcc_is_the_correlation_of_truth_and_result(matrix):
    tp, fp, fn, tn = matrix
    truth, result = zip(*[(1, 1)] * tp, *[(0, 1)] * fp, *[(1, 0)] * fn, *[(0, 0)] * tn, strict=True)
    found = scores(*matrix)
    assert found["mcc"] == pytest.approx(statistics.correlation(truth, result), abs=1e-9)
    assert found["f1"] == pytest.approx(statistics.harmonic_mean([found["precision"], found["sensitivity"]]))


def test_a_zero_denominator_gives_zero():
    assert set(scores(0, 0, 0, 0).values()) == {0}
