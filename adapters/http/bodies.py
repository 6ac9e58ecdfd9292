"""Reading a request's body within the limits."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request

from turnlog.adapters.http.errors import BodyTooLargeError, UnsupportedMediaTypeError
from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.text import nests_deeper_than, scrub

_JSON_TYPE = re.compile(r"\s*application/(\S+\+)?json\s*(;|$)", re.IGNORECASE)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_MOST_BYTES_PARSED_ON_LOOP = 64 * 2**10


class LimitedRequest(Request):
    """A request whose body is limited in size and in JSON depth, however it is read."""

    def __init__(self, request: Request, *, max_bytes: int, max_depth: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes, self._max_depth = max_bytes, max_depth

    def check_declared_size(self) -> None:
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and (len(declared) > 18 or int(declared) > self._max_bytes):
            raise self._too_large()

    async def stream(self) -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in super().stream():
            size += len(chunk)
            if size > self._max_bytes:
                raise self._too_large()
            yield chunk

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            if not _JSON_TYPE.match(self.headers.get("content-type", "")):
                raise UnsupportedMediaTypeError("Send the body as JSON, with `Content-Type: application/json`.")
            body = await self.body()
            small = len(body) <= _MOST_BYTES_PARSED_ON_LOOP
            self._json = self._parse(body) if small else await asyncio.to_thread(self._parse, body)
        return self._json

    def _parse(self, body: bytes) -> Any:
        too_deep = f"The body's JSON nests more than {self._max_depth} deep (max_json_depth)."
        try:
            text = body.decode("utf-8-sig")
            value = json.loads(text, parse_constant=_refuse_constant)
        except RecursionError:
            raise LimitError(too_deep) from None
        except ValueError as error:
            raise InvalidInputError(f"The body is not JSON in UTF-8: {error}.") from None
        if nests_deeper_than(value, self._max_depth):
            raise LimitError(too_deep)
        # A browser that cuts a string inside an emoji sends half of it.
        return scrub(value) if _SURROGATE.search(text) else value

    def _too_large(self) -> BodyTooLargeError:
        return BodyTooLargeError(f"The request's body has more than {self._max_bytes:,} bytes (max_body_bytes).")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
