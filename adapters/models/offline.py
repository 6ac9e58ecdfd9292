"""What the models that need no provider share."""

import copy
from decimal import Decimal
from typing import Any, Self

from turnlog.adapters.models.typed.schema import plain_schema, schema_text
from turnlog.commands.ports.model import ModelRequest, Prepared
from turnlog.domain.content import Message, Part, TextPart
from turnlog.domain.turn.usage import TokenCounts


class OfflineModel:
    """A model that sends nothing. Its request body is a plain JSON view of the call."""

    def __init__(self, id: str, context_window: int) -> None:
        self.id = id
        self.context_window = context_window

    def sibling(self, name: str) -> Self:
        provider = self.id.partition("/")[0]
        other = copy.copy(self)
        other.id = provider if name == provider else f"{provider}/{name}"
        return other

    async def load(self) -> None:
        """There is nothing to import."""

    def prepare(self, request: ModelRequest) -> Prepared:
        body: dict[str, Any] = {
            "model": self.id,
            "system": request.system,
            "messages": [_message_view(message) for message in request.messages],
            "tools": [
                {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
                for tool in request.tools
            ],
        }
        if request.output_schema is not None:
            schema = plain_schema(request.output_schema)
            body["output_schema"] = schema_text(request.output_schema) if schema is None else schema
        return Prepared(request, body | sampling_options(request))

    def price(self, counts: TokenCounts) -> Decimal | None:
        return None

    async def aclose(self) -> None:
        """There is no client to close."""


def sampling_options(request: ModelRequest) -> dict[str, Any]:
    """The options set on the turn that are meant for the model."""
    names = ("reasoning_effort", "reasoning_budget", "temperature", "seed", "response_tokens")
    return {name: value for name in names if (value := getattr(request.options, name)) is not None}


def _message_view(message: Message) -> dict[str, Any]:
    return {"role": message.role, "content": [_part_view(part) for part in message.parts if part.type != "unknown"]}


def _part_view(part: Part) -> dict[str, Any]:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    return part.model_dump(mode="json", exclude_none=True)
