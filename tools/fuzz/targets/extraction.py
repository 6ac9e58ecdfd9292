"""The filter that takes hidden memory blocks out of a model's text."""

import json
from collections.abc import Iterable

from tools.fuzz.target import Target, chance_of, cut
from turnlog.domain.memory.extraction import MAX_BLOCK_BYTES, ExtractionFilter
from turnlog.domain.memory.ops import Op

_OPEN, _CLOSE = "<MEMORY_EXTRACT>", "</MEMORY_EXTRACT>"
_OTHER_OPEN, _OTHER_CLOSE = "<GRAPH_OPERATIONS>", "</GRAPH_OPERATIONS>"
_PRIVATE = "\ue000"
"""Stands only in the block that the check adds."""
_BODY = json.dumps({"ops": [{"type": "upsert_node", "label": "Dog", "payload": {"id": "dog", "age": 1.5}}]})


def check(data: bytes) -> None:
    chance = chance_of(data)
    text = data.decode(errors="replace").replace(_PRIVATE, "")
    limit = chance.choice([60, MAX_BLOCK_BYTES, MAX_BLOCK_BYTES])
    shown, ops, malformed = whole = _filtered([text], limit)
    assert _filtered(cut(text, chance), limit) == whole, "the chunks change the result"
    rest = iter(text)
    assert all(character in rest for character in shown), "text was added or moved"
    assert shown == text or _has_opener(text), "text with no block was changed"
    json.dumps([ops, malformed], allow_nan=False, ensure_ascii=False).encode()  # The log can hold them.

    # A sound block, which holds a part of the text, in the middle of the text.
    start, stop = sorted(chance.choices(range(len(text) + 1), k=2))
    before, inside, after = text[:start], text[start:stop], text[stop:]
    op = {"type": "upsert_node", "payload": {"name": f"{_PRIVATE}{inside}{_PRIVATE}"}}
    block = f"{_OPEN}{json.dumps([op], ensure_ascii=False)}{_CLOSE}"
    shown, ops, _ = _filtered([before, block, after])
    if not _has_opener(before):
        assert _PRIVATE not in shown, "a block was shown"
        assert len(block.encode()) > MAX_BLOCK_BYTES or ops[0] == op, "a block's op was lost"
        assert _has_opener(after) or shown == before + after, "the text around a block was changed"
    # And a plain one after all of it, however broken the blocks before it are.
    shown, _, _ = _filtered([text, _OPEN, _BODY.replace("Dog", _PRIVATE), _CLOSE])
    assert _PRIVATE not in shown, "a later block was shown"


def _filtered(chunks: Iterable[str], limit: int = MAX_BLOCK_BYTES) -> tuple[str, list[Op], list[str]]:
    extraction = ExtractionFilter(limit)
    shown = "".join(map(extraction.feed, chunks)) + extraction.flush()
    extraction.events()
    return shown, extraction.get_extracted_ops(), extraction.malformed


def _has_opener(text: str) -> bool:
    return _OPEN in text or _OTHER_OPEN in text


def seeds() -> list[bytes]:
    texts = [
        "If 1 < 2, then <b>é</b>.",
        f"Noted. {_OPEN}{_BODY}{_CLOSE} Bye.",
        f"{_OTHER_OPEN}\n```json\n{_BODY}\n```\n{_OTHER_CLOSE}",
        f"Hi {_OPEN}Here it is: {_BODY} That is all.{_CLOSE}",
        f"It starts with {_OPEN} and ends with {_CLOSE}, as you see.",
        f'a {_OPEN}{{"ops":[{{"type":"x}}]}}{_CLOSE}b "c',
        f"Use {_OPEN}{_BODY}\n\nThe rest.",
        f'{_OPEN}[{{"operation_type":"create_edge","data":{{"source":"a\\"","target":1}}}}, null]{_CLOSE}',
        f"Hi {_OPEN}Here: {_BODY[:40]}",
    ]
    return [text.encode() for text in texts]


_TOKENS = ["```", "~~~", "json", "null", '{"ops":[', "]}", '\\"', r"\ud83d", "1e999", "\n\n", " and ", "</"]
TARGET = Target(check, seeds, [_OPEN, _CLOSE, _OTHER_OPEN, _OTHER_CLOSE, _BODY[:60], '"retract_node"', *_TOKENS])
