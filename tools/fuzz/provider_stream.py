"""What holds for any provider's stream, which is given as one event to a line."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Self

from tools.fuzz.target import chance_of, cut, from_lines
from turnlog.adapters.store import mapper
from turnlog.commands.ports.model import Model, ModelReply, ModelRequest, RequestSent
from turnlog.domain.content import TextPart, ToolCallPart, text_message
from turnlog.domain.errors import ModelError
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.internal import ModelRequestEvent, ModelResponseEvent
from turnlog.domain.text import scrub
from turnlog.domain.turn.agent_output import AgentOutput
from turnlog.domain.turn.usage import Meter, TokenCounts

TextPlace = Callable[[Any], tuple[Any, str] | None]
"""For an event that only adds a piece of text, the object that holds the piece, and its key."""


class Replaying:
    """Stands in for an SDK's client, and answers every request with `events`."""

    def __init__(self) -> None:
        self.events: list[Any] = []
        self.messages = self.responses = self.chat = self.completions = self

    async def create(self, **_: Any) -> Self:
        return self

    async def __aiter__(self) -> AsyncIterator[Any]:
        for event in self.events:
            yield event


class StreamCheck:
    def __init__(self, make_model: Callable[[Replaying], Model], text_place: TextPlace) -> None:
        self._client, self._text_place = Replaying(), text_place
        self._model = make_model(self._client)

    def __call__(self, data: bytes) -> None:
        whole = asyncio.run(self._fold(from_lines(data)))
        if whole is not None:
            pieces = list(self._in_pieces(from_lines(data), chance_of(data)))
            assert asyncio.run(self._fold(pieces)) == whole, "the size of the deltas changes the reply"

    def _in_pieces(self, events: list[Any], chance: random.Random) -> Iterable[Any]:
        for event in events:
            holder, key = self._text_place(event) or ({}, "")
            if not holder.get(key):
                yield event
                continue
            for piece in cut(holder[key], chance):
                holder[key] = piece
                yield json.loads(json.dumps(event))

    async def _fold(self, events: list[Any]) -> object:
        """What a turn keeps of the stream, or None if the attempt fails as it should."""
        self._client.events = events
        output, meter, said = AgentOutput("model"), Meter(lambda _, counts: self._model.price(counts), sent=True), ""
        request = ModelRequest("", [text_message("user", "Hello")], adjustments={})
        reply = None
        try:
            async for item in self._model.stream(self._model.prepare(request)):
                assert reply is None, "something follows the reply"
                if isinstance(item, ModelReply):
                    reply = item
                elif isinstance(item, TokenCounts):
                    meter.reported = item
                elif isinstance(item, Event):
                    _check_storable(output.read(item))
                elif not isinstance(item, RequestSent):
                    said += item
        except ModelError as error:
            assert len(str(error)) < 1_000 and str(error).isprintable(), "an error is not one short line"
            return None
        finally:
            _check_storable(meter.usage(ModelRequestEvent(attempt=1, digest="", model=self._model.id)))
        assert reply is not None, "the stream ended with neither a reply nor an error"
        _check_storable(ModelResponseEvent(attempt=1, parts=tuple(reply.parts), stop_reason=reply.stop_reason))
        kept = "".join(part.text for part in reply.parts if isinstance(part, TextPart))
        # Sorted, since the deltas of two blocks may alternate.
        assert sorted(_whole_characters(kept)) == sorted(_whole_characters(said)), "the reply is not what was shown"
        calls = [part for part in reply.parts if isinstance(part, ToolCallPart)]
        assert not (calls and reply.stop_reason == "refusal"), "a refused reply keeps its calls"
        # A call that came with no id is given a random one.
        return reply.stop_reason, [part.model_dump_json(exclude={"id"}) for part in reply.parts]


def _whole_characters(text: str) -> str:
    """Without those that two deltas may have split."""
    return "".join(character for character in text if character < "\ud800")


def _check_storable(event: object) -> None:
    assert isinstance(event, Event)
    stored = mapper.encode(Recorded("op_1", 2, 0, scrub(event)))
    assert mapper.decode("op_1", 2, *stored)[1] == scrub(event), "the log gives back something else"
