import pytest
from structlog.testing import capture_logs

from tests.support.strategy import LISTS, PLAN, PLAN_RESULT
from turnlog.commands.strategy.editor import StrategyEditor
from turnlog.domain.errors import InvalidInputError, NotFoundError

INSIDE = sorted(PLAN_RESULT)
OUTSIDE = sorted(LISTS["C"])


async def test_a_result_is_scored_against_controls(client):
    strategy = await client.strategies.create(PLAN, name="Mine")
    experiment = await client.experiments.evaluate(strategy.id, INSIDE[:6] + OUTSIDE[:2], INSIDE[6:7] + OUTSIDE[2:5])

    scores = experiment.metrics.model_dump()
    matrix = scores.pop("confusion_matrix")
    assert matrix == {"true_positives": 6, "false_negatives": 2, "false_positives": 1, "true_negatives": 3}
    assert scores == pytest.approx(
        {"sensitivity": 0.75, "specificity": 0.75, "precision": 6 / 7, "f1": 0.8, "mcc": 16 / 1120**0.5}
        | {"balanced_accuracy": 0.75, "total_results": len(PLAN_RESULT)}
    )
    assert (experiment.missed_positives, experiment.returned_negatives) == (tuple(OUTSIDE[:2]), (INSIDE[6],))
    assert (experiment.name, experiment.strategy_id) == ("Mine", strategy.id)
    assert await client.experiments.list() == [await client.experiments.get(experiment.id)] == [experiment]
    step = await client.experiments.evaluate(strategy.id, OUTSIDE, step_id="c")
    assert (step.search_name, step.metrics.sensitivity) == ("C", 1)


async def test_controls_may_be_a_list_a_text_bytes_or_a_file(client, tmp_path):
    strategy = await client.strategies.create(PLAN)
    ids = [INSIDE[0], INSIDE[1], OUTSIDE[0]]
    table = "Product,Gene ID\r\n" + "".join(f'"kinase, putative",{gene}\r\n' for gene in ids)
    (tmp_path / "controls.csv").write_text(table, "utf-8-sig")
    for given in ([*ids, f" {ids[0].lower()} ", ""], "; ".join(ids), table.encode("utf-16"), tmp_path / "controls.csv"):
        experiment = await client.experiments.evaluate(strategy.id, given)
        assert (experiment.positive_controls, experiment.metrics.sensitivity) == (tuple(ids), 2 / 3)


async def test_results_from_elsewhere_are_recorded_and_shown(client):
    terms = [{"termName": f"term {n}", "geneCount": 4, "pValue": 1.2e-5, "fdr": 0.003} for n in range(10)]
    experiment = await client.experiments.record(
        "Elsewhere",
        [f"P_{number}" for number in range(25)],
        ["N_1"],
        result_ids=[f"p_{number}" for number in range(25)],
        cross_validation={"k": 5, "meanF1": 0.9, "meanSensitivity": 0.8, "meanSpecificity": 0.85},
        enrichment=[{"analysisType": "word"}, {"analysisType": "go_process", "genesAnalyzed": 25, "terms": terms}],
        optimization={"bestTrial": {"score": 0.91, "parameters": {"min_tm": 0}}},
    )
    block = await client.build_mention_context([{"type": "experiment", "id": experiment.id}])
    for line in (
        "`P_19`, and 5 more",
        "- MCC: 1.0000",
        "TP=25, FP=0, FN=0, TN=1",
        "(5-fold)\n- Overfitting: moderate (score 0.150)",
        "`go_process` (25 genes analysed)",
        "- `term 7`: 4 genes, p=1.20e-05, FDR=3.00e-03\n- and 2 more terms",
        "- Best score: 0.9100\n- Best parameters: `min_tm` = `0`",
    ):
        assert line in block
    assert "`word`" not in block


async def test_a_bad_experiment_names_its_fault_and_is_not_kept(app, client, tmp_path):
    strategy = await client.strategies.create(PLAN)
    for arguments, cause in (
        ({}, "at least one"),
        ({"positive_controls": ["GENE_0001"], "negative_controls": ["gene_0001"]}, "both positive and negative"),
        ({"positive_controls": tmp_path / "absent.txt"}, "absent.txt"),
        ({"positive_controls": [["GENE_0001"]]}, "list of ids"),
        ({"positive_controls": INSIDE, "cross_validation": {"k": 1}}, r"\.k: "),
        ({"positive_controls": INSIDE, "optimization": {"bestTrial": {"score": "high"}}}, "score"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            await client.experiments.evaluate(strategy.id, **arguments)
    assert await client.experiments.list() == []
    with pytest.raises(NotFoundError):
        await app.as_user("lab", "bob").experiments.get((await client.experiments.record("Mine")).id)


async def test_an_evaluation_that_is_under_way_goes_with_its_deleted_conversation(client, monkeypatch):
    strategy = await client.strategies.create(PLAN)
    await client.strategies.build(strategy.id)  # So that the evaluation has nothing of the strategy to change.
    records = StrategyEditor.records

    async def read_then_delete(*arguments):
        found = await records(*arguments)
        await client.delete(strategy.id)
        return found

    monkeypatch.setattr(StrategyEditor, "records", read_then_delete)
    with pytest.raises(NotFoundError):
        await client.experiments.evaluate(strategy.id, INSIDE)
    assert await client.experiments.list() == []


async def test_what_was_skipped_in_saved_controls_is_logged_without_its_text(client):
    with capture_logs() as logs:
        experiment = await client.experiments.record(
            "", "BRAF\nPTEN\nCD300", "Secret kinases\nAKT1", result_ids=["CD300"]
        )
    assert (experiment.metrics.sensitivity, experiment.negative_controls) == (1 / 3, ("AKT1",))
    [warning] = [line for line in logs if line["event"] == "id_list_not_read_whole"]
    assert (warning["source"], warning["skipped_lines"]) == ("the negative controls", [1])
    assert "Secret" not in repr(warning)
