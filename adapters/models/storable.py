"""A reply's parts as the log will give them back, so that the next request is the same before and after a crash."""

from turnlog.domain.content import Part
from turnlog.domain.jsonable import jsonable
from turnlog.domain.text import nests_deeper_than, scrub

_DEEPEST = 160


def storable(part: Part) -> Part:
    """Raises `ValueError` if the provider's own fields nest too deep for the log.

    Those may also hold NaN, which the SDKs read as JSON. And a server may cut a character in two between deltas.
    """
    if own := {name: value for name in ("block", "extra") if (value := getattr(part, name, None))}:
        if nests_deeper_than(own, _DEEPEST):
            raise ValueError(f"A part nests more than {_DEEPEST} deep.")
        part = part.model_copy(update=jsonable(own))
    return scrub(part)
