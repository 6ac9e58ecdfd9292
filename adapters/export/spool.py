"""Keeping an import's batches until it has the log's lock. Every call blocks."""

import marshal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from turnlog.commands.ports.admin import StoredRow
from turnlog.commands.transfer.staging import Batch, Line
from turnlog.domain.events.base import Identity


@contextmanager
def spooled(batches: Iterable[Batch]) -> Iterator[Iterator[Batch]]:
    """The same batches, once all have come. Their file has no name, so it goes with the process however that ends."""
    with tempfile.TemporaryFile() as spool:
        for lines, identities in batches:
            numbers, rows = [line.number for line in lines], [tuple(line.row) for line in lines]
            data = marshal.dumps((numbers, rows, {number: tuple(found) for number, found in identities.items()}))
            spool.write(len(data).to_bytes(8) + data)
        spool.seek(0)
        yield _read(spool)


def _read(spool: IO[bytes]) -> Iterator[Batch]:
    while size := spool.read(8):
        numbers, rows, identities = marshal.loads(spool.read(int.from_bytes(size)))
        lines = list(map(Line, numbers, map(StoredRow._make, rows)))
        yield Batch(lines, {number: Identity(*found) for number, found in identities.items()})
