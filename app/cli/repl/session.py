"""The repl's loop: read a line, pass it to the policy, and keep running if the policy fails."""

import asyncio
import contextlib
import shlex
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from turnlog.adapters.environment import variable
from turnlog.adapters.speech.piper import Piper
from turnlog.adapters.speech.players import SoundDevice, WavFiles
from turnlog.adapters.speech.port import Player, Synthesizer
from turnlog.adapters.speech.server import SpeechServer
from turnlog.application import Turnlog, derive
from turnlog.cli.chat_output import TurnPrinter, approval_question, is_yes, result_question
from turnlog.cli.common import inside, started
from turnlog.cli.repl.keyboard import Keyboard
from turnlog.cli.terminal import note, say
from turnlog.commands.ports.model import Model
from turnlog.domain.errors import ConfigurationError, InvalidInputError, TurnlogError
from turnlog.domain.events.turn import ApprovalRequestedEvent, CallPendingEvent
from turnlog.domain.owner import Owner
from turnlog.host.driver import Driver
from turnlog.host.following import TERMINAL_APP
from turnlog.host.policy import Policy
from turnlog.host.prompt_file import PromptFile
from turnlog.host.protocol import Failure, Tier
from turnlog.host.speaker import Speaker, check_speed


@dataclass(frozen=True)
class Speech:
    engine: str
    folder: Path | None
    model: str | None
    lang: str | None
    voice: str | None
    speed: float | None

    def synthesizer(self) -> Synthesizer:
        if self.speed is not None:
            check_speed(self.speed)
        if self.engine != "piper":
            key = variable("TURNLOG_SPEECH_API_KEY")
            return SpeechServer(self.engine, model=self.model, lang=self.lang, key=key)
        if self.model or self.lang:
            raise InvalidInputError("With Piper, --voice chooses both the model and the language.")
        return Piper()

    def player(self) -> Player:
        return WavFiles(self.folder.expanduser()) if self.folder else SoundDevice()


class TerminalScreen(TurnPrinter):
    def __init__(self, keyboard: Keyboard) -> None:
        super().__init__()
        self._keyboard = keyboard
        self.failed = False

    def say(self, text: str) -> None:
        if isinstance(text, Failure):
            self.failed = True
            self.warn(text)
        else:
            self.end_line()
            say(text)

    def warn(self, line: str) -> None:
        self.end_line()
        note(line)

    async def approve(self, request: ApprovalRequestedEvent) -> bool:
        if not self._keyboard.interactive:
            self.warn(f"Denied {request.tool_name}: it needs an approval, and there is no terminal to ask on.")
            return False
        return is_yes(await self._keyboard.read_line(approval_question(request)))

    async def answer(self, call: CallPendingEvent) -> str | None:
        if not self._keyboard.interactive:
            self.warn(f"No result for {call.tool_name}: it runs on the client, and there is no terminal to ask on.")
            return None
        return await self._keyboard.read_line(result_question(call))


class Session:
    def __init__(
        self,
        keyboard: Keyboard,
        policy: Policy,
        app: Turnlog | None,
        *,
        dsn: str | None,
        models: Mapping[Tier, str | Model | None],
        prompt: Path | None,
        encoding: str | None,
        speech: Speech | None,
    ) -> None:
        self._keyboard = keyboard
        self._policy = policy
        self._models = models
        self._speech = speech
        self._screen = screen = TerminalScreen(keyboard)
        self._app = _application(app or Turnlog(), dsn, models)
        self._prompt = PromptFile(prompt, screen.warn, encoding) if prompt else None
        self._speaker = Speaker(speech.synthesizer(), speech.player(), screen.warn) if speech else None
        self._handling: asyncio.Task[None] | None = None
        self._stopping: object = None

    @property
    def failed(self) -> bool:
        """Whether any line has failed."""
        return self._screen.failed

    async def run(self, tenant_id: str, user_id: str, stream_id: str | None) -> None:
        client = self._app.as_user(tenant_id, user_id)
        stream_id = str(uuid.uuid4()) if stream_id is None else stream_id
        async with contextlib.AsyncExitStack() as stack:
            for model in self._models.values():
                if model and not isinstance(model, str):
                    stack.push_async_callback(model.aclose)
            await stack.enter_async_context(self._app)
            self._check_models()
            driver = Driver(
                inside(self._app).parts,
                Owner(client.tenant_id, client.user_id),
                stream_id,
                self._screen,
                models=self._models,
                prompt=self._prompt,
                speaker=self._speaker,
            )
            if self._speaker and self._speech:
                driver.state.update(voice=self._speech.voice, speed=self._speech.speed or 1.0)
                stack.push_async_callback(self._speaker.aclose)
                self._speaker.warm_up(self._speech.voice)
            await driver.refresh()
            self._keyboard.recall(driver.earlier_input())
            self._keyboard.on_interrupt(lambda: self._interrupt(driver))
            note(
                f"Type /help for the commands. To come back to this conversation: --stream-id {shlex.quote(stream_id)}"
            )
            started()
            await self._converse(driver)
            # An interactive /quit stops the speech at once. With piped input or a folder of clips, finish every clip.
            if self._speaker and self._speech and (self._speech.folder or not self._keyboard.interactive):
                await self._speaker.drain()

    async def _converse(self, driver: Driver) -> None:
        while (line := await self._keyboard.read_line()) is not None and line.strip() != "/quit":
            if line.strip() == "/reload":
                self._reload()
            elif line.strip():
                self._handling = asyncio.create_task(self._handle(driver, line))
                try:
                    await self._handling
                except asyncio.CancelledError:
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise
                    self._fail("Cancelled.")
                finally:
                    self._handling = None
                    await self._save(driver)

    async def _handle(self, driver: Driver, line: str) -> None:
        try:
            await driver.refresh()
            await self._policy.handle(driver, line)
        except BrokenPipeError:
            raise
        except TurnlogError as error:
            self._fail(str(error))
        except (Exception, SystemExit) as error:
            self._fail(f"The policy failed at {self._policy.describe(error)}")

    async def _save(self, driver: Driver) -> None:
        try:
            await driver.saved()
        except TurnlogError as error:
            self._fail(f"The last change to the history was not saved. {error}")

    def _reload(self) -> None:
        try:
            self._policy.reload()
        except ConfigurationError as error:
            self._fail(f"Reload failed, so the old policy stays. {error}")
        else:
            self._screen.say(f"Reloaded {self._policy.path.name}.")

    def _fail(self, cause: str) -> None:
        self._screen.say(Failure(cause))

    def _interrupt(self, driver: Driver) -> None:
        """Ctrl-C cancels a running send, which raises in the policy. If there is none, it cancels the policy itself."""
        if self._speaker:
            self._speaker.silence()
        self._stopping = driver.stop_sends()
        if self._handling and not self._stopping:
            self._handling.cancel()

    def _check_models(self) -> None:
        """Refuse a wrong model name or a missing key at startup, and not at the first /deep."""
        parts = inside(self._app).parts
        default = parts.setup.model
        for model in self._models.values():
            if isinstance(model, str) and isinstance(default, str | Model):
                parts.models.resolve(model, default)


def _application(app: Turnlog, dsn: str | None, models: Mapping[Tier, str | Model | None]) -> Turnlog:
    if inside(app).setup.create_agent and None in models.values():
        raise ConfigurationError("The repl sends to models, and can't use this application's own agent. Add --model.")
    changes = {} if dsn is None else {"dsn": dsn}
    if isinstance(inside(app).setup.model, str) and None not in models.values():
        changes["model"] = "mock"  # No tier uses the application's model, so it needs no key.
    return derive(app, own_turns_only=True, worker=True, name=TERMINAL_APP, **changes)
