import pytest

from tests.support.needs import running
from tools.chaos.cluster import Cluster
from tools.chaos.run import FAULTS, run


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_clients_lose_nothing_while_every_part_fails():
    with running(Cluster()) as cluster:
        result = await run(cluster, turns=150, seed=1, users=10)
    assert result.problems == []
    assert set(result.faults) == set(FAULTS)
    assert result.count("attempt_superseded"), "no fault struck a running turn"
    assert result.count("approval_decided") and all(result.actions[name] for name in ("edits", "forks", "deletes"))
    assert result.count("child_event") and result.timeouts and any(seen.result for seen in result.journal.seen)


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_checker_fails_without_fencing():
    with running(Cluster(fencing=False)) as cluster:
        result = await run(cluster, turns=200, seed=1, users=20, faults=["suspend_a_worker"])
    assert [problem for problem in result.problems if not problem.startswith("verify")]
