"""The tests of limits prove nothing unless the caps hold."""

import pytest

from tests.support.capped import capped


async def allocate(megabytes):
    return len(bytearray(megabytes * 2**20)) // 2**20


def spin():
    while True:
        pass


def test_a_scenario_within_the_caps_gives_its_result():
    assert capped(allocate, 20, megabytes=50) == 20


def test_a_scenario_past_the_memory_cap_fails():
    with pytest.raises(AssertionError, match="MemoryError"):
        capped(allocate, 80, megabytes=50)


def test_a_scenario_past_the_time_cap_fails():
    with pytest.raises(AssertionError, match="s of CPU time"):
        capped(spin, cpu_seconds=0.1)
