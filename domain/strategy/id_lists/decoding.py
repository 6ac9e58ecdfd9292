"""From a file's bytes to its text."""

import codecs
import unicodedata

from turnlog.domain.strategy.errors import IdListError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
}
_CHARACTERS_FOR_A_STRAY = 50
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a"))
_TYPESET = str.maketrans("“”„‘’‐‑–−、", '"""\'\'----,')


def decode(content: str | bytes) -> str:
    text = content if isinstance(content, str) else _from_bytes(content)
    text = text.rstrip("\0")
    # A stray NUL in a description does no harm, and one in an id is refused with its line.
    if text.count("\0") * _CHARACTERS_FOR_A_STRAY > len(text):
        raise IdListError("it is not text. Save it as CSV or plain text.")
    return unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).translate(_TYPESET)


def _from_bytes(content: bytes) -> str:
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise IdListError(f"it is {kind}. Save it as CSV or plain text.")
    wide = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), None)
    if wide is None and content.rstrip(b"\0").count(0) * 4 >= len(content) > 0:
        wide = "utf-16-le" if content[1::2].count(0) > content[::2].count(0) else "utf-16-be"
    try:
        return content.decode(wide or "utf-8")
    except UnicodeDecodeError:
        if wide:
            raise IdListError(f"it starts as {wide.upper()} but is damaged or cut short. Save it again.") from None
        # Ids are ASCII, so a wrong guess among the one-byte encodings can only garble a description.
        return content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
