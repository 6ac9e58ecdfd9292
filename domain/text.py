"""Rules for text and JSON that come from outside."""

import json
from typing import Any, TypeVar, cast

from pydantic import BaseModel

T = TypeVar("T")

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)
_BYTES_PER_TOKEN = 4
_ATOMS = frozenset({int, float, bool, type(None)})


def scrub(value: T) -> T:
    """Make every string in a value valid Unicode: surrogate pairs are joined, and lone surrogates become U+FFFD.

    UTF-8 can hold neither. `Aggregate.emit` does this to every event, so call it only for what never becomes one.
    """
    if isinstance(value, BaseModel):
        changed = {}
        for name, item in vars(value).items():
            # Every event comes through here, and most of its fields are numbers or ASCII.
            is_plain = item.isascii() if type(item) is str else type(item) in _ATOMS
            if not is_plain and (clean := scrub(item)) is not item and clean != item:
                changed[name] = clean
        return value.model_copy(update=changed) if changed else value
    if isinstance(value, str):
        return value if value.isascii() else cast(T, _valid(value))
    if isinstance(value, dict):
        return cast(T, {scrub(key): scrub(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return cast(T, (tuple if isinstance(value, tuple) else list)(map(scrub, value)))
    return value


def _valid(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def canonical_json(value: Any) -> str:
    """JSON with sorted keys, no spaces and no ASCII escapes: the form that digests are taken of."""
    return scrub(_CANONICAL.encode(value))


def nests_deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def estimate_tokens(text: str) -> int:
    """A rough count that needs no tokenizer. Counting bytes keeps it fair to scripts other than Latin."""
    return -(-utf8_size(text) // _BYTES_PER_TOKEN)


def clip(text: str, tokens: int) -> str:
    """Shorten a text to about `tokens` by cutting out its middle, and say so in its place."""
    size = estimate_tokens(text)
    if size <= tokens:
        return text
    keep = max(len(text) * tokens // size - 48, 0)
    head = keep * 3 // 4
    clipped = f"{text[:head]}\n[... {len(text) - keep} characters left out ...]\n{text[len(text) - (keep - head) :]}"
    return min(text, clipped, key=len)
