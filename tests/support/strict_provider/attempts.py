"""One attempt at a model call, with no turn around it."""

import json
from dataclasses import dataclass

from tests.support.strict_provider.steps import Raw
from turnlog.commands.ports.model import ModelRequest, Prepared, RequestSent
from turnlog.domain.content import Message, ToolResultPart, text_message
from turnlog.domain.events.turn import ThinkingDeltaEvent
from turnlog.domain.options import TurnOptions
from turnlog.domain.turn.usage import TokenCounts

HELLO = text_message("user", "Hello")


@dataclass
class Attempt:
    model_id: str
    prepared: Prepared
    items: list

    def of(self, kind):
        return [item for item in self.items if isinstance(item, kind)]

    @property
    def reply(self):
        return self.items[-1]

    @property
    def text(self):
        return "".join(self.of(str))

    @property
    def reasoning(self):
        return "".join(event.text for event in self.of(ThinkingDeltaEvent))

    @property
    def counts(self):
        return self.of(TokenCounts)[-1]

    @property
    def handoff(self):
        [handoff] = self.of(RequestSent)
        return handoff

    @property
    def message(self):
        return Message(role="assistant", parts=self.reply.parts, model=self.model_id, binding=self.prepared.binding)

    @property
    def with_results(self):
        """The reply, and a result for each of its calls."""
        results = [ToolResultPart(tool_call_id=call.id, result="done") for call in self.message.tool_calls]
        return [self.message, Message(role="tool", parts=results)]


async def attempt(model, *messages, system="Be brief.", tools=(), schema=None, **options):
    await model.load()
    request = ModelRequest(system, messages or [HELLO], tools, TurnOptions(**options), output_schema=schema)
    prepared = model.prepare(request)
    return Attempt(model.id, prepared, [item async for item in model.stream(prepared)])


def chat_stream(*deltas, finish="stop", usage=None):
    """A Chat Completions body with these deltas, for shapes that only some vendors send."""
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
    return Raw("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode())


def named_stream(*events):
    return Raw("".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode())
