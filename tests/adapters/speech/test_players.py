import asyncio
import os

import pytest

from turnlog.adapters.speech.players import SoundDevice, WavFiles
from turnlog.adapters.speech.port import SpeechError


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\ncd '{tmp_path}'\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


async def test_files_are_numbered_after_those_already_there(tmp_path):
    await WavFiles(tmp_path / "clips").play(b"one")
    await WavFiles(tmp_path / "clips").play(b"two")
    saved = {file.name: file.read_bytes() for file in (tmp_path / "clips").iterdir()}
    assert saved == {"00001.wav": b"one", "00002.wav": b"two"}


async def test_the_first_program_that_works_plays_the_clip(tmp_path, install):
    install("paplay", "exit 1")
    install("aplay", 'cat "$2" >> heard')
    await SoundDevice().play(b"clip")
    assert (tmp_path / "heard").read_bytes() == b"clip"


async def test_with_no_device_the_error_points_to_files(install):
    with pytest.raises(SpeechError, match="--speech-dir"):
        await SoundDevice().play(b"clip")


async def test_cancelling_ends_the_program(tmp_path, install):
    install("aplay", "echo $$ > draft; mv draft pid; exec sleep 100")
    playing = asyncio.create_task(SoundDevice().play(b"clip"))
    while not (tmp_path / "pid").exists():
        await asyncio.sleep(0.01)
    playing.cancel()
    await asyncio.wait([playing])
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
