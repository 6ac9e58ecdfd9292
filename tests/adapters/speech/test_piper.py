import io
import wave

import pytest

from turnlog.adapters.speech.piper import Piper
from turnlog.adapters.speech.port import SpeechError


def seconds(clip):
    with wave.open(io.BytesIO(clip)) as wav:
        return wav.getnframes() / wav.getframerate()


@pytest.mark.slow
async def test_a_clip_at_twice_the_speed_is_clearly_shorter():
    piper, text = Piper(), "The log keeps every word that a user saw, and any turn can be replayed."
    usual, fast = [seconds(await piper.synthesize(text, "en_US-ljspeech-medium", speed)) for speed in (1.0, 2.0)]
    assert 1 < fast < 0.8 * usual


@pytest.mark.parametrize(("voice", "message"), [("M1", "is no Piper voice"), ("absent.onnx", "needs both")])
async def test_a_wrong_voice_is_named(voice, message):
    with pytest.raises(SpeechError, match=message):
        await Piper().synthesize("Hi", voice, 1.0)
