"""A system prompt that the user edits while the conversation goes on."""

from collections.abc import Callable
from pathlib import Path

from turnlog.domain.decoding import decode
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
            raise ConfigurationError(f"The system prompt {self._path} is not text. Save it as UTF-8.") from error


def decode_text(content: bytes) -> str:
    """The text with Unix line ends. Raises `UnicodeError` for a binary file."""
    text = decode(content)
    if "\0" in text:
        raise UnicodeError
    return text.replace("\r\n", "\n").replace("\r", "\n")
