"""Reads the ids in a saved list or table. What could be read in two ways is refused, with its line and a fix."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from turnlog.domain.decoding import decode
from turnlog.domain.strategy.errors import IdListError, quoted

Lines = dict[int, str]
"""Text by its line number."""

_SAMPLE = 200
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF", b"{\\rtf", b"\x89PNG", b"\xff\xd8\xff", b"\x1f\x8b")
_TYPESET = str.maketrans("“”„‘’‐‑–−、", '"""\'\'----,', "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a")
_BLANK = re.compile(r"[\s,;|\"'\[\]:=*_-]*|\"?sep=.\"?[\s,;]*|```\w*", re.I)
_MARKUP = re.compile(
    r"^\s*([-*•]|\d+[.)]|\[\d+\]) +"  # A bullet
    r"|^[a-zA-Z ]+: +(?=[A-Z]{2}|\S*[\d(])(?=(\d*[a-zA-Z][\w.()'-]*+[,;\s]*+){2,}$)"  # A label before ids
    r"|(?<=[^\s,;])\s+# [^\t\"]*$"  # A comment after them
    r"|^([\w.]+ *(<-|=) *)?c\((?=[\"'])|(?<=[\"'])\)$"  # R's c("...")
)
_COMMENT = re.compile(r"[\"'\s]*(#(?!N/A)|//)", re.I)
_FOOTER = re.compile(
    r"\W*((grand )?totals?|count|sum|end|n ?=|\d+ (rows?|genes?|ids?|records?|results?))(?![\w-])", re.I
)
_TOKEN = re.compile(r"(?:\([^\s,;|\"()]*\)|[^\s,;|\"\[\]])+")
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "--", ".", "=", ""})
_ID = re.compile(r"(?=.*[a-zA-Z0-9])\w([\w.:+@/'-]|\([\w\[\].+-]+\))*")
# A database's id, such as PF3D7_0102600 or YAL001C. Numbered symbols, such as CG1234, mix freely with other symbols.
_SERIAL = re.compile(
    r"(?!(cg|cr|gm|kiaa|linc|olfr)\d|.*rik$|[a-z_]+_20\d\d$)(?=.*[a-z])[\w.:-]*(\d{4}|[_.]\d\d(?![a-z])|\d{3}[wc]\b)",
    re.I,
)
_NOT_A_RECORD = re.compile(r"[\d.,:/+-]+(e[-+]?\d+)?%?|\d{4}-\d\d-\d\dt.*|(GO:|EC:|IPR|chr\w+:)\d.*|PF\d{5}", re.I)
_DAMAGED = re.compile(r"\d\d?-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-\d+)?|\d\.\d+e\+\d+", re.I)
_PLAIN_ID = re.compile(r"[a-zA-Z]\w*\d", re.ASCII)  # Most ids, which need no closer look.
_NO_ID = re.compile(r"\d+\.\d+(e-\d+)?|[A-Z]{30,}|.*\d{4}\(.*")  # A score, a sequence, or an id with a remark
_YEAST_PAIR = re.compile(r"[A-Z]{3}\d,\d")  # ARG5,6 is one gene.
_PROSE = re.compile(r"[A-Za-z][a-z]{5,}\W?|(?i:the|of|and|are|this|in|for|with|from|my|list|genes|table|about)")
_WORD = re.compile(r"[^\W\d][^\d()]*(_v\d+|20\d\d)?")
# Names of an id column, the surest first. The last stand for no name: R's and pandas' defaults, and row names.
_HEADERS = (
    r"(ensembl|veupathdb)? ?gene ?(source|stable)? ?(ids?|identifiers?)|locus ?(tags?|ids?)",
    r"ids?|identifiers?|accessions?( numbers?)?|source ?id|primary ?key|systematic ?(name|id)",
    r"genes?( ?list)?|locus|loci|orfs?",
    r"(?!sample|patient)[a-z ]+ (ids?|identifiers?|accessions?)|(entrez|ensembl|uniprot|refseq)id",
    r"(gene ?|hgnc |mgi )?(symbols?|names?)",
    r"entrez|ensembl|uniprot|refseq|hgnc",
    r"x|0|v1|(column|sheet|list|table) ?\d\d?|",
)
_UNNAMED_HEADER = re.compile(r"[,;\t]0([,;\t]\d\d?)*|(\"\")?[,;\t].*\b(baseMean|logFC|p_?val\w*|padj)\b.*")
_GENE, _SYMBOL, _DATABASE, _UNNAMED = 2, 4, 5, 6


class IdList(NamedTuple):
    ids: list[str]
    """Each once, as first spelled. Letter case does not tell ids apart."""
    note: str
    """What stands above the ids, such as a title."""
    skipped: Lines
    """Titles, headers, totals and missing values. Comments and blank lines are not counted."""
    column: int | None
    """The table's column that was read, from 1."""

    def report(self, source: str) -> str:
        """What was left out, for the user. Empty if there are ids and nothing but ids."""
        lines = [f"line {number} ({quoted(text)})" for number, text in self.skipped.items()]
        more = f" and {len(lines) - 5} more" if len(lines) > 5 else ""
        empty = "" if self.ids else f"{source} holds no ids. "
        column = f"Only column {self.column} of {source} was read. " if self.column else ""
        return (empty + column + (f"Skipped in {source}: {', '.join(lines[:5])}{more}." if lines else "")).strip()


def read_ids(content: str | bytes, source: str) -> IdList:
    """Read a list or a table, or raise `IdListError`. `source` names the file or field, for messages."""
    try:
        if isinstance(content, bytes) and content.startswith(_NOT_TEXT):
            raise IdListError("it is a workbook, a document, an image or an archive. Save it as CSV or plain text.")
        return _read(content if isinstance(content, str) else decode(content, strict=False))
    except UnicodeError as error:
        raise IdListError(f"Can't read the ids in {source}: {error}. Save it as CSV in UTF-8.") from None
    except (IdListError, csv.Error) as error:
        raise IdListError(f"Can't read the ids in {source}: {error}") from None


def unique(ids: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for record_id in ids:
        spellings.setdefault(record_id.casefold(), record_id)
    return list(spellings.values())


def _read(text: str) -> IdList:
    text = unicodedata.normalize("NFKC", text.rstrip("\0")).translate(_TYPESET)
    lines = {n: _MARKUP.sub("", line) for n, line in enumerate(text.splitlines(), 1) if not _BLANK.fullmatch(line)}
    if "\0" in next(iter(lines.values()), ""):
        raise UnicodeError("it is not text, or is cut short")
    body = [(n, line) for n, line in lines.items() if not _COMMENT.match(line)]
    skipped: Lines = {}
    while len(body) > 1 and _is_footer(body[-1][1], [line for _, line in body[-20:-1]]):
        skipped.update([body.pop()])
    top = ""
    while body and _is_title(*body[0], top, [line for _, line in body[1:_SAMPLE]]):
        number, top = body.pop(0)
        skipped[number] = top
    above = [line for n, line in lines.items() if not body or n < body[0][0]]
    header = above[-1] if above else ""
    is_named = _is_header(header, [])
    skipped |= {n: line for n, line in body if is_named and line == header}  # Joined files repeat their header.
    cells = {n: line for n, line in body if n not in skipped}
    if header.startswith(">") or (_COMMENT.match(header) and not is_named):
        header = ""
    column, cells = _id_column(cells, header) or (None, cells)
    ids = _checked(cells, skipped, is_named=is_named, is_column=column is not None)
    note = " ".join(filter(None, (line.strip("#/>\"',;\t ") for line in above[:5])))[:500]
    return IdList(unique(ids), note, dict(sorted(skipped.items())), column)


def _is_footer(line: str, above: list[str]) -> bool:
    own = _tokens(line)
    if any(map(_SERIAL.match, own)):
        return False
    is_set_apart = _most(_has_serial, above) or any(
        all(mark in row and mark not in line for row in above) for mark in "\t,;"
    )
    if _FOOTER.match(line):
        return is_set_apart or len(own) > 1 or line.strip() == "Total"
    return is_set_apart and " " in line.strip() and not _is_coded(own[0] if own else "") and _is_prose(line)


def _is_title(number: int, line: str, above: str, below: list[str]) -> bool:
    """Whether the top line is a title or a header. In doubt it is refused."""
    own = _tokens(line)
    if not own or line.startswith(">") or _UNNAMED_HEADER.fullmatch(line):
        return True
    if _is_header(line, below):
        symbols = [name for name in own[1:] if name.isupper() and (_is_coded(name) or not line.isupper())]
        if below or not (
            any(map(_is_coded, symbols)) or _most(lambda name: _is_coded(name) or name in symbols, own[1:])
        ):
            return True
        doubt = "a row of ids, or the header of an empty table. Put the ids on the lines below their header"
    else:
        header = next((row for row in below[:20] if row != above and _is_header(row, [line, *below])), "")
        if not below or _has_serial(own[0]) or (_is_header(above, below) and not header and len(_cells(above)) > 1):
            return False
        if len(own) > 1:
            verdict = _is_title_row(line, header, below)
        elif header and not line.isupper() and (header == below[0] or " " in below[0]):
            verdict = True
        else:
            verdict = not _is_header(above, below) and _is_title_word(own[0], _tokens("\n".join(below)))
        if verdict is not None:
            return verdict
        doubt = "a title or an id. Start a title with #, or put the header `id` above the ids"
    raise IdListError(f"it is ambiguous: {quoted(line.strip())} on line {number} could be {doubt}.")


def _is_title_word(word: str, rest: list[str]) -> bool | None:
    """A title can't be an id, or is not in capitals and lacks a prefix that all the ids below share. None is doubt."""
    if not _ID.fullmatch(word) or word.endswith(":") or not rest:
        return bool(rest)
    is_word, is_serial = bool(_WORD.fullmatch(word)), all(_SERIAL.match(id_) or id_.isdecimal() for id_ in rest)
    prefixes = {_shape(id_)[:2] for id_ in rest}
    is_series = is_serial or (len(prefixes) == 1 < len(rest) and all(map(_is_coded, rest)))
    lacks_prefix = is_series and _shape(word)[:2] not in prefixes
    if word.isupper() or word.isdecimal():
        return None if is_word and is_serial else False
    if is_serial and (lacks_prefix or is_word):
        return is_word or None
    in_capitals = all(map(str.isupper, rest))
    if lacks_prefix and is_word:
        return len(word) > (4 if in_capitals else 6) or None
    return None if is_word and (in_capitals or len(word) > max(6, *map(len, rest))) else False


def _is_title_row(line: str, header: str, below: list[str]) -> bool | None:
    """A line of several words is a title if it is unlike the last line, which holds ids. None is doubt."""
    own, cells, last, last_cells = _tokens(line), _cells(line), _tokens(below[-1]), _cells(below[-1])
    is_phrase = len(cells) == 1 or " " in cells[0]
    is_row = len(cells) == len(last_cells) and not is_phrase
    is_alike = _is_coded(cells[0]) or [*map(_shape, cells[1:])] == [*map(_shape, last_cells[1:])]
    if _most(_is_coded, own) or _shape(line) == _shape(below[-1]) or (is_row and is_alike):
        return False
    if header and (is_phrase or len(cells) != len(_cells(header)) or min(map(_rank, _cells(header))) < _GENE):
        return True
    if _most(_has_serial, below) and not _has_serial(line):
        if is_row and any(map(_NOT_A_RECORD.fullmatch, own)):
            return False
        return is_phrase or not own[0].isupper() or _is_prose(line) or None
    if any(map(_NOT_A_RECORD.fullmatch, last)) and not any(map(_NOT_A_RECORD.fullmatch, own)) and len(last) > 1:
        # Words above numbers name the columns, unless this row's numbers are missing.
        return len(own) >= max(len(cells), len(last_cells) - 1) and not (own[0].isupper() and not line.isupper())
    if not is_phrase:
        is_odd = _is_prose(cells[0]) and not any(_is_prose(cell) for row in below for cell in _cells(row)[:1])
        return is_odd and (all(map(_is_prose, cells)) or None)
    if _is_coded(own[0]):
        return False
    if _is_prose(line) and not _is_prose(below[-1]):
        return True
    is_words = all(map(str.isalpha, own)) and all(len(_tokens(row)) == 1 for row in below)
    return None if is_words and not (line.isupper() and max(map(len, own)) < 6) else False


def _id_column(lines: Lines, header: str) -> tuple[int, Lines] | None:
    """The number and the cells of a table's id column. None for a plain list, however it is wrapped."""
    sample = dict(list(lines.items())[:_SAMPLE])
    for delimiter in "\t,;| ":
        if not any(delimiter in line for line in sample.values()):
            continue
        rows = _rows(sample, delimiter)
        spaced = re.sub(r"(?i)(?<=\w) (?=(ids?|names?|symbols?)\b)", "_", header) if delimiter == " " else header
        names = _rows({0: spaced}, delimiter).get(0, [])
        if delimiter == " " and min(map(_rank, names), default=0) > _DATABASE:
            names = []  # A title's words do not stand above columns.
        column = _choose(rows, names if len(names) > 1 else [], is_spaced=delimiter == " ")
        if column is not None:
            rows = _rows(lines, delimiter)
            if short := next((n for n, row in rows.items() if len(row) <= column), None):
                raise IdListError(f"line {short} has too few columns: {quoted(lines[short])}. Complete or remove it.")
            return column + 1, {n: row[column] for n, row in rows.items()}
    return None


def _choose(rows: dict[int, list[str]], names: list[str], *, is_spaced: bool) -> int | None:
    """The index of the id column, by its name or else by what it holds. None if the rows are no table."""
    table = list(rows.values())
    width = sorted(map(len, table))[len(table) // 2]
    indexes = range(min(width, max(_SAMPLE, len(names) + 1)))
    filled = {i: [row[i] for row in table if i < len(row) and _tokens(row[i])] for i in indexes}
    columns = {i: cells for i, cells in filled.items() if cells}
    if names and len(names) == width - 1 and (min(map(_rank, names)) > _DATABASE or _most(str.isdecimal, filled[0])):
        names = ["", *names]  # R writes no name above its row names.
    names = names if len(names) == width or (len(names) > width and not is_spaced) else []
    if not names and not _most(lambda row: sum(map(bool, row)) > 1, table):
        return None
    found = [i for i in columns if _most(_holds_ids, columns[i])]
    serial = [i for i in found if _most(_has_serial, columns[i])]
    choice = _by_name(names, columns, found, serial) if names else []
    if not choice and found and (sum(map(bool, names)) > 1 or _differ(columns, found, serial)):
        choice = serial or [i for i in found if not _are_lower_words(columns[i])] or found
        # A column that repeats itself, such as a chromosome's or a direction's, is not the list.
        least = {i: 1 if _most(_is_coded, columns[i]) else len(table) / 2 for i in choice}
        choice = [i for i in choice if len(set(columns[i])) > least[i]] or choice
    # A transcript's id is its gene's with a suffix. A second copy of a column is no rival either.
    choice = [i for i in choice if not any(_extends(columns[i], columns[j], or_equals=i > j) for j in choice[:20])]
    if len(choice) > 1:
        rivals = [quoted(names[i]) if names else f"{i + 1} ({quoted(columns[i][0])})" for i in choice[:5]]
        raise IdListError(
            f"it is ambiguous: the columns {' and '.join(rivals)} on line {min(rows)} and below could each be the ids. "
            "Keep one of them, or head only the right one `gene_id`."
        )
    return choice[0] if choice else None


def _by_name(names: list[str], columns: dict[int, list[str]], found: list[int], serial: list[int]) -> list[int]:
    """The columns whose names most surely say that they hold the ids."""
    ranks = {}
    for i, cells in columns.items():
        rank = _rank(names[i])
        counts_rows = cells[0] in ("0", "1") and cells == [str(int(cells[0]) + n) for n in range(len(cells))]
        # Numbers can be ids, as Entrez's are, but a vague name does not put them before other ids.
        is_outranked = _most(str.isdecimal, cells) and (found if rank >= _SYMBOL else rank and serial)
        # A database's name alone may head a cross-reference, so it counts only if no other column has serial ids.
        is_outranked = [j for j in serial if j != i] if rank == _DATABASE else is_outranked
        if rank <= _UNNAMED and _most(lambda cell: _ID.fullmatch(cell) or _holds_ids(cell), cells):
            ranks.update({} if counts_rows or is_outranked else {i: rank})
    best = min(ranks.values(), default=_UNNAMED)
    choice = [i for i in ranks if ranks[i] == best]
    if best == 0 or set(choice) & set(serial):
        return choice
    return [] if serial and best > _GENE else choice + [i for i in serial if ranks.get(i, _UNNAMED) <= _GENE]


def _differ(columns: dict[int, list[str]], found: list[int], serial: list[int]) -> bool:
    """Whether columns under no header mean different things, or are one list that was wrapped."""
    tokens = {i: _tokens(" ".join(cells)) for i, cells in columns.items()}
    shapes = {i: set(map(_shape, tokens[i])) for i in columns}
    with_serials = [i for i in columns if any(map(_has_serial, tokens[i]))]
    if len(columns[found[0]]) < 2:
        return len(found) < len(columns) and with_serials == serial and sum(len(tokens[i]) for i in serial) == 1
    for i in found:
        is_series = len(shapes[i]) == 1 and len(set(tokens[i])) > (1 if i in serial else 2)
        is_series |= with_serials == [i] and len(tokens[i]) > 1 and all(map(_has_serial, tokens[i]))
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


def _checked(cells: Lines, skipped: Lines, *, is_named: bool, is_column: bool) -> list[str]:
    """The ids in these lines or cells. Those with a missing value are added to `skipped`."""
    found = {n: [text] if _YEAST_PAIR.fullmatch(text) else _tokens(text) for n, text in cells.items()}
    are_serial = _most(_SERIAL.match, [token for tokens in found.values() for token in tokens])
    first = next(iter(found), 0)
    if len(found.get(first, [])) > 1 and _rank(found[first][0]) == 0:
        skipped[first] = found[first].pop(0)  # A list in a row has its header in the first cell.
    skipped |= {n: cells[n].strip() for n, tokens in found.items() if not tokens}
    for number, tokens in found.items():
        text = cells[number].strip()
        in_phrase = len(tokens) > 1 and bool(re.search(r"[^\s,;|] +[^\s,;|]", text))
        bars_words = (are_serial or is_column) if in_phrase else (are_serial and not is_named and not is_column)
        for token in tokens:
            if _PLAIN_ID.fullmatch(token):
                continue
            is_word = not _is_coded(token) and not token.isupper() and "-" not in token
            is_prose = (
                (bars_words and is_word)
                or ((in_phrase or are_serial) and _PROSE.fullmatch(token))
                or token.endswith(":")
            )
            if _DAMAGED.fullmatch(token):
                fault = "which a spreadsheet made of an id. Format the column as text and enter it again"
            elif is_prose or _rank(token) == 0 or _NO_ID.fullmatch(token) or not _ID.fullmatch(token.replace(",", "")):
                fault = "which does not look like an id. Remove it, or start its line with #"
            else:
                continue
            raise IdListError(f"line {number} has {quoted(text if in_phrase and len(text) <= 30 else token)}, {fault}.")
    return [token.rstrip(".") for tokens in found.values() for token in tokens]


def _tokens(text: str) -> list[str]:
    found = (token.strip("'") if token.startswith("'") else token for token in _TOKEN.findall(text))
    return [token for token in found if token.casefold() not in _MISSING]


def _rank(name: str) -> int:
    """How surely this names a column of ids: 0 is surest."""
    words = re.sub(r"\(.*\)|(?<=[a-z])(?=I[Dd])", " ", name[:200]).casefold()
    plain = " ".join(re.findall(r"[^\W_]+", words))
    return next((rank for rank, pattern in enumerate(_HEADERS) if re.fullmatch(pattern, plain)), len(_HEADERS))


def _is_header(line: str, below: list[str]) -> bool:
    """Whether it names a column of ids. A name that other rows hold too, such as `gene` for their type, is a value."""
    if _has_serial(line):
        return False
    own = _tokens(line)
    names = {name for name in (*_cells(line), *own[:1]) if not {"IDS", "Ids"} & set(_tokens(name)) or _rank(name) == 0}
    if len(own) == 1:
        return own[0] not in ("0", "X") and any(_rank(name) <= _UNNAMED for name in names)
    names = {name for name in names if _rank(name) <= _DATABASE}
    return bool(names) and not any(names <= set(_cells(row)) for row in below if row != line)


def _cells(line: str) -> list[str]:
    return [cell for part in re.split(r"[\t,;|]", line) if (cell := part.strip('" '))]


def _holds_ids(cell: str) -> bool:
    own = _tokens(cell)
    if _is_prose(cell) or (
        len(own) > 1 and any(token.isalpha() and token.islower() and len(token) > 3 for token in own)
    ):
        return False
    return all(_ID.fullmatch(token) and not _NOT_A_RECORD.fullmatch(token) for token in own)


def _extends(longer: list[str], shorter: list[str], *, or_equals: bool) -> bool:
    joints = [*".:_-", ""] if or_equals else [*".:_-"]
    return all(a.startswith(b) and a[len(b) : len(b) + 1] in joints for a, b in zip(longer, shorter, strict=False))


def _is_coded(token: str) -> bool:
    """Whether it mixes letters and digits, as most ids do and no word or measurement does."""
    return bool(_ID.fullmatch(token) and re.search(r"\d", token) and not _NOT_A_RECORD.fullmatch(token))


def _has_serial(text: str) -> bool:
    return any(_SERIAL.match(token) and _is_coded(token) for token in _tokens(text))


def _is_prose(text: str) -> bool:
    return any(map(_PROSE.fullmatch, _tokens(text)))


def _shape(token: str) -> str:
    """The same for all the ids of one series."""
    return re.sub(r"\d+", "9", token.casefold())


def _most(test: Callable[[Any], object], items: list[Any]) -> bool:
    return 2 * sum(bool(test(item)) for item in items) > len(items)
