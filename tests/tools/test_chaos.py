import copy
from collections import Counter

import pytest

from tests.support.needs import running
from tools.chaos import application
from tools.chaos.checker import check, read_turns
from tools.chaos.clients import Seen
from tools.chaos.cluster import FAULTS, Cluster
from tools.chaos.run import run
from turnlog.testing import ScriptedModel


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_clients_lose_nothing_while_every_part_fails():
    with running(Cluster()) as cluster:
        result = await run(cluster, turns=150, seed=1, users=20)
    assert result.problems == []
    assert set(result.faults) == set(FAULTS)
    assert result.count("attempt_superseded"), "no fault struck a running turn"


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_checker_fails_without_fencing():
    with running(Cluster(fencing=False)) as cluster:
        result = await run(cluster, turns=200, seed=1, users=20, faults=["suspend_a_worker"])
    assert [problem for problem in result.problems if not problem.startswith("verify")]


async def test_the_checker_notices_each_kind_of_harm(open_app, tmp_path, monkeypatch):
    monkeypatch.setenv("CHAOS_CHARGES", str(tmp_path / "charges"))
    tools = [application.charge, application.look_up]
    app = await open_app(":memory:", model=ScriptedModel(application.script), tools=tools)
    client = app.as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("hello")
    items = [(item.version, item.to_dict()) async for item in client.subscribe(operation_id)]
    frames = [(version, body["event_type"], body["data"]) for version, body in items]
    turns = await read_turns(app)

    def problems(frames=frames, turns=turns, runs=1):
        return check(turns, [Seen("t", "hello", operation_id, frames)], Counter({operation_id: runs}))

    assert problems() == []
    for index in range(len(frames)):
        assert problems(frames[:index] + frames[index + 1 :]), "lost"
        assert problems(frames[: index + 1] + frames[index:]), "doubled"
    assert problems([*frames[:3], frames[4], frames[3], *frames[5:]])
    assert problems(runs=2) and problems(runs=0)
    assert problems(turns={operation_id: [*turns[operation_id], turns[operation_id][-1]]})
    assert problems(turns={**turns, "op_again": copy.copy(turns[operation_id])})
