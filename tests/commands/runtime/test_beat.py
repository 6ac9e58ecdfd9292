"""On a clock that jumps to each timer, so no test waits or depends on the machine's speed."""

import asyncio
import itertools
import selectors

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fake_store import FakeStore, opened
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.events.turn import ThinkingDeltaEvent
from turnlog.domain.turn.aggregate import Turn

WINDOW = Config().commit_window_ms / 1000


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Nothing is left that could wake the loop."
        self.now += timeout
        return super().select(0)


def on_a_jumping_clock(scene, window=WINDOW, turns=1):
    """Gives each commit's time and events."""
    selector, commits = JumpingSelector(), []
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now

    async def play():
        store = FakeStore()
        writer = GroupWriter(store, window, [lambda events, _: commits.append((loop.time(), list(events)))])
        buffers = []
        for number in range(turns):
            store.put(*opened(f"op{number}"))
            buffers.append(TurnBuffer(Turn.fold(opened(f"op{number}")), Repository(store, writer)))
        await asyncio.gather(*map(scene, buffers, itertools.count()))
        await asyncio.sleep(2 * window + 1)
        before_closing = list(commits)
        await writer.aclose()
        return before_closing

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(play())


async def paced_reader(buffer, number):
    await asyncio.sleep(number * 0.003)
    while asyncio.get_running_loop().time() < 2:
        buffer.text("word ")
        await buffer.beat.wait()


def test_by_default_text_flows_at_twelve_frames_a_second_and_all_turns_share_each_commit():
    steady = [events for at, events in on_a_jumping_clock(paced_reader, turns=20) if 0.5 <= at < 1.5]
    assert 12 <= len(steady) <= 15
    assert {len(events) for events in steady} == {20}


def test_what_is_read_at_a_beat_is_committed_at_once():
    read_at = []

    async def reader(buffer, _):
        buffer.text("first")
        for _ in range(3):
            await buffer.beat.wait()
            read_at.append(asyncio.get_running_loop().time())
            buffer.text("next")

    assert [at for at, _ in on_a_jumping_clock(reader)] == [0, *read_at]


def test_what_must_go_at_once_shares_the_commit_of_its_beat():
    async def reader(buffer, number):
        buffer.text("first")
        await buffer.beat.wait()
        buffer.add(ThinkingDeltaEvent(text="Hm") if number else "next")

    assert [len(events) for _, events in on_a_jumping_clock(reader, turns=2)] == [2, 2]


@pytest.mark.parametrize("window", [0.001, WINDOW, 0.25, 60])
@given(gaps=st.lists(st.floats(0, 2), min_size=1, max_size=12), beside_a_reader=st.booleans())
def test_no_delta_waits_longer_than_the_window(window, gaps, beside_a_reader):
    given_at = []

    async def scene(buffer, number):
        if number:
            for _ in range(20):
                await buffer.beat.wait()
            return
        for gap in gaps:
            await asyncio.sleep(gap * window)
            given_at.append(asyncio.get_running_loop().time())
            buffer.text("x")

    commits = on_a_jumping_clock(scene, window, turns=1 + beside_a_reader)
    stored_at = [at for at, events in commits for item in events for _ in item.event.text]
    assert all(stored - given <= window + 1e-6 for given, stored in zip(given_at, stored_at, strict=True))


def test_a_long_window_still_merges_and_leaves_no_reply_unread_for_long():
    async def reader(buffer, _):
        loop = asyncio.get_running_loop()
        while (began := loop.time()) < 2.5:
            buffer.text("word ")
            await buffer.beat.wait()
            assert loop.time() - began <= 0.1 + 1e-6

    assert len(on_a_jumping_clock(reader, window=1)) == 1 + 3


def test_notes_are_stored_at_a_beat_and_bring_none_forward():
    async def scene(buffer, number):
        if number == 0:
            return await paced_reader(buffer, 0)
        for count in range(300):
            await asyncio.sleep(0.01)
            buffer.note(lambda turn, count=count: turn.notify("note", str(count)))
        return None

    commits = on_a_jumping_clock(scene, turns=2)
    assert len([at for at, _ in commits if 0.5 <= at < 2]) == 20
    assert sum(item.event.type == "notice" for _, events in commits for item in events) == 300


def test_a_reader_that_is_cancelled_takes_no_other_with_it():
    async def reader(buffer, number):
        waiting = asyncio.create_task(buffer.beat.wait())
        await asyncio.sleep(0)
        if number == 0:
            waiting.cancel()
        else:
            await waiting
            buffer.text("woken")

    assert [item.event.text for _, events in on_a_jumping_clock(reader, turns=2) for item in events] == ["woken"]
