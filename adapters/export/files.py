"""Writing and reading export files, a page at a time. Every call blocks."""

import gzip
import io
import json
import os
import tempfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from turnlog.adapters.export import lines
from turnlog.adapters.export.drafts import draft_folder
from turnlog.adapters.urls import hide_passwords
from turnlog.commands.ports.admin import StoredRow
from turnlog.commands.runtime.concurrency import Checkpoint
from turnlog.commands.transfer.staging import Line
from turnlog.domain.errors import InvalidExportError, InvalidInputError, NotFoundError

File = str | os.PathLike[str] | IO[bytes]

_GZIP, _SQLITE = b"\x1f\x8b", b"SQLite format 3\0"
_LONGEST_LINE = 256 * 2**20


def write(to: File, pages: Iterable[list[StoredRow]], checkpoint: Checkpoint) -> int:
    events = 0
    with _writing(to) as file:
        file.write(lines.HEADER)
        for page in pages:
            checkpoint()
            file.write(lines.event_lines(page))
            events += len(page)
        file.write(lines.trailer(events))
        file.flush()
    return events


def read(source: File, checkpoint: Checkpoint) -> Generator[Line, None, None]:
    """The events, each checked. The file is sound only if they come to their end without an error."""
    with _reading(source) as text:
        for line in lines.parse(name_of(source), _lines(name_of(source), text)):
            checkpoint()
            yield line


def name_of(file: File) -> str:
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return name if isinstance(name, str) and name != "<stdin>" else "The input"


def is_export(path: str | os.PathLike[str]) -> bool:
    """Whether this names a file that begins as an export does. It may still be broken further on."""
    return start_of(path).lstrip().startswith("{")


def start_of(path: str | os.PathLike[str]) -> str:
    """The first of a file's text, unpacked and decoded, or nothing if it has none."""
    if not os.path.isfile(path):
        return ""
    with suppress(OSError, EOFError, zlib.error, UnicodeError, InvalidInputError), _reading(path) as text:
        return text.read(4_096)
    return ""


@contextmanager
def _writing(to: File) -> Iterator[IO[bytes]]:
    """A file gets its name only when it is whole, and only its owner may read it."""
    if not isinstance(to, str | os.PathLike):
        yield _binary(to, "write")
        return
    path = Path(os.path.realpath(to))
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder is missing"
        raise InvalidInputError(f"Can't write {hide_passwords(os.fspath(to))}: {cause}.")
    if os.path.exists(to) and not os.path.isfile(to):  # A pipe or a device, which must not be replaced.
        with open(to, "wb") as device:
            yield device
        return
    with suppress(FileNotFoundError), path.open("rb") as old:
        if old.read(len(_SQLITE)) == _SQLITE:
            raise InvalidInputError(f"{to} is a database, and an export would overwrite it. Name another file.")
    with draft_folder(path.parent) as folder:
        handle, draft = tempfile.mkstemp(dir=folder)
        with open(handle, "wb") as file:
            if path.suffix.lower() == ".gz":
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
                    yield cast(IO[bytes], zipped)
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)


class _Rejoined(io.RawIOBase):
    """A stream whose first bytes were read to see what it is. Closing it leaves the stream open."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.start = b""
        while len(self.start) < len(_SQLITE) and (more := file.read(len(_SQLITE))):
            self.start += more
        self._unread = self.start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._file.read(len(buffer))
        self._unread = self._unread[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _reading(source: File) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        if not isinstance(source, str | os.PathLike):
            file = _binary(source, "read")
        elif os.path.isdir(source):
            raise InvalidInputError(f"{source} is a folder. Name an export file.")
        elif os.path.exists(source):
            file = stack.enter_context(open(source, "rb"))
        else:
            raise NotFoundError(f"There is no file {hide_passwords(os.fspath(source))}.")
        raw = _Rejoined(file)
        if raw.start.startswith(_SQLITE):
            raise InvalidInputError(f"{name_of(source)} is a database, not an export. Make one with: turnlog export")
        if raw.start.startswith(_GZIP):
            try:
                raw = _Rejoined(cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=io.BufferedReader(raw)))))
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise InvalidExportError(name_of(source), 1, "the compressed file is cut short or damaged") from None
        encoding = json.detect_encoding(raw.start)
        # A wrong byte is kept, so that its line can be named.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
        yield io.TextIOWrapper(io.BufferedReader(raw, 2**16), encoding, errors)


def _lines(name: str, text: IO[str]) -> Iterator[str]:
    number = 1
    try:
        while line := text.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise InvalidExportError(name, number, f"the line is longer than {_LONGEST_LINE:,} characters")
            yield line
            number += 1
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError):
        raise InvalidExportError(name, number, "the file is cut short or damaged, here or soon after") from None


def _binary(file: object, verb: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, verb):
        raise InvalidInputError(f"An export needs a path or a file in binary mode, not {type(file).__name__}.")
    return cast(IO[bytes], file)
