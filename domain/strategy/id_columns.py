"""Finds the column of a table that holds the ids."""

import csv
import re

from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_tokens import (
    DATABASE,
    GENE,
    ID,
    INTERVAL,
    NOT_A_RECORD,
    SAMPLE,
    SYMBOL,
    UNNAMED,
    Lines,
    has_prose,
    has_serial,
    header_rank,
    is_coded,
    most,
    shape,
    tokenize,
)

_BED_NAME = 3
_CHROMOSOME_NAME = re.compile(r"[Cc]hr(\d+[LR]?|[IVX]+|[YMZW]|MT)")  # In capitals, CHR11 is a gene.


def id_column(lines: Lines, header: str, *, is_named: bool) -> tuple[int, Lines] | None:
    """The number and the cells of a table's id column. None for a plain list, however it is wrapped."""
    sample = dict(list(lines.items())[:SAMPLE])
    if sample and all(map(INTERVAL.fullmatch, sample.values())) and not is_named:
        return _BED_NAME + 1, _bed_names(lines)
    for delimiter in "\t,;| ":
        if not any(delimiter in line for line in sample.values()):
            continue
        rows = _rows(sample, delimiter)
        spaced = re.sub(r"(?i)(?<=\w) (?=(ids?|names?|symbols?)\b)", "_", header) if delimiter == " " else header
        names = _rows({0: spaced}, delimiter).get(0, [])
        if delimiter == " " and min(map(header_rank, names), default=0) > DATABASE:
            names = []  # A title's words do not stand above columns.
        column = _choose(rows, names if len(names) > 1 else [], delimiter)
        if column is not None:
            rows = _rows(lines, delimiter)
            if short := _row_with_stray_id(rows, column):
                raise IdListError(f"line {short} has too few columns: {quoted(lines[short])}. Complete or remove it.")
            cells = {n: row[column] if column < len(row) else "" for n, row in rows.items()}
            if not is_named and all(map(_CHROMOSOME_NAME.fullmatch, cells.values())):
                raise IdListError(f"column {column + 1} holds chromosomes. Head the column of ids `gene_id`.")
            return column + 1, cells
    return None


def _bed_names(lines: Lines) -> Lines:
    rows = {n: line.strip().split("\t" if "\t" in line else None) for n, line in lines.items()}
    if bare := next((n for n, row in rows.items() if len(row) <= _BED_NAME), None):
        raise IdListError(f"line {bare} is an interval with no name: {quoted(lines[bare])}. Put an id in column 4.")
    return {n: row[_BED_NAME] for n, row in rows.items()}


def _row_with_stray_id(rows: dict[int, list[str]], column: int) -> int | None:
    """A row that ends before the id column has no id, unless one of its cells is more like that column than its own."""
    short = {n: row for n, row in rows.items() if len(row) <= column}
    whole = [row for row in rows.values() if len(row) > column][:SAMPLE] if short else []
    styles = [{_style(row[i]) for row in whole} for i in range(column + 1)]
    for number, row in short.items():
        if any(_style(cell) in styles[column] - styles[i] for i, cell in enumerate(row) if tokenize(cell)):
            return number
    return None


def _style(cell: str) -> tuple[bool, ...]:
    return has_serial(cell), cell.isdecimal(), cell.isupper() or is_coded(cell), " " in cell


def _choose(rows: dict[int, list[str]], names: list[str], delimiter: str) -> int | None:
    """The index of the id column, by its name or else by what it holds. None if the rows are no table."""
    table = list(rows.values())
    width = sorted(map(len, table))[len(table) // 2]
    indexes = range(min(width, max(SAMPLE, len(names) + 1)))
    filled = {i: [row[i] for row in table if i < len(row) and tokenize(row[i])] for i in indexes}
    columns = {i: cells for i, cells in filled.items() if cells}
    if (
        names
        and len(names) == width - 1
        and (min(map(header_rank, names)) > DATABASE or most(str.isdecimal, filled[0]))
    ):
        names = ["", *names]  # R writes no name above its row names.
    names = names if len(names) == width or (len(names) > width and delimiter != " ") else []
    if not names and not most(lambda row: sum(map(bool, row)) > 1, table):
        return None
    found = [i for i in columns if most(_holds_ids, columns[i])]
    serial = [i for i in found if most(has_serial, columns[i])]
    is_pair = not names and delimiter != " " and len(table) == 1 and len(columns) == 2
    if is_pair and (column := _id_of_a_pair(columns, found, serial, is_tabbed=delimiter == "\t")) is not None:
        return column
    choice = _by_name(names, columns, found, serial) if names else []
    if not choice and found and (sum(map(bool, names)) > 1 or _differ(columns, found, serial)):
        choice = serial or [i for i in found if not _are_lower_words(columns[i])] or found
        # A column that repeats itself, such as a chromosome's or a direction's, is not the list.
        least = {i: 1 if most(is_coded, columns[i]) else len(table) / 2 for i in choice}
        choice = [i for i in choice if len(set(columns[i])) > least[i]] or choice
    if not choice and len(names) == width and delimiter != " " and min(map(header_rank, names)) <= SYMBOL:
        # The header names a column that holds few ids or none. Its numbers must not pass for a wrapped list.
        return min(range(width), key=lambda i: header_rank(names[i]))
    # A transcript's id is its gene's with a suffix. A second copy of a column is no rival either.
    choice = [i for i in choice if not any(_extends(columns[i], columns[j], or_equals=i > j) for j in choice[:20])]
    if len(choice) > 1:
        rivals = [quoted(names[i]) if names else f"{i + 1} ({quoted(columns[i][0])})" for i in choice[:5]]
        raise IdListError(
            f"it is ambiguous: the columns {' and '.join(rivals)} on line {min(rows)} and below could each be the ids. "
            "Keep one of them, or head only the right one `gene_id`."
        )
    return choice[0] if choice else None


def _id_of_a_pair(columns: dict[int, list[str]], found: list[int], serial: list[int], *, is_tabbed: bool) -> int | None:
    """In a lone row of two cells, an id beside its symbol. With a comma, only a word is taken for a label."""
    surest = serial or found
    if len(surest) != 1 or any(len(tokenize(cell)) != 1 for [cell] in columns.values()):
        return None
    [other] = [cell for i, [cell] in columns.items() if i not in surest]
    return surest[0] if is_tabbed or (serial and other.isalpha() and not other.isupper()) else None


def _by_name(names: list[str], columns: dict[int, list[str]], found: list[int], serial: list[int]) -> list[int]:
    """The columns whose names most surely say that they hold the ids."""
    ranks = {}
    for i, cells in columns.items():
        rank = header_rank(names[i])
        counts_rows = cells[0] in ("0", "1") and cells == [str(int(cells[0]) + n) for n in range(len(cells))]
        # Numbers can be ids, as Entrez's are, but a vague name does not put them before other ids.
        is_outranked = most(str.isdecimal, cells) and (found if rank >= SYMBOL else rank and serial)
        # A database's name alone may head a cross-reference, so it counts only if no other column has serial ids.
        is_outranked = [j for j in serial if j != i] if rank == DATABASE else is_outranked
        if rank <= UNNAMED and most(lambda cell: ID.fullmatch(cell) or _holds_ids(cell), cells):
            ranks.update({} if counts_rows or is_outranked else {i: rank})
    best = min(ranks.values(), default=UNNAMED)
    choice = [i for i in ranks if ranks[i] == best]
    if best == 0 or set(choice) & set(serial):
        return choice
    return [] if serial and best > GENE else choice + [i for i in serial if ranks.get(i, UNNAMED) <= GENE]


def _differ(columns: dict[int, list[str]], found: list[int], serial: list[int]) -> bool:
    """Whether columns under no header mean different things, or are one list that was wrapped."""
    tokens = {i: tokenize(" ".join(cells)) for i, cells in columns.items()}
    shapes = {i: set(map(shape, tokens[i])) for i in columns}
    with_serials = [i for i in columns if any(map(has_serial, tokens[i]))]
    if len(columns[found[0]]) < 2:
        return len(found) < len(columns) and with_serials == serial and sum(len(tokens[i]) for i in serial) == 1
    for i in found:
        is_series = len(shapes[i]) == 1 and len(set(tokens[i])) > (1 if i in serial else 2)
        is_series |= with_serials == [i] and len(tokens[i]) > 1 and all(map(has_serial, tokens[i]))
        if is_series and len(columns) > 1 and not any(shapes[i] & shapes[j] for j in shapes if j != i):
            return True
    has_capitals = tokens == columns and any(all(map(str.isupper, cells)) for cells in columns.values())
    return len(found) < len(columns) or (has_capitals and any(_are_lower_words(columns[i]) for i in found))


def _are_lower_words(cells: list[str]) -> bool:
    return len(cells) > 1 and all(cell.isalpha() and cell.islower() for cell in cells)


def _rows(lines: Lines, delimiter: str) -> dict[int, list[str]]:
    numbers, texts = list(lines), [(text.strip() if delimiter == " " else text) + "\n" for text in lines.values()]
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        ends = [(row, reader.line_num) for row in reader]
    except csv.Error:  # Line by line, so that a stray quote does not swallow the lines below it.
        rows = (
            next(csv.reader([text], delimiter=delimiter)) if '"' in text else text.split(delimiter) for text in texts
        )
        ends = [(row, end) for end, row in enumerate(rows, 1)]
    starts = [0, *(end for _, end in ends)]
    return {numbers[at]: [cell.strip('=" \n') for cell in row] for at, (row, _) in zip(starts, ends, strict=False)}


def _holds_ids(cell: str) -> bool:
    own = tokenize(cell)
    if has_prose(cell) or (
        len(own) > 1 and any(token.isalpha() and token.islower() and len(token) > 3 for token in own)
    ):
        return False
    return all(ID.fullmatch(token) and not NOT_A_RECORD.fullmatch(token) for token in own)


def _extends(longer: list[str], shorter: list[str], *, or_equals: bool) -> bool:
    joints = [*".:_-", ""] if or_equals else [*".:_-"]
    return all(a.startswith(b) and a[len(b) : len(b) + 1] in joints for a, b in zip(longer, shorter, strict=False))
