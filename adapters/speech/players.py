"""Where clips go: to the sound device, or to files."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from turnlog.adapters.speech.port import SpeechError
from turnlog.domain.errors import ConfigurationError

_PROGRAMS = (
    ("afplay",),
    ("paplay",),
    ("pw-play",),
    ("aplay", "-q"),
    ("ffplay", "-nodisp", "-autoexit", "-loglevel", "error"),
    ("play", "-q"),
)


class SoundDevice:
    """Plays through the first of the usual audio programs that is installed and works."""

    def __init__(self) -> None:
        self._programs = [program for program in _PROGRAMS if shutil.which(program[0])]

    async def play(self, wav: bytes) -> None:
        with tempfile.TemporaryDirectory(prefix="turnlog-") as folder:
            clip = Path(folder, "clip.wav")
            await asyncio.to_thread(clip.write_bytes, wav)
            for program in self._programs:
                if await _succeeds(*program, str(clip)):
                    self._programs = [program]
                    return
        tried = ", ".join(program[0] for program in self._programs or _PROGRAMS)
        raise SpeechError(f"no sound device could be reached with {tried}. --speech-dir saves clips as files.")


async def _succeeds(*command: str) -> bool:
    nowhere = asyncio.subprocess.DEVNULL
    # In a session of its own, or Ctrl-C would end it and look like a broken device.
    process = await asyncio.create_subprocess_exec(
        *command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
    )
    try:
        return await process.wait() == 0
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        raise


class WavFiles:
    """Saves clips as 00001.wav, 00002.wav and so on, after those that the folder already has."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(f"Clips can't be saved in {folder}: {error.strerror}.") from error
        self._folder = folder
        self._count = max((int(file.stem) for file in folder.glob("*.wav") if file.stem.isdecimal()), default=0)

    async def play(self, wav: bytes) -> None:
        try:
            await asyncio.to_thread(self._save, wav)
        except OSError as error:
            raise SpeechError(f"a clip can't be saved in {self._folder}: {error.strerror}.") from error

    def _save(self, wav: bytes) -> None:
        # Write and then rename, so that a program watching the folder never sees half a clip.
        draft = self._folder / f".{os.getpid()}.part"
        draft.write_bytes(wav)
        self._count += 1
        while (clip := self._folder / f"{self._count:05}.wav").exists():
            self._count += 1
        draft.replace(clip)
