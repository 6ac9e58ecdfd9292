"""Lists of ids, however they were saved. What can be read in two ways is refused with its cause."""

from typing import NamedTuple

from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_lists.decoding import decode
from turnlog.domain.strategy.id_lists.layout import ids_by_layout
from turnlog.domain.strategy.id_lists.tables import ids_by_header
from turnlog.domain.strategy.id_lists.tokens import Line, is_comment, numbered_lines, unique


class IdList(NamedTuple):
    ids: list[str]
    """Each once, as first spelled. Letter case does not tell ids apart."""
    note: str
    """What stands above the ids, such as a title."""


def read_ids(content: str | bytes, source: str) -> IdList:
    """`source` names the file or field, for messages."""
    try:
        lines = numbered_lines(decode(content))
        found = ids_by_header(lines)
        if found is None:
            found = ids_by_layout([line for line in lines if not is_comment(line.text)], source)
    except IdListError as error:
        raise IdListError(f"Can't read the ids in {source}: {error}") from None
    ids, first_line = found
    return IdList(unique(ids), _note([line for line in lines if line.number < first_line]))


def _note(lines: list[Line]) -> str:
    return " ".join(filter(None, (line.text.strip("#/\"',;\t ") for line in lines[:5])))[:500]
