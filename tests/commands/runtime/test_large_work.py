import asyncio
import math
import threading

import pytest

from turnlog.commands.runtime import large_work
from turnlog.commands.runtime.large_work import compute
from turnlog.domain import right_of_way
from turnlog.domain.right_of_way import LARGE

MUCH = "a" * LARGE


async def test_large_jobs_take_turns_and_small_ones_pass_them():
    began, go_on, order = threading.Event(), threading.Event(), []

    def first():
        began.set()
        go_on.wait(30)
        order.append("first")

    jobs = [asyncio.create_task(compute(work, on=MUCH)) for work in (first, lambda: order.append("second"))]
    assert await asyncio.to_thread(began.wait, 30)
    await compute(lambda: order.append("small"), on="a")
    go_on.set()
    await asyncio.gather(*jobs)
    assert order == ["small", "first", "second"]


@pytest.mark.parametrize("on", ["a", MUCH], ids=["small", "large"])
async def test_a_job_runs_off_the_loop_and_its_error_holds_up_no_other(on):
    with pytest.raises(ZeroDivisionError):
        await compute(lambda: 1 / 0, on=on)
    assert await compute(threading.current_thread, on=on) is not threading.current_thread()


@pytest.mark.parametrize("patience", [0.01, 60])
async def test_a_job_keeps_its_turn_without_its_caller_but_is_not_waited_for_without_end(patience, monkeypatch):
    monkeypatch.setattr(large_work, "_LONGEST_WAIT_SECONDS", patience)
    began, go_on = threading.Event(), threading.Event()
    first = asyncio.create_task(compute(lambda: (began.set(), go_on.wait(30)), on=MUCH))
    assert await asyncio.to_thread(began.wait, 30)
    first.cancel()
    second = asyncio.create_task(compute(go_on.is_set, on=MUCH))
    await asyncio.wait([second], timeout=20 if patience < 1 else 0.1)
    go_on.set()
    assert await second is (patience > 1)


@pytest.mark.parametrize("beside_small_requests", [False, True])
async def test_the_loop_is_yielded_only_where_small_requests_come(beside_small_requests, monkeypatch):
    monkeypatch.setattr(right_of_way, "_latest", -math.inf)
    if beside_small_requests:
        with right_of_way.right_of_way():
            pass
    others_ran = []
    asyncio.get_running_loop().call_soon(others_ran.append, True)
    await large_work.yield_the_loop()
    assert bool(others_ran) is beside_small_requests
