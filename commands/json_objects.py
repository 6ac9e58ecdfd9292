"""Checking the data that a caller keeps with a turn: its metadata and its claims."""

import json
from collections.abc import Mapping
from typing import Any

from turnlog.commands.runtime.config import Config
from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.text import nests_deeper_than, scrub


def json_object(name: str, given: Mapping[str, Any] | None, config: Config) -> dict[str, Any]:
    """A copy as the log will give it back, so that callbacks see the same before and after a restart."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"{name} is a mapping, not {type(given).__name__}.")
    if nests_deeper_than(dict(given), config.max_json_depth):
        raise LimitError(f"{name} nests more than {config.max_json_depth} deep (max_json_depth).")
    try:
        text = scrub(json.dumps(dict(given), allow_nan=False, ensure_ascii=False))
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{name} must be JSON: {error}.") from None
    if len(text.encode()) > config.max_metadata_bytes:
        raise LimitError(f"{name} has more than {config.max_metadata_bytes:,} bytes (max_metadata_bytes).")
    copy: dict[str, Any] = json.loads(text)
    return copy
