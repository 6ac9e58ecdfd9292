"""Finding the id column of a table, by its header or by what it holds."""

from collections import Counter
from collections.abc import Callable, Sequence

from turnlog.domain.strategy.errors import IdListError, quoted
from turnlog.domain.strategy.id_lists import tokens as look
from turnlog.domain.strategy.id_lists.tokens import DELIMITERS, Line, Row

_LINES_ABOVE_A_HEADER = 50
_SAMPLE = 200
_MOST_ID_COLUMNS = 20


def ids_by_header(lines: Sequence[Line]) -> tuple[list[str], int] | None:
    """The ids under a header that names them among other columns, and that header's line."""
    for delimiter in _delimiters_in(lines[:_LINES_ABOVE_A_HEADER]):
        sample = look.rows(lines[:_SAMPLE], delimiter)
        for index, header in enumerate(sample[:_LINES_ABOVE_A_HEADER]):
            if len(header.cells) < 2 or all(look.header_rank(cell) is None for cell in header.cells):
                continue
            body = _without_comments(sample[index + 1 :])
            if body and _names_ids(body[0]):
                continue
            column = _named_column(header, body, delimiter)
            if column is not None:
                below = [line for line in lines if line.number > header.number]
                return column_ids(_without_comments(look.rows(below, delimiter)), column), header.number
    return None


def ids_by_content(lines: Sequence[Line], above: Line | None) -> list[str] | None:
    """The ids of a table whose header is missing or says nothing. None where the lines are a plain list."""
    for delimiter in _delimiters_in(lines[:_SAMPLE]):
        sample = look.rows(lines[:_SAMPLE], delimiter)
        if 2 * sum(len(list(filter(None, row.cells))) > 1 for row in sample) < len(sample):
            continue
        header = look.rows([above], delimiter)[0].cells if above and delimiter != " " else []
        headed = len(header) == _width(sample) and sum(map(bool, header)) > 1
        columns = _columns(sample)
        candidates = [index for index, cells in columns.items() if _mostly(_is_id_cell, cells)]
        if not candidates or not (headed or _is_table(sample, columns, candidates)):
            continue
        column = _only_id_column(sample, columns, candidates, header if headed else [])
        if headed or not _series_goes_on(columns, column):
            return column_ids(look.rows(lines, delimiter), column)
    return None


def _series_goes_on(columns: dict[int, list[str]], column: int) -> bool:
    """Whether ids like this column's stand in others too, so that taking it alone would lose them."""
    own = look.tokens(" ".join(columns[column]))
    shapes = {look.shape(token) for token in own if look.is_systematic(token)}
    others = {token for cells in columns.values() for token in look.tokens(" ".join(cells))} - set(own)
    return any(look.shape(token.strip("()")) in shapes for token in others)


def column_ids(body: Sequence[Row], column: int) -> list[str]:
    body = list(body)
    coded = _mostly(_is_id_cell, [row.cell(column) for row in body[:_SAMPLE] if row.cell(column)])
    while body and _is_closing(body[-1], column, coded):
        body.pop()
    ids = []
    for row in body:
        cell = row.cell(column)
        found = look.tokens(cell)
        if not look.is_coded(cell) and look.header_rank(cell) is not None:
            continue  # Files that were joined repeat their header.
        if len(found) > 1 and " " in cell and not all(map(look.is_coded, found)):
            raise look.not_an_id(cell, row.number)
        if column >= len(row.cells) and any(map(look.is_systematic, row.cells)):
            raise IdListError(f"line {row.number} has too few columns to tell which is the id. Complete or remove it.")
        ids += [look.checked(token, row.number) for token in found]
    return ids


def _delimiters_in(lines: Sequence[Line]) -> list[str]:
    return [delimiter for delimiter in DELIMITERS if any(delimiter in line.text for line in lines)]


def _is_closing(row: Row, column: int, coded: bool) -> bool:
    """A total or a remark under the table."""
    filled = [cell for cell in row.cells if cell]
    if _is_id_cell(row.cell(column)):
        return False
    return not filled or look.is_footer(filled[0]) or (coded and len(filled) == 1 and _is_remark(filled[0]))


def _is_remark(text: str) -> bool:
    return " " in text and not look.is_coded(text.split()[0])


def _names_ids(row: Row) -> bool:
    return any(look.header_rank(cell) is not None for cell in row.cells) and not any(map(_is_value, row.cells))


def _is_value(cell: str) -> bool:
    return look.is_systematic(cell) and look.header_rank(cell) is None and not cell[-1].isalpha()


def _named_column(header: Row, body: Sequence[Row], delimiter: str) -> int | None:
    ranks = {index: rank for index, cell in enumerate(header.cells) if (rank := look.header_rank(cell)) is not None}
    if not body:
        return None
    columns, width = _columns(body), _width(body)
    # R leaves the row names' column out of the header.
    shift = int(width == len(header.cells) + 1 and _mostly(str.isdecimal, columns.get(0, [])))
    if width > len(header.cells) + shift and any(index >= len(header.cells) + shift for index in columns):
        return None
    named = {
        index + shift: rank for index, rank in ranks.items() if _mostly(_is_one_word, columns.get(index + shift, []))
    }
    if not named or _is_data(header, columns) or _is_title(header, columns, width, delimiter):
        return None
    if any(_mostly(_is_id_cell, columns[index]) for index in named):
        # Plain numbers can be ids, as Entrez's are, unless they count the rows or serial ids stand beside them.
        serial = any(_mostly(look.is_systematic, columns[index]) for index in named)
        numbers = {
            index for index in named if _are_numbers(columns[index]) and (serial or _counts_rows(columns[index]))
        }
        named = {index: rank for index, rank in named.items() if index not in numbers}
    elif any(_mostly(look.is_systematic, cells) for cells in columns.values()) and all(
        delimiter == " " or rank > 2 or (rank > 0 and _are_numbers(columns[index])) for index, rank in named.items()
    ):
        return None  # The header names only symbols or row numbers, and serial ids stand beside them.
    surest = [index for index, rank in named.items() if rank == min(named.values())]
    if any(columns[index] != columns[surest[0]] for index in surest):
        surest = _without_transcripts(body, surest)
        if len(surest) > 1:
            raise _ambiguous([quoted(header.cell(index - shift)) for index in surest])
    rivals = [index for index in named if named[index] <= 2 and _mostly(look.is_systematic, columns[index])]
    if rivals and named[surest[0]] > 0 and surest[0] not in rivals:
        if delimiter == " ":
            return None  # `Gene ID` was cut in two, so the header's words don't stand above their columns.
        raise _ambiguous([quoted(header.cell(index - shift)) for index in (surest[0], *rivals)])
    return surest[0]


def _is_data(row: Row, columns: dict[int, list[str]]) -> bool:
    """A row such as `PF3D7_0102600,gene`, in which one cell happens to read like a header."""
    return any(
        look.is_coded(cell) and look.shape(cell) in map(look.shape, columns.get(index, []))
        for index, cell in enumerate(row.cells)
    )


def _is_title(row: Row, columns: dict[int, list[str]], width: int, delimiter: str) -> bool:
    """Words such as `Gene IDs` or `Genes, March` above a plain list."""
    plain = all(_mostly(_is_id_cell, cells) for cells in columns.values())
    if delimiter == " ":
        return width != len(row.cells) or (plain and not _apart(list(columns.values())))
    return width == 1 or (plain and len(columns) > 1 and sum(map(bool, row.cells)) < max(len(columns), 2))


def _is_table(sample: Sequence[Row], columns: dict[int, list[str]], candidates: Sequence[int]) -> bool:
    """Whether the columns mean different things, or a list was merely wrapped."""
    others = [cell for index in columns.keys() - set(candidates) for cell in columns[index]]
    if not others:
        return len(sample) > 1 and _apart([columns[index] for index in candidates])
    if all(_is_id_cell(cell) or _is_symbol(cell) for cell in others):
        systematic = [index for index in candidates if all(map(look.is_systematic, columns[index]))]
        return len(sample) > 1 and len(systematic) == 1 and not any(map(look.is_systematic, others))
    return len(sample) > 1 or (len(candidates) == 1 and look.is_systematic(columns[candidates[0]][0]))


def _only_id_column(
    sample: Sequence[Row], columns: dict[int, list[str]], candidates: list[int], header: Sequence[str]
) -> int:
    candidates = [index for index in candidates if not _mostly(look.is_annotation, columns[index])] or candidates
    systematic = [index for index in candidates if _mostly(look.is_systematic, columns[index])]
    candidates = _without_transcripts(sample, systematic or candidates)
    # A column of one value, such as a chromosome's or a dataset's name, is not the list.
    candidates = [index for index in candidates if len(set(columns[index])) > 1] or candidates
    if len(candidates) > 1:
        names = [quoted(header[index]) if index < len(header) else str(index + 1) for index in candidates]
        raise _ambiguous(
            [f"{name} ({quoted(columns[index][0])})" for name, index in zip(names, candidates, strict=True)]
        )
    return candidates[0]


def _without_transcripts(body: Sequence[Row], indexes: Sequence[int]) -> list[int]:
    """Leave out each column that only adds a suffix to another, as transcripts' ids do to genes'."""

    def extends(longer: int, shorter: int) -> bool:
        pairs = [(row.cell(longer), row.cell(shorter)) for row in body if row.cell(longer) and row.cell(shorter)]
        return bool(pairs) and all(a.startswith(b) and a[len(b) : len(b) + 1] in tuple(".-:_") for a, b in pairs)

    return [index for index in indexes if not any(extends(index, other) for other in indexes[:_MOST_ID_COLUMNS])]


def _apart(columns: Sequence[Sequence[str]]) -> bool:
    """Whether some column holds one series of ids that is in no other."""
    columns = [look.tokens(" ".join(cells)) for cells in columns]
    shapes = [set(map(look.shape, cells)) for cells in columns]
    everywhere = Counter(shape for column in shapes for shape in column)
    return len(columns) > 1 and any(
        len(set(cells)) > len(own) and 2 * len(own) <= len(cells) and all(everywhere[shape] == 1 for shape in own)
        for cells, own in zip(columns, shapes, strict=True)
    )


def _ambiguous(names: Sequence[str]) -> IdListError:
    return IdListError(
        f"it is ambiguous: the columns {' and '.join(names[:5])} could each be the ids. "
        "Keep one of them, or head only the right one `gene_id`."
    )


def _columns(body: Sequence[Row]) -> dict[int, list[str]]:
    """The filled cells of each column that has any."""
    columns: dict[int, list[str]] = {}
    for row in body:
        for index, cell in enumerate(row.cells):
            if look.tokens(cell):
                columns.setdefault(index, []).append(cell)
    return dict(sorted(columns.items()))


def _width(body: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in body).most_common(1)[0][0]


def _without_comments(body: Sequence[Row]) -> list[Row]:
    return [row for row in body if not look.is_comment(row.cell(0))]


def _mostly(test: Callable[[str], bool], cells: Sequence[str]) -> bool:
    return 2 * sum(map(test, cells)) > len(cells)


def _is_id_cell(cell: str) -> bool:
    found = look.tokens(cell)
    return bool(found) and all(map(look.is_coded, found))


def _is_one_word(cell: str) -> bool:
    return look.could_be_id(cell) or _is_id_cell(cell)


def _is_symbol(cell: str) -> bool:
    return look.could_be_id(cell) and cell[0].isalpha() and (cell.isupper() or "-" in cell)


def _counts_rows(cells: Sequence[str]) -> bool:
    return any(cells == [str(first + row) for row in range(len(cells))] for first in (0, 1))


def _are_numbers(cells: Sequence[str]) -> bool:
    return _mostly(str.isdecimal, cells)
