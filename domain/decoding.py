"""Turns the bytes of a user's file into text."""

import math

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]


def decode(content: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `UnicodeError` if the bytes fit none of them."""
    from charset_normalizer import from_bytes  # Imported late, so that start-up does not wait for it.

    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise UnicodeError("it is not UTF-8, UTF-16 or Windows-1252 text")
    # The library's `best()` misreads short text, even valid UTF-8: "½" as Korean. A wrong reading is longer in UTF-8.
    return str(min(readings, key=lambda reading: (len(str(reading).encode()), reading.encoding != "utf_8")))
