"""A system prompt that the user edits while the conversation goes on."""

import codecs
from collections.abc import Callable
from pathlib import Path

from turnlog.domain.errors import ConfigurationError


class PromptFile:
    """Read again only when its mtime changes. If that fails, the last good text stays, and `report` hears once."""

    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        self._path = path
        self._report = report
        self._mtime: int | None = None
        self._text = ""
        self._failure: str | None = None
        self._refresh()

    def text(self) -> str:
        try:
            self._refresh()
        except ConfigurationError as error:
            if str(error) != self._failure:
                self._report(f"{error} The last good prompt stays.")
            self._failure = str(error)
        else:
            self._failure = None
        return self._text

    def _refresh(self) -> None:
        try:
            mtime = self._path.stat().st_mtime_ns
            if mtime != self._mtime:
                self._text, self._mtime = decode_text(self._path.read_bytes()), mtime
        except OSError as error:
            raise ConfigurationError(f"The system prompt {self._path} can't be read: {error.strerror}.") from error
        except UnicodeError as error:
            raise ConfigurationError(f"The system prompt {self._path} is not UTF-8 text.") from error


def decode_text(content: bytes) -> str:
    # Windows editors and PowerShell write these marks.
    text = content.decode("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    if "\0" in text:
        raise UnicodeError
    return text.replace("\r\n", "\n").replace("\r", "\n")
