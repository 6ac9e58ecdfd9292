"""One at a time, with a rest after each. The event loop's clock is moved by hand."""

import asyncio

import pytest

from turnlog.adapters.http.lines import Lines


@pytest.fixture
async def after(monkeypatch):
    loop, now = asyncio.get_running_loop(), [0.0]

    async def after(seconds):
        for _ in range(round(seconds * 100)):
            now[0] += 0.01
            for _ in range(3):
                await asyncio.sleep(0)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "time", lambda: now[0])
        yield after


@pytest.mark.parametrize(
    ("took", "longest_rest", "next_begins"), [(0.1, 9, 0.9), (0.1, 0.3, 0.4), (0.1, 0, 0.1), (None, 2, 3), (1.5, 2, 3)]
)
async def test_the_next_begins_after_the_turn_and_its_rest(after, took, longest_rest, next_begins):
    lines = Lines(20)
    end = await lines.take_turn("a", longest_rest)
    if took:
        asyncio.get_running_loop().call_later(took, end)
    second, third = (asyncio.create_task(lines.take_turn("a", 9)) for _ in "23")
    await lines.take_turn("another line", 9)
    await after(next_begins - 0.05)
    assert not second.done()
    await after(0.2)
    assert second.done()
    end()
    await after(6)
    assert not third.done()
    third.cancel()


async def test_those_who_gave_up_hold_up_nobody(after):
    lines = Lines(0.5)
    end = await lines.take_turn("a", 0)
    late, gone = (asyncio.create_task(lines.take_turn("a", 0)) for _ in "23")
    await after(0.1)
    gone.cancel()
    await after(0.5)
    assert type(late.exception()) is TimeoutError
    end()
    last = asyncio.create_task(lines.take_turn("a", 0))
    await after(0.05)
    last.result()()
