"""Turns the bytes of a user's file into text."""

import json
import math

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def decode(content: bytes, *, strict: bool = True) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `UnicodeError` if the bytes fit none of them.

    Unless `strict`, other bytes are read as Windows-1256: it defines all 256, with Windows-1252's punctuation.
    """
    from charset_normalizer import from_bytes  # Imported late, so that start-up does not wait for it.

    # Almost any bytes pass for UTF-16, as Chinese. Real UTF-16 has a byte order mark or NULs.
    allowed = _NARROW + (_WIDE if json.detect_encoding(content) != "utf-8" or b"\0" in content else [])
    allowed += [] if strict else ["cp1256"]
    content = content.removeprefix(b"\xef\xbb\xbf")  # An editor may keep UTF-8's mark and then write Windows-1252.
    readings = from_bytes(content, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise UnicodeError("it is not UTF-8, UTF-16 or Windows-1252 text")
    # The library's `best()` misreads short text, even valid UTF-8: "½" as Korean. A wrong reading is longer in UTF-8.
    return str(min(readings, key=lambda it: (it.encoding == "cp1256", len(str(it).encode()), it.encoding != "utf_8")))
