"""The bytes of one server-sent event."""

import json
from typing import Any

from pydantic_core import to_jsonable_python

# Only ASCII, since some clients also split lines at U+0085 and U+2028, or decode each network chunk by itself.
_JSON = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=to_jsonable_python)


def frame(data: Any, *, event: str | None = None, id: int | str | None = None) -> bytes:
    """`data` goes as JSON on one line. `event` and `id` must hold no line break."""
    try:
        text = _JSON.encode(data)
    except ValueError:
        text = _JSON.encode(json.loads(json.dumps(data, default=to_jsonable_python), parse_constant=lambda _: None))
    head = ("" if id is None else f"id: {id}\n") + ("" if event is None else f"event: {event}\n")
    return f"{head}data: {text}\n\n".encode()
