import re
import time

import pytest

from turnlog.cli import progress
from turnlog.cli.progress import Estimate


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def lines(reports, steps=()):
    """What is said after each report of (seconds, done, total)."""
    clock, said = Clock(), []
    estimate = Estimate(steps, clock)
    for clock.now, done, total in reports:
        estimate.report(done, total)
        said.append(str(estimate))
    return said


def test_the_time_left_follows_from_the_pace():
    assert lines([(1, 0, 100), (10, 10, 100), (20, 99, 100), (21, 100, 100)]) == [
        "0%, time left unknown",
        "10%, about 1 min 30 s left",
        "99%, about 1 s left",
        "100%, finishing",
    ]
    assert lines([(10, 1, 1000)]) == ["0%, about 2 h 46 min left"]
    assert lines([(1, 0, 0)]) == ["100%, finishing"]


def test_one_steps_pace_says_nothing_of_the_next():
    assert lines([(1, 50, 200), (2, 100, 200), (12, 110, 200)], ("the log", "the read models")) == [
        "25%, about 1 s left for the log, then the read models",
        "50%, time left unknown",
        "55%, about 1 min 30 s left",
    ]


def test_an_old_pace_and_a_restart_are_forgotten():
    slowed = [(1, 500, 1000), *((second, 499 + second, 1000) for second in range(2, 102))]
    assert lines(slowed)[-1] == "60%, about 6 min 40 s left"
    assert lines([(10, 90, 100), (11, 0, 100), (21, 50, 100)])[-1] == "50%, about 10 s left"


def test_a_stall_still_gets_lines_and_a_longer_estimate(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.05)
    with progress.shown("Working") as report:
        report(1, 101)
        time.sleep(0.5)
    left = [int(seconds) for seconds in re.findall(r"Working: 0%, about (\d+) s left\n", capsys.readouterr().err)]
    assert left[0] < left[-1]


@pytest.mark.parametrize("command", ["rebuild", "verify"])
async def test_only_a_long_run_gets_lines_and_only_on_stderr(cli, author, monkeypatch, command):
    author.turn(author.open(), "Hi")
    monkeypatch.setattr(progress, "LINE_SECONDS", 600)
    assert (await cli(command)).ok().err == ""
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.001)
    long = await cli(command, "--json")
    assert long.json() and re.fullmatch(r"((Rebuilding|Verifying): \d+%, [\w ,']+\n)+", long.err)
