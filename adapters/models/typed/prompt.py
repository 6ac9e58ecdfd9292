"""Puts the answer's schema at the end of a system prompt, and takes it off again."""

from collections.abc import Mapping
from typing import Any

from turnlog.adapters.models.typed.schema import schema_text

# Reruns find the schema by these words, so requests that are already logged depend on them.
_INSTRUCTION = "Give your final answer as one JSON value that matches this JSON Schema, with no other text:"


def with_schema(system: str, schema: Mapping[str, Any]) -> str:
    asked = f"{_INSTRUCTION}\n{schema_text(schema)}"
    return f"{system}\n\n{asked}" if system else asked


def without_schema(system: str) -> str:
    """The schema is the whole of the last line, so no text inside it can pass for the instruction."""
    before, _, last_line = system.rpartition("\n")
    if last_line.startswith("{") and f"\n\n{before}".endswith(f"\n\n{_INSTRUCTION}"):
        return before.removesuffix(_INSTRUCTION).removesuffix("\n\n")
    return system
