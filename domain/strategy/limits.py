"""How large a strategy and an experiment may be."""

from pydantic import BaseModel, Field

from turnlog.domain.errors import LimitError, quoted
from turnlog.domain.strategy.experiment import Experiment
from turnlog.domain.strategy.graph import Step
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.text import scrub


class StrategyLimits(BaseModel):
    max_steps: int = Field(500, gt=0, le=800)
    max_description_chars: int = Field(20_000, gt=0)
    """Of a strategy."""
    max_step_bytes: int = Field(2 * 2**20, gt=0)
    """One step of a strategy as JSON, with its parameters."""
    max_strategy_bytes: int = Field(4 * 2**20, gt=0)
    """All of its steps."""
    max_experiment_bytes: int = Field(4 * 2**20, gt=0)


def check_edit(before: StrategyState, after: StrategyState, limits: StrategyLimits) -> None:
    """Refuse only what grows, so that a strategy which was stored past a limit can still be edited."""
    if len(after.steps) > max(limits.max_steps, len(before.steps)):
        raise LimitError(
            f"A strategy holds at most {limits.max_steps} steps (the setting max_steps). Delete some first."
        )
    length = len(after.heading.description or "")
    if length > max(limits.max_description_chars, len(before.heading.description or "")):
        raise _too_large("The description", f"{length:,} characters", limits, "max_description_chars")
    growth = 0
    for step in after.steps.values():
        if step is not (old := before.steps.get(step.id)):
            size, old_size = _size(step), _size(old) if old else 0
            if size > max(limits.max_step_bytes, old_size):
                raise _too_large(f"Step {quoted(step.id)}", f"{size:,} bytes", limits, "max_step_bytes")
            growth += size - old_size
    growth -= sum(_size(step) for step in before.steps.values() if step.id not in after.steps)
    if growth > 0 and (size := sum(map(_size, after.steps.values()))) > limits.max_strategy_bytes:
        raise _too_large("The strategy", f"{size:,} bytes", limits, "max_strategy_bytes")


def check_experiment(experiment: Experiment, limits: StrategyLimits) -> None:
    if (size := len(experiment.model_dump_json(exclude_defaults=True).encode())) > limits.max_experiment_bytes:
        raise _too_large("The experiment", f"{size:,} bytes", limits, "max_experiment_bytes")


def _size(step: Step) -> int:
    """Without its name, which has a limit of its own."""
    return len(scrub(step).model_dump_json(exclude_defaults=True, exclude={"display_name"}).encode())


def _too_large(what: str, size: str, limits: StrategyLimits, setting: str) -> LimitError:
    return LimitError(f"{what} would have {size}, and the limit is {getattr(limits, setting):,} ({setting}).")
