from contextlib import AsyncExitStack

import pytest

from tests.support.inside import owner_of
from turnlog.host.driver import Driver
from turnlog.host.policy import Policy
from turnlog.host.speaker import Speaker


class Screen:
    def __init__(self):
        self.lines, self.events, self.approves = [], [], True

    def say(self, text):
        self.lines.append(text)

    def show(self, event):
        self.events.append(event)

    async def approve(self, request):
        return self.approves


class Sound:
    """An engine and a player in one. While `gate` is an unset event, the clip that has started does not end."""

    def __init__(self):
        self.started, self.gate = [], None

    async def synthesize(self, text, voice, speed):
        return text, voice, speed

    async def play(self, clip):
        self.started.append(clip)
        if self.gate:
            await self.gate.wait()


class Rig:
    """A host on an open application, with what a test needs to watch it."""

    def __init__(self, app, models, prompt):
        self.app, self.client = app, app.as_user("t1", "u1")
        self.screen, self.sound = Screen(), Sound()
        self.speaker = Speaker(self.sound, self.sound, self.screen.say)
        self.host = Driver(
            self.client._inside.parts,
            owner_of(self.client),
            "s",
            self.screen,
            models=models,
            prompt=prompt,
            speaker=self.speaker,
        )
        self._policy = Policy()

    async def type(self, *lines):
        for line in lines:
            await self.host.refresh()
            try:
                await self._policy.handle(self.host, line)
            finally:
                await self.host.saved()

    async def history(self):
        """As the log has it."""
        await self.host.saved()
        await self.host.refresh()
        return [(message["role"], message["content"]) for message in self.host.context()]

    async def heard(self):
        await self.speaker.drain()
        return [text.strip() for text, _, _ in self.sound.started]


@pytest.fixture
async def make_rig(make_app):
    """A second rig stands for a restart, or for another terminal."""
    async with AsyncExitStack() as stack:

        async def make(fast=None, deep=None, prompt=None, **arguments):
            rig = Rig(await make_app(**arguments), {"fast": fast, "deep": deep}, prompt)
            stack.push_async_callback(rig.speaker.aclose)
            await rig.host.refresh()
            return rig

        yield make
