"""Piper voices, which run on this machine."""

import asyncio
import importlib.util
import io
import os
import re
import threading
import wave
from contextlib import suppress
from typing import TYPE_CHECKING

from turnlog.adapters.speech.port import SpeechError
from turnlog.commands.runtime.concurrency import call_off_loop
from turnlog.domain.errors import MissingExtraError

if TYPE_CHECKING:
    from piper import PiperVoice

DEFAULT_VOICE = "en_US-ljspeech-medium"
_REPOSITORY = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<speaker>\w+)-(?P<quality>\w+)")


class Piper:
    """A voice is a name in `rhasspy/piper-voices`, fetched once, or the path of an `.onnx` file."""

    def __init__(self) -> None:
        if not all(map(importlib.util.find_spec, ("piper", "huggingface_hub"))):
            raise MissingExtraError("A Piper voice", "piper-tts", "huggingface-hub")
        self._paths: dict[str, str] = {}
        self._loaded: tuple[str, PiperVoice] | None = None
        # A cancelled clip's thread runs on, and the phonemiser is not safe to share.
        self._engine = threading.Lock()

    async def warm_up(self, voice: str | None) -> None:
        await self.synthesize("Ready.", voice, 1.0)

    async def synthesize(self, text: str, voice: str | None, speed: float) -> bytes:
        name = voice or DEFAULT_VOICE
        if name not in self._paths:
            self._paths[name] = await call_off_loop(lambda: _find(name))
        return await asyncio.to_thread(self._render, self._paths[name], text, speed)

    def _render(self, path: str, text: str, speed: float) -> bytes:
        from piper import PiperVoice, SynthesisConfig

        with self._engine:
            if self._loaded is None or self._loaded[0] != path:
                self._loaded = path, PiperVoice.load(path)
            voice = self._loaded[1]
            chunks = list(voice.synthesize(text, SynthesisConfig(length_scale=voice.config.length_scale / speed)))
        clip = io.BytesIO()
        with wave.open(clip, "wb") as wav:
            wav.setparams((1, 2, voice.config.sample_rate, 0, "NONE", ""))
            wav.writeframes(b"".join(chunk.audio_int16_bytes for chunk in chunks))
        return clip.getvalue()


def _find(voice: str) -> str:
    if voice.endswith(".onnx"):
        path = os.path.expanduser(voice)
        if not (os.path.isfile(path) and os.path.isfile(f"{path}.json")):
            raise SpeechError(f"the Piper voice needs both {voice} and {voice}.json.")
        return path
    name = _VOICE_NAME.fullmatch(voice)
    if not name:
        raise SpeechError(f"{voice!r} is no Piper voice. Give a name such as {DEFAULT_VOICE}, or an .onnx file.")
    file = "/".join([name["language"], name["locale"], name["speaker"], name["quality"], f"{voice}.onnx"])
    with suppress(OSError):
        return _fetch(file, cached=True)
    try:
        return _fetch(file, cached=False)
    except Exception as error:
        reason = type(error).__name__
        raise SpeechError(f"the voice {voice} could not be fetched from {_REPOSITORY} ({reason}).") from error


def _fetch(file: str, *, cached: bool) -> str:
    from huggingface_hub import hf_hub_download

    hf_hub_download(_REPOSITORY, f"{file}.json", local_files_only=cached)
    return hf_hub_download(_REPOSITORY, file, local_files_only=cached)
