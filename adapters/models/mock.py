"""A model that needs no key: it repeats the question."""

import json
import re
from collections.abc import AsyncGenerator
from dataclasses import replace
from decimal import Decimal

from turnlog.adapters.models.offline import OfflineModel, sampling_options
from turnlog.adapters.models.typed.example import example_of
from turnlog.adapters.models.typed.schema import plain_schema
from turnlog.commands.ports.model import ModelItem, ModelReply, ModelRequest, Prepared
from turnlog.domain.content import TextPart
from turnlog.domain.turn.usage import TokenCounts

_PIECES = re.compile(r"\S+\s*|\s+")
_WORDS_STREAMED = 200


class MockModel(OfflineModel):
    """Streams `[mock] Responding to: <query>`, where the query is the user's last message unless one is given.

    Asked for a typed answer, it streams a small value that matches the schema.
    """

    def __init__(self, query: str | None = None) -> None:
        super().__init__("mock", 1_000_000)
        self._query = query

    def prepare(self, request: ModelRequest) -> Prepared:
        notices = [f"{self.id} does not take {name}, so it was left out." for name in sampling_options(request)]
        return replace(super().prepare(request), notices=notices)

    async def stream(self, prepared: Prepared) -> AsyncGenerator[ModelItem, None]:
        request = prepared.request
        if request.purpose == "summary":
            text = "[mock] Summary of the earlier conversation."
        elif request.output_schema is not None:
            schema = plain_schema(request.output_schema)
            text = json.dumps(None if schema is None else example_of(schema), ensure_ascii=False)
        else:
            text = f"[mock] Responding to: {_last_query(request) if self._query is None else self._query}"
        sent = 0
        for _, piece in zip(range(_WORDS_STREAMED), _PIECES.finditer(text), strict=False):
            yield piece.group()
            sent = piece.end()
        if sent < len(text):
            yield text[sent:]
        yield ModelReply([TextPart(text=text)])

    def price(self, counts: TokenCounts) -> Decimal | None:
        return Decimal(0)


def _last_query(request: ModelRequest) -> str:
    """The last text part of the user's last message. Any earlier parts are context that was added to it."""
    for message in reversed(request.messages):
        if message.role == "user":
            return next((part.text for part in reversed(message.parts) if isinstance(part, TextPart)), "")
    return ""
