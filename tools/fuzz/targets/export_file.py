"""The reader of export files."""

import gzip
import io
import json
from collections.abc import Iterator
from pathlib import Path

from tools.fuzz.target import Target, chance_of
from turnlog.adapters.export import files, lines
from turnlog.commands.ports.admin import StoredRow
from turnlog.domain.errors import InvalidExportError, InvalidInputError
from turnlog.domain.events.catalog import EVENT_CLASSES

_FIXTURES = Path(__file__).resolve().parents[3] / "tests" / "fixtures"


class _Pipe(io.BytesIO):
    """Gives a few bytes at a time."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size, 1 + self.tell() % 97) if size and size > 0 else size)


def check(data: bytes) -> None:
    rows = _read(io.BytesIO(data))
    assert _read(_Pipe(data)) == rows, "the size of the reads changes the result"
    if rows is None:
        return
    written = io.BytesIO()
    files.write(written, [rows], lambda: None)
    export = written.getvalue()
    assert len(export.decode().splitlines()) == len(rows) + 2, "an event is not one line to every reader"
    assert _read(io.BytesIO(export)) == rows, "what was exported does not read back"
    chance = chance_of(data)
    packed = chance.choice([export, gzip.compress(export)])
    assert _read(io.BytesIO(packed[: chance.randrange(len(packed) - 1)])) is None, "a cut file passes"


def _read(file: io.BytesIO) -> list[StoredRow] | None:
    try:
        return [line.row for line in files.read(file, lambda: None)]
    except (InvalidExportError, InvalidInputError):
        return None


def frozen_lines() -> Iterator[list[bytes]]:
    """The events of each export that the tests keep."""
    for path in sorted(_FIXTURES.glob("*/export.jsonl")):
        yield path.read_bytes().splitlines(keepends=True)[1:-1]


def seeds() -> list[bytes]:
    """An export for each type of event, and one in each other form that is read."""
    events = sorted((line for export in frozen_lines() for line in export), key=len, reverse=True)
    shortest = {json.loads(line)["type"]: line for line in events}
    exports = [lines.HEADER + line + lines.trailer(1) for line in shortest.values()]
    return [*exports, exports[-1] * 2, gzip.compress(exports[-1], mtime=0), exports[-1].decode().encode("utf-16")]


TARGET = Target(check, seeds, [*EVENT_CLASSES, "internal", "end", "0001-01-01T00:00+23:59"], is_json_lines=True)
