"""Rules for text and JSON that come from outside."""

import json
from typing import Any

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)
_BYTES_PER_TOKEN = 4


def scrub(text: str) -> str:
    """Join surrogate pairs and turn lone surrogates into U+FFFD, since UTF-8 can hold neither."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def scrub_deep(value: Any) -> Any:
    """`scrub` every string in a JSON value, keys included."""
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, dict):
        return {scrub_deep(key): scrub_deep(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrub_deep(item) for item in value]
    return value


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
