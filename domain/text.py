"""Rules for text and JSON that come from outside."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import compress, repeat
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import from_json

from turnlog.domain.right_of_way import LARGE, give_way, in_slices

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)
_BYTES_PER_TOKEN = 4
_CUT = re.compile(r"\n\[\.\.\. (\d{1,12}) characters left out \.\.\.\]\n")
_LONG_LIST = 100
"""A longer one, such as a list of ids, is looked at as a whole and not item by item."""
_CONTAINERS = (dict, list, tuple)
_ATOMS = frozenset({int, float, bool, type(None)})
_FLAT = _ATOMS | {str}
_ITEMS_A_STEP = 10_000
_ITEM_SIZE = 32
"""An item of a container takes about as long to handle as so many characters."""


def scrub(value: T) -> T:
    """Make every string in a value valid Unicode: surrogate pairs are joined, and lone surrogates become U+FFFD.

    UTF-8 can hold neither. `Aggregate.emit` does this to every event but a model request, so call it only for the rest.
    """
    if isinstance(value, str):
        return value if value.isascii() else cast(T, _valid(value))
    if isinstance(value, dict):
        return cast(T, {scrub(key): scrub(item) for key, item in value.items()})
    if isinstance(value, (list, tuple)):
        return cast(T, (tuple if isinstance(value, tuple) else list)(map(scrub, value)))
    return scrub_model(value) if isinstance(value, BaseModel) else value


def scrub_model(model: M) -> M:
    """The same object, unless it holds text to mend."""
    if _all_valid(model.__dict__.values()):
        return model
    return model.model_copy(update={name: scrub(item) for name, item in vars(model).items() if not _all_valid([item])})


def _all_valid(values: Iterable[Any]) -> bool:
    """Every event comes through here and nearly all are valid, so this only looks, and builds nothing."""
    for item in values:
        if isinstance(item, str):
            if not item.isascii() and _valid(item) is not item:
                return False
        elif type(item) not in _ATOMS and not _all_valid(_members(item)):
            return False
    return True


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (list, tuple)):
        return ["".join(value)] if len(value) > _LONG_LIST and set(map(type, value)) == {str} else value
    return vars(value).values() if isinstance(value, BaseModel) else ()


def _valid(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def canonical_json(value: Any) -> str:
    """JSON with sorted keys, no spaces and no ASCII escapes: the form that digests are taken of."""
    text = _CANONICAL.encode(value)
    return text if text.isascii() else _valid(text)


def parse_json(text: str | bytes) -> Any:
    """`json.loads`. pydantic's parser is the quicker, but takes neither a lone surrogate nor more than 200 levels."""
    try:
        # Given a string, it would leave a copy in UTF-8 inside it, for as long as the string is kept.
        return from_json(text.encode() if isinstance(text, str) else text, cache_strings="keys")
    except (ValueError, TypeError):
        return json.loads(text)


def canonical_pieces(value: Any) -> Iterator[bytes]:
    """`canonical_json` as UTF-8, in small pieces, for a value that holds files.

    One call of the encoder keeps the interpreter's lock to its end, so even in a thread it would stop the event loop.
    """
    if isinstance(value, str) and len(value) >= LARGE:
        yield b'"'
        yield from (canonical_json(piece)[1:-1].encode() for piece in in_slices(scrub(value)))
        yield b'"'
    elif isinstance(value, dict) and value and all(isinstance(key, str) for key in value):
        for number, key in enumerate(sorted(value)):
            yield f"{',' if number else '{'}{canonical_json(key)}:".encode()
            yield from canonical_pieces(value[key])
        yield b"}"
    elif isinstance(value, list | tuple) and value:
        for number, item in enumerate(value):
            yield b"," if number else b"["
            yield from canonical_pieces(item)
        yield b"]"
    else:
        yield canonical_json(value).encode()


def nests_deeper_than(value: Any, limit: int) -> bool:
    if limit > 0 and type(value) is dict and len(value) < _ITEMS_A_STEP and _FLAT.issuperset(map(type, value.values())):
        return False
    level = [value]
    for _ in range(limit + 1):
        has_containers, below = False, list[Any]()
        for start in range(0, len(level), _ITEMS_A_STEP):
            items = level[start : start + _ITEMS_A_STEP]
            for container in compress(items, map(isinstance, items, repeat(_CONTAINERS))):
                has_containers = True
                below += container.values() if isinstance(container, dict) else container
            give_way(len(level) * _ITEM_SIZE)
        if not has_containers:
            return False
        level = below
    return True


def is_large(value: Any) -> bool:
    """Whether its text, bytes and items come to `LARGE`. It looks no further than that."""
    size, unseen = 0, [value]
    while unseen:
        item = unseen.pop()
        if isinstance(item, (str, bytes)):
            size += len(item)
        elif type(item) not in _ATOMS:
            members = item.__dict__ if isinstance(item, BaseModel) else item
            members = members.values() if isinstance(members, dict) else members if type(item) in _CONTAINERS else ()
            size += len(members) * _ITEM_SIZE
            unseen += members if size < LARGE else ()
        if size >= LARGE:
            return True
    return False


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


def is_clip_of(shown: str, text: str) -> bool:
    """Whether `clip` could have made the one of the other."""
    return shown == text or any(
        shown == text[: cut.start()] + cut[0] + text[cut.start() + int(cut[1]) :] for cut in _CUT.finditer(shown)
    )


def count_characters(value: object, most: int) -> int:
    """The text in an event, a part or JSON, and one for each member of a list or an object. It stops past `most`."""
    size, pending = 0, [value]
    while pending and size <= most:
        item = pending.pop()
        if isinstance(item, str):
            size += len(item)
        elif type(item) in _ATOMS:
            pass
        elif isinstance(item, _CONTAINERS):
            size += len(item)
            pending += (*item, *item.values()) if isinstance(item, dict) else item
        elif isinstance(item, BaseModel):
            pending += [field for name, field in vars(item).items() if name != "type"]
    return size
