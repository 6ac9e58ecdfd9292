import asyncio
import threading

import pytest

from turnlog.commands.runtime.large_work import compute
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
