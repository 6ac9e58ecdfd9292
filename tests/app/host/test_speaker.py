import asyncio

import pytest

from turnlog.adapters.speech.port import SpeechError, SpeechTimeoutError
from turnlog.domain.errors import InvalidInputError
from turnlog.host.speaker import Speaker


class Studio:
    """A synthesiser and a player. Clips play until `finish` is set."""

    def __init__(self):
        self.made, self.started, self.ended, self.reports = [], [], [], []
        self.failures = {}
        self.finish = asyncio.Event()
        self.speaker = Speaker(self, self, self.reports.append)

    async def synthesize(self, text, voice, speed):
        await asyncio.sleep(0)
        if text in self.failures:
            raise self.failures[text]
        self.made.append(text)
        return text.encode()

    async def play(self, wav):
        self.started.append(wav.decode())
        await self.finish.wait()
        self.ended.append(wav.decode())

    def speak(self, *texts):
        return [over for text in texts for over in self.speaker.speak(text, None, 1.0)]


async def steps(count=30):
    for _ in range(count):
        await asyncio.sleep(0)


async def test_clips_play_in_order_and_only_the_next_is_made_ahead():
    studio = Studio()
    studio.speak("one", "two", "three")
    await steps()
    assert (studio.started, studio.made) == (["one"], ["one", "two"])
    studio.finish.set()
    await studio.speaker.drain()
    assert studio.ended == ["one", "two", "three"]


async def test_cancelling_releases_waiters_and_lets_the_current_clip_finish():
    studio = Studio()
    overs = studio.speak("one", "two", "three")
    await steps()
    studio.speaker.cancel_queued()
    assert [over.is_set() for over in overs] == [False, True, True]
    studio.speak("four")
    await steps()
    assert studio.started == ["one"]
    studio.finish.set()
    await studio.speaker.drain()
    assert studio.ended == ["one", "four"]


@pytest.mark.parametrize("moment", range(16))
async def test_no_clip_starts_after_a_cancel_at_any_moment(moment):
    studio = Studio()
    studio.finish.set()
    overs = studio.speak("one", "two", "three", "four")
    await steps(moment)
    studio.speaker.cancel_queued()
    before = list(studio.started)
    studio.speak("next")
    await studio.speaker.drain()
    assert studio.started == [*before, "next"]
    assert all(over.is_set() for over in overs)


async def test_silence_stops_the_current_clip_too():
    studio = Studio()
    overs = studio.speak("one", "two")
    await steps()
    studio.speaker.silence()
    await studio.speaker.drain()
    assert (studio.started, studio.ended, [over.is_set() for over in overs]) == (["one"], [], [True, True])


async def test_a_failure_is_reported_once_and_later_clips_still_play():
    studio = Studio()
    studio.finish.set()
    studio.failures = {"one": SpeechError("down 1", kind="server"), "three": SpeechError("down 2", kind="server")}
    studio.speak("one", "two", "three", "four")
    await studio.speaker.drain()
    assert (studio.ended, studio.reports) == (["two", "four"], ["Speech failed: down 1"])


async def test_a_stuck_engine_is_not_waited_for_once_for_each_clip():
    studio = Studio()
    studio.failures = {"one": SpeechTimeoutError("stuck")}
    overs = studio.speak("one", "two")
    await studio.speaker.drain()
    assert (studio.made, [over.is_set() for over in overs]) == ([], [True, True])


async def test_a_long_text_becomes_several_clips():
    assert len(Studio().speak("This sentence is long enough to be a clip. " * 10)) == 10


@pytest.mark.parametrize("speed", [0.69, 2.01, float("nan"), "1"])
async def test_a_speed_out_of_range_is_refused(speed):
    with pytest.raises(InvalidInputError, match=r"0\.7 to 2\.0"):
        Studio().speaker.speak("one", None, speed)
