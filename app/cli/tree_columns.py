"""The columns of a list of turns that say whose child each is, and what it waits for."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from turnlog.cli.terminal import one_line

if TYPE_CHECKING:
    from turnlog.commands.debugging.outline import Awaited

_LONGEST_CELL = 100


def tree_columns(
    operation_ids: Sequence[str], parents: Mapping[str, str | None], awaited: Mapping[str, Collection["Awaited"]]
) -> dict[str, list[str]]:
    """Each heading with its cells. A column that would be empty is left out."""
    columns = {
        "child of": [parents.get(key) or "" for key in operation_ids],
        "waits for": [_cell(awaited.get(key, ())) for key in operation_ids],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _cell(calls: Collection["Awaited"]) -> str:
    """First those that someone can act on."""
    return one_line(", ".join(map(str, sorted(calls, key=lambda call: call.kind == "child"))), _LONGEST_CELL)
