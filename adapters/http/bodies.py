"""Reading a request's body within the limits."""

import gc
import json
import re
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request

from turnlog.adapters.http.errors import BodyTooLargeError, UnsupportedMediaTypeError
from turnlog.commands.runtime.large_work import compute, yield_the_loop
from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.right_of_way import LARGE, give_way
from turnlog.domain.text import nests_deeper_than, scrub

_JSON_TYPE = re.compile(r"\s*application/(\S+\+)?json\s*(;|$)", re.IGNORECASE)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_READ_AT_ONCE = 2**18


class LimitedRequest(Request):
    """A request whose body is limited in size, JSON depth and JSON values, however it is read."""

    def __init__(self, request: Request, *, max_bytes: int, max_depth: int, max_values: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes, self._max_depth, self._max_values = max_bytes, max_depth, max_values

    @property
    def is_small(self) -> bool:
        """By what it declares."""
        declared = "" if "transfer-encoding" in self.headers else self.headers.get("content-length", "0")
        return declared.isdecimal() and len(declared) < 10 and int(declared) < LARGE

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
            if size // _READ_AT_ONCE > (size - len(chunk)) // _READ_AT_ONCE:
                await yield_the_loop()

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            if not _JSON_TYPE.match(self.headers.get("content-type", "")):
                raise UnsupportedMediaTypeError("Send the body as JSON, with `Content-Type: application/json`.")
            body = await self.body()
            self._json = self._parse(body) if len(body) < LARGE else await compute(lambda: self._parse(body), on=body)
        return self._json

    def _parse(self, body: bytes) -> Any:
        if _has_more_values(body, self._max_values):
            raise LimitError(f"The body's JSON has more than {self._max_values:,} values (max_json_values).")
        too_deep = f"The body's JSON nests more than {self._max_depth} deep (max_json_depth)."
        try:
            text = body.decode("utf-8-sig")
            give_way(len(body))
            value = _loads(text)
            give_way(len(body))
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


def _has_more_values(body: bytes, most: int) -> bool:
    """Counted before parsing, which holds the interpreter's lock for seconds if there are millions."""
    if len(body) <= most:
        return False
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = body.split(b'"', 4 * most)  # A value has at most four quotes, with its key.
    marks = b"0".join(pieces[::2]).translate(None, b" \t\r\n")
    filled = marks.count(b"[") - marks.count(b"[]") + marks.count(b"{") - marks.count(b"{}")
    return len(pieces) > 4 * most or 1 + filled + marks.count(b",") > most


def _loads(text: str) -> Any:
    """Parsed JSON has no cycles, and the collector's search for some would take five times as long as the parsing."""
    pauses_collector = len(text) >= LARGE and gc.isenabled()
    if pauses_collector:
        gc.disable()
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    finally:
        if pauses_collector:
            gc.enable()


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
