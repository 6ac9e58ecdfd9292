"""Implements `Host` on the log. It holds the history and the speech queue, so they survive reloading the policy."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.callbacks import call
from turnlog.domain.errors import InvalidInputError, TurnlogError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ApprovalRequestedEvent, AttemptSupersededEvent, CallPendingEvent
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.window import is_finished
from turnlog.host.following import FollowedTurn
from turnlog.host.history import HostHistory, Role
from turnlog.host.prompt_file import PromptFile
from turnlog.host.protocol import Failure, Message, SendCancelledError, SendError, Tier
from turnlog.host.sending import Listener, detached
from turnlog.host.speaker import Speaker, check_speed
from turnlog.wiring import Components


class Screen(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, event: Event) -> None: ...

    async def approve(self, request: ApprovalRequestedEvent) -> bool: ...

    async def answer(self, call: CallPendingEvent) -> str | None: ...


class Driver:
    def __init__(
        self,
        parts: Components,
        owner: Owner,
        stream_id: str,
        screen: Screen,
        *,
        models: Mapping[Tier, str | Model | None],
        prompt: PromptFile | None = None,
        speaker: Speaker | None = None,
    ) -> None:
        self.state: dict[str, Any] = {"voice": None, "speed": 1.0}
        self.can_speak = speaker is not None
        self._parts, self._owner = parts, owner
        self._stream_id = check_name("stream_id", stream_id)
        self._screen = screen
        self._models = models
        self._prompt = prompt
        self._app_prompt = ""
        self._unfinished = ""
        """The newest answer, if the model was cut off in it or declined."""
        self._speaker = speaker
        self._sends: dict[FollowedTurn, Listener] = {}
        guard = partial(
            parts.setup.guards.said, TurnContext(**owner._asdict(), stream_id=stream_id, domain=parts.setup.domain)
        )
        self._history = HostHistory(
            parts.conversations, parts.history, owner, stream_id, parts.config.max_message_chars, guard
        )

    async def send(self, context: Sequence[Mapping[str, Any]], tier: Tier = "fast") -> tuple[str, str]:
        return await self._send(context, tier, Listener(None), shown=False)

    async def send_stream(
        self, context: Sequence[Mapping[str, Any]], tier: Tier = "fast", on_segment: Callable[[str], Any] | None = None
    ) -> tuple[str, str]:
        self._start_text()
        try:
            return await self._send(context, tier, Listener(on_segment), shown=True)
        finally:
            self._start_text()

    def system_prompt(self) -> str:
        return self._prompt.text() if self._prompt else self._app_prompt

    def remember(self, role: Role, content: str) -> None:
        self._history.remember(role, content)

    def context(self) -> list[Message]:
        prompt = self.system_prompt()
        head = [Message(role="system", content=prompt)] if prompt.strip() else []
        return head + [Message(role=role, content=content) for role, content in self._history.messages()]

    def forget(self) -> None:
        self._history.forget()

    def last_answer(self) -> str:
        return next((content for role, content in reversed(self._history.messages()) if role == "assistant"), "")

    def clear(self) -> None:
        self._history.clear()

    def compact(self, summary: str) -> None:
        if self._unfinished and isinstance(summary, str) and self._unfinished in summary:
            raise InvalidInputError("The model did not finish that summary, so the history stays.")
        self._history.compact(summary)

    def show(self, text: str) -> None:
        self._screen.say(text if isinstance(text, Failure) else str(text))

    def speak(self, text: str, voice: str | None = None, speed: float = 1.0) -> None:
        self._queue(text, voice, speed)

    async def speak_sync(self, text: str, voice: str | None = None, speed: float = 1.0) -> None:
        for over in self._queue(text, voice, speed):
            await over.wait()

    def cancel_queued(self) -> None:
        if self._speaker:
            self._speaker.cancel_queued()

    # The rest is for the program that runs the policy.

    async def refresh(self) -> None:
        """Reload the history and the system prompt. Call this before each line."""
        self._start_text()
        await self._history.refresh()
        if self._prompt is None:
            setup = self._parts.setup
            context = TurnContext(
                **self._owner._asdict(), stream_id=self._stream_id, domain=setup.domain, detached=True
            )
            own = await call(setup.system_prompt, context) if callable(setup.system_prompt) else setup.system_prompt
            self._app_prompt = "\n\n".join(filter(None, (own, setup.named_domain(setup.domain).prompt)))

    async def saved(self) -> None:
        """Wait until the changes to the history are in the log. Call this after each line."""
        await self._history.saved()

    def earlier_input(self) -> list[str]:
        return [content for role, content in self._history.messages(summary=False) if role == "user"]

    def stop_sends(self) -> asyncio.Future[Any] | None:
        """Cancel the turns that are running. None means that there was none, or that they were already told to stop."""
        running = [turn for turn, listener in self._sends.items() if not listener.muted]
        for listener in self._sends.values():
            listener.muted = True
        return asyncio.gather(*(turn.cancel() for turn in running)) if running else None

    async def _send(
        self, context: Sequence[Mapping[str, Any]], tier: Tier, listener: Listener, *, shown: bool
    ) -> tuple[str, str]:
        if tier not in self._models:
            raise InvalidInputError(f"The tier is fast or deep, not {tier!r}.")
        submission = detached(context, self._models[tier], self._stream_id)

        async def on_event(event: Event) -> None:
            if shown or event.type == "notice":
                self._screen.show(event)
            if shown and isinstance(event, AttemptSupersededEvent):
                self.cancel_queued()
            await listener.take(event)

        try:
            await self._history.saved()
            turn = FollowedTurn(self._parts, self._owner, submission)
            self._sends[turn] = listener
            try:
                outcome = await turn.run(on_event, self._screen.approve, self._answer)
            finally:
                del self._sends[turn]
        except TurnlogError as error:
            raise SendError(str(error)) from error
        if outcome.status == "cancelled":
            raise SendCancelledError("Cancelled.", outcome.text)
        if outcome.status != "completed":
            raise SendError(outcome.error.message if outcome.error else "The turn failed.", outcome.text)
        self._unfinished = "" if is_finished(outcome.stop_reason) else outcome.text.strip()
        return outcome.text, listener.reasoning

    async def _answer(self, call: CallPendingEvent) -> str | None:
        return await self._screen.answer(call)

    def _queue(self, text: str, voice: str | None, speed: float) -> list[asyncio.Event]:
        check_speed(speed)
        return self._speaker.speak(text, voice, speed) if self._speaker else []

    def _start_text(self) -> None:
        if self._speaker:
            self._speaker.start_text()
