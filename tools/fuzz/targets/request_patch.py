"""Request bodies, one to a line, each logged as a patch on the one before."""

import json

from tools.fuzz.target import Target, from_lines, to_lines
from turnlog.adapters.store import mapper
from turnlog.domain import request_patch
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.text import canonical_json, nests_deeper_than, scrub

_DEEPEST = 200
"""All that goes into a request has been held to a lesser depth where it came in."""


def check(data: bytes) -> None:
    sent: request_patch.Body = {}
    rebuilt: request_patch.Body = {}
    for body in from_lines(data):
        if not isinstance(body, dict) or nests_deeper_than(body, _DEEPEST):
            continue
        before, sent = sent, request_patch.split(body, request_patch.as_sent)
        canonical = request_patch.join(request_patch.split(body))
        assert canonical == canonical_json(json.loads(json.dumps(scrub(body)), parse_constant=lambda _: None)), (
            "the digest is not that of the body"
        )
        event = ModelRequestEvent(attempt=1, digest="", model="m", patch=request_patch.diff(before, sent)[0])
        _, stored = mapper.decode("op_1", 2, *mapper.encode(Recorded("op_1", 2, 0, event)))
        assert isinstance(stored, ModelRequestEvent)
        rebuilt = request_patch.apply(rebuilt, stored.patch)
        assert request_patch.join(rebuilt) == canonical, "the stored patches give another body"


def seeds() -> list[bytes]:
    a, b, c = ({"role": "user", "content": [{"type": "text", "text": text}]} for text in ("a", "é😀", "c"))
    histories = [[a], [a, b], [a, b, c], [c, a, b, a], [b], []]
    return [
        to_lines({"model": "m", "messages": messages} for messages in histories),
        to_lines([{"stream": 1, "tools": [1, 1.0], "top_p": 0.5}, {"stream": True, "tools": "none"}, {"tools": [[]]}]),
    ]


TARGET = Target(check, seeds, ["set", "drop", "list", "add"], is_json_lines=True)
