"""The schema of a typed answer as `output_config.format`."""

from turnlog.adapters.models.anthropic.options import version_of
from turnlog.adapters.models.transcript import Json
from turnlog.adapters.models.typed.asking import Place
from turnlog.adapters.models.typed.strict import Subset, parts_of, strict_form

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_SUBSET = Subset({"format": _FORMATS, "minItems": (0, 1)}, has_optional_fields=True, has_recursion=False)
_MOST_OPTIONAL_FIELDS = 24
_MOST_UNIONS = 16


def usual_place(base_model: str) -> Place:
    """Another maker's server may ignore the field without a word."""
    return "field" if "claude" in base_model and version_of(base_model) >= (4, 5) else "prompt"


def answer_format(schema: Json) -> Json | None:
    """None for a schema that Anthropic can't enforce."""
    strict = strict_form(schema, _SUBSET)
    if strict is None:
        return None
    parts = [part for part, _ in parts_of(strict)]
    optional = sum(len(part["properties"]) - len(part["required"]) for part in parts if "properties" in part)
    if optional > _MOST_OPTIONAL_FIELDS or sum("anyOf" in part for part in parts) > _MOST_UNIONS:
        return None
    return {"type": "json_schema", "schema": strict}
