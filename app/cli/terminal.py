"""Writing to a terminal. Stored text comes from users and models, so none of it may act as a control code."""

import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from turnlog.adapters.urls import hide_passwords
from turnlog.cli.hints import password_advice, pasteable

if TYPE_CHECKING:
    from rich.console import Console

# Controls but tab and newline; the bidi overrides and isolates; line separators; lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DIM, _PLAIN = "\x1b[2m", "\x1b[0m"


def safe(text: str) -> str:
    """Show control characters as escapes. It works a character at a time, so it suits streamed chunks too.

    Carriage returns are dropped: before a newline they add nothing, and alone they would overwrite the line.
    """
    return _UNSAFE.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    """`safe` text on one line, cut to `width` characters."""
    line = " ".join(safe(text).split())
    return line if width is None or len(line) <= width else f"{line[: max(width - 3, 0)]}..."


def prepare_streams() -> None:
    """Let a terminal that lacks a character show an escape for it, and let a closed stream swallow output."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def sentence(text: str) -> str:
    """A message of ours on one line, with its hints completed. They come last, since a path may hold two spaces."""
    return pasteable(one_line(text))


def say(text: str = "") -> None:
    """Print a result."""
    print(safe(text), flush=True)


def note(text: str) -> None:
    """Print a line of our own words on stderr, with its hints completed. Quote users' text in it with `repr`."""
    print(sentence(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    """Print an error. It may quote an argument, such as a DSN that was typed in the wrong place."""
    note(f"turnlog: {hide_passwords(text)}{password_advice(text)}")


def print_json(value: Any, *, indent: int | None = None, file: TextIO | None = None) -> None:
    """Print JSON that reads back the same on any terminal. Times become ISO 8601, and decimals strings."""
    is_utf8 = ((file or sys.stdout).encoding or "").lower().replace("-", "") == "utf8"
    text = json.dumps(value, ensure_ascii=not is_utf8, indent=indent, default=_jsonable)
    print(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text), file=file, flush=True)


@contextlib.contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Gives the only way to stdout. What a user's code prints goes to stderr, also from a subprocess or at exit."""
    ours, is_real = sys.stdout, sys.stdout is sys.__stdout__
    with contextlib.ExitStack() as stack:
        if is_real:
            ours.flush()
            ours = stack.enter_context(open(os.dup(ours.fileno()), "w", encoding=ours.encoding, errors=ours.errors))
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield ours


def _jsonable(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def console(*, stderr: bool = False) -> "Console":
    """A rich console that reads no markup or emoji codes in strings. Pass stored text through `safe` first."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """Print aligned columns, a row a line and never cut, so that ids can be copied. `right` names numeric columns."""
    from rich.cells import cell_len

    lines = [list(headers), *([one_line("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = []
        for header, cell, width in zip(headers, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if header in right else cell + padding)
        print("  ".join(padded).rstrip())


class StreamPrinter:
    """Prints an answer as it arrives: its text on stdout, and reasoning and remarks dimmed on stderr."""

    def __init__(self) -> None:
        self._open_line: TextIO | None = None

    def text(self, chunk: str) -> None:
        self._write(sys.stdout, safe(chunk))

    def reasoning(self, chunk: str) -> None:
        self._write(sys.stderr, safe(chunk))

    def remark(self, line: str, *, ours: bool = False) -> None:
        """Hints are completed only in a line that is `ours`."""
        self.end_line()
        self._write(sys.stderr, (sentence(line) if ours else one_line(line)) + "\n")

    def end_line(self) -> None:
        stream, self._open_line = self._open_line, None
        if stream:
            print(file=stream, flush=True)

    def _write(self, stream: TextIO, text: str) -> None:
        if not text:
            return
        if self._open_line is not stream:
            self.end_line()
        dimmed = stream is sys.stderr and _takes_styles(stream)
        stream.write(f"{_DIM}{text}{_PLAIN}" if dimmed else text)
        stream.flush()
        self._open_line = None if text.endswith("\n") else stream


def _takes_styles(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
