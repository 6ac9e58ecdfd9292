"""Where a request carries the answer's schema: in the provider's own field, in the system prompt, or in both."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.transcript import Json
from turnlog.adapters.models.typed.schema import schema_text
from turnlog.commands.ports.model import ModelRequest

SCHEMA_IN = "schema_in"
"""The adjustment that holds the `Place`."""
Place = Literal["field", "prompt", "both"]

ANTHROPIC_FIELD = "output_config.format"
CHAT_FIELD = "response_format"
RESPONSES_FIELD = "text.format"

_NAMES_THE_FIELD = re.compile(
    r"response_?(format|schema)|response.?mime|output_config(?!\W{1,4}effort)|output.format|text\W{1,4}format"
    r"|json.(schema|mode)|structured.output|grammar|\bschemas?\b",
    re.IGNORECASE,
)
# A tool's schema, or a prompt that is too long, whose count may name the field.
_OTHER_TROUBLE = re.compile(
    r"schema for (function|tool)|\b(tools|function_declarations)[.\[]\d|\d tokens", re.IGNORECASE
)


@dataclass(frozen=True)
class Asking:
    """How one request asks for its answer."""

    system: str
    path: str | None = None
    """That of the provider's field. None if the answer is free text."""
    value: Json | None = None

    def written_into(self, body: Json) -> Json:
        """A format from `extra_body` gives way, even to the prompt, since it would ask for another answer."""
        if self.path is None:
            return body
        body = without_field(body, self.path)
        if self.value is None:
            return body
        outer, _, inner = self.path.partition(".")
        return body | {outer: body.get(outer, {}) | {inner: self.value} if inner else self.value}


def without_field(body: Mapping[str, Any], path: str) -> Json:
    outer, _, inner = path.partition(".")
    rest = {key: value for key, value in body.items() if key != outer}
    holder = body.get(outer) if inner else None
    others = {key: value for key, value in holder.items() if key != inner} if isinstance(holder, dict) else {}
    return rest | ({outer: others} if others else {})


def subject_of(request: ModelRequest) -> str:
    """What a refusal is held against. It is one schema, so that one user's choice takes nothing from the others."""
    text = f"{bool(request.tools)} {schema_text(request.output_schema or {})}"
    return hashlib.sha256(text.encode()).hexdigest()


def refuses_field(adjustments: Mapping[str, Any], fault: ProviderFault) -> bool:
    """Some servers report a grammar that they can't build as a 500."""
    if adjustments.get(SCHEMA_IN, "prompt") == "prompt" or fault.effective_status not in (400, 404, 422, 500, 501):
        return False
    param = fault.error.get("param")
    said = f"{param} {fault.wording}"
    return param == "text" or bool(_NAMES_THE_FIELD.search(said) and not _OTHER_TROUBLE.search(said))
