"""Each limit in the manual's table is tried at its stated value, just past it and far past it, under caps."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.limits import bench, of_answers, of_requests, of_strategies
from tests.support.capped import capped
from turnlog.settings import Settings

UNITS = {"KiB": 2**10, "MiB": 2**20, "hours": 3_600}
TRIALS = [*of_requests.trials, *of_answers.trials, *of_strategies.trials]


class Limit(NamedTuple):
    row: str
    value: int
    setting: str | None


def stated_limits():
    """One for each number in the table, in its order."""
    page = (Path(__file__).parents[2] / "docs/guarantees.md").read_text()
    table = [line for line in page.partition("\n## Limits\n")[2].partition("\n## ")[0].splitlines() if line[:1] == "|"]
    for line in table[2:]:
        row, default, setting = (cell.strip() for cell in line.strip("|").split("|"))
        numbers = re.findall(r"(\d[\d,]*)(?: (\w+))?", default)
        assert numbers, f"{row} has no number."
        settings = re.findall(r"`(\w+)`", setting) or [None] * len(numbers)
        for (digits, unit), name in zip(numbers, settings, strict=True):
            yield Limit(row, int(digits.replace(",", "")) * UNITS.get(unit, 1), name)


def limit_of(trial):
    return [limit for limit in stated_limits() if limit.row == trial.row][trial.number]


def test_each_stated_limit_has_a_trial():
    assert set(stated_limits()) == set(map(limit_of, TRIALS))


def test_each_setting_that_is_a_limit_is_stated_with_its_default():
    stated = {limit.setting: limit.value for limit in stated_limits() if limit.setting in Settings.model_fields}
    assert stated == {name: Settings.model_fields[name].default for name in stated}
    # A full worker refuses nothing: turns wait for it.
    assert {name for name in Settings.model_fields if name.startswith("max_")} - set(stated) == {"max_running_turns"}


def attempts(index, dsn, sizes):
    return bench.run(TRIALS[index], dsn, sizes)


@pytest.mark.slow
@pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: trial.attempt.__name__)
def test_a_limit_holds_exactly_and_its_refusal_names_it(dsn, trial):
    limit = limit_of(trial)
    sizes = trial.sizes or (limit.value, limit.value + 1, limit.value * trial.far)
    at, *past = capped(attempts, TRIALS.index(trial), dsn, sizes, megabytes=trial.megabytes, cpu_seconds=60)
    assert at is None
    for refusal in past:
        assert refusal and len(refusal) < 500
        assert (limit.setting or str(limit.value)) in refusal.replace(",", "")
