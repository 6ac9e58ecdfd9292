"""An experiment: how well a result separates known positives from known negatives."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from turnlog.domain.content import Value
from turnlog.domain.errors import InvalidInputError, quoted

Count = Annotated[int, Field(ge=0, lt=2**53)]
Share = Annotated[float, Field(ge=0, le=1)]

_MODERATE_OVERFITTING = 0.1
_HIGH_OVERFITTING = 0.25


class _Part(Value):
    """Stored in snake_case. Callers may write camelCase, as HTTP does."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, allow_inf_nan=False)


class ConfusionMatrix(_Part):
    """It counts control ids only."""

    true_positives: Count
    false_positives: Count
    false_negatives: Count
    true_negatives: Count

    def scores(self) -> dict[str, float]:
        tp, fp, fn, tn = self.true_positives, self.false_positives, self.false_negatives, self.true_negatives
        sensitivity, specificity = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
        return {
            "sensitivity": sensitivity,
            "specificity": specificity,
            "precision": _ratio(tp, tp + fp),
            "f1": _ratio(2 * tp, 2 * tp + fp + fn),
            "mcc": _ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
            "balanced_accuracy": (sensitivity + specificity) / 2,
        }


class Metrics(_Part):
    """Scores that are not given follow from the matrix."""

    confusion_matrix: ConfusionMatrix
    sensitivity: Share
    specificity: Share
    precision: Share
    f1: Share = Field(validation_alias=AliasChoices("f1", "f1Score", "f1_score"))
    mcc: float
    balanced_accuracy: Share
    total_results: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _derive_scores(cls, given: Any) -> Any:
        if isinstance(given, dict) and (matrix := given.get("confusion_matrix") or given.get("confusionMatrix")):
            scores = ConfusionMatrix.model_validate(matrix).scores()
            if "f1Score" in given or "f1_score" in given:
                del scores["f1"]
            return {**scores, **given}
        return given


class CrossValidation(_Part):
    k: int = Field(ge=2, lt=2**31)
    mean_f1: Share | None = None
    mean_sensitivity: Share | None = None
    mean_specificity: Share | None = None
    overfitting_score: Share | None = None
    overfitting_level: Literal["low", "moderate", "high"] | None = None

    def against(self, metrics: Metrics | None) -> Self:
        """With the overfitting filled in: the mean gap between the full set's scores and the held-out ones."""
        score = self.overfitting_score
        if score is None and metrics:
            held_out = (self.mean_f1, self.mean_sensitivity, self.mean_specificity)
            full = (metrics.f1, metrics.sensitivity, metrics.specificity)
            gaps = [abs(whole - mean) for whole, mean in zip(full, held_out, strict=True) if mean is not None]
            score = round(sum(gaps) / len(gaps), 12) if gaps else None
        if score is None:
            return self
        level = "low" if score < _MODERATE_OVERFITTING else "moderate" if score < _HIGH_OVERFITTING else "high"
        return self.model_copy(
            update={"overfitting_score": score, "overfitting_level": self.overfitting_level or level}
        )


class EnrichedTerm(_Part):
    name: str = Field(validation_alias=AliasChoices("name", "termName", "term_name"))
    term_id: str | None = None
    gene_count: Count
    p_value: Share
    fdr: Share | None = None


class Enrichment(_Part):
    analysis_type: str
    """Such as go_function, go_component, go_process, pathway or word."""
    genes_analyzed: Count | None = Field(
        None, validation_alias=AliasChoices("genes_analyzed", "genesAnalyzed", "totalGenesAnalyzed")
    )
    terms: tuple[EnrichedTerm, ...] = Field((), fail_fast=True)


class Trial(_Part):
    score: float
    parameters: dict[str, Any] = Field(default_factory=dict)


class Optimization(_Part):
    best_trial: Trial
    total_trials: Count | None = None


class Experiment(_Part):
    id: str
    name: str = Field("", max_length=255)
    status: Literal["pending", "running", "completed", "error", "cancelled"] = "completed"
    strategy_id: str | None = None
    step_id: str | None = None
    site_id: str | None = None
    search_name: str | None = None
    record_type: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    positive_controls: tuple[str, ...] = ()
    negative_controls: tuple[str, ...] = ()
    metrics: Metrics | None = None
    missed_positives: tuple[str, ...] = ()
    returned_negatives: tuple[str, ...] = ()
    cross_validation: CrossValidation | None = None
    enrichment: tuple[Enrichment, ...] = Field((), fail_fast=True)
    optimization: Optimization | None = None
    notes: tuple[str, ...] = ()
    """What was skipped or doubted in its saved lists and catalog files, and what the build had to tell."""

    def check_controls(self) -> None:
        negatives = {control.casefold() for control in self.negative_controls}
        if both := [control for control in self.positive_controls if control.casefold() in negatives]:
            some = ", ".join(map(quoted, both[:5]))
            raise InvalidInputError(f"A control can't be both positive and negative, as {len(both)} are: {some}.")

    def scored(self, result: Iterable[str]) -> Self:
        """With the metrics of these ids. Letter case does not count."""
        returned = {record_id.casefold() for record_id in result}
        missed = tuple(control for control in self.positive_controls if control.casefold() not in returned)
        wrong = tuple(control for control in self.negative_controls if control.casefold() in returned)
        matrix = ConfusionMatrix(
            true_positives=len(self.positive_controls) - len(missed),
            false_negatives=len(missed),
            false_positives=len(wrong),
            true_negatives=len(self.negative_controls) - len(wrong),
        )
        metrics = Metrics.model_validate({"confusion_matrix": matrix, "total_results": len(returned)})
        return self.model_copy(update={"metrics": metrics, "missed_positives": missed, "returned_negatives": wrong})


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
