"""What an id, a header and a line look like."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turnlog.domain.strategy.errors import IdListError, quoted

DELIMITERS = ("\t", ",", ";", "|", "  ", " ")

_TOKEN = re.compile(r"[^\s,;|\"'\[\]]+")
_ID = re.compile(r"\w[\w.:+@/-]*")
_MEASURE = re.compile(r"[-+]?[\d.,:/-]*\d(e[-+]?\d+)?%?|\d{4}-\d\d-\d\dt.*", re.IGNORECASE)
_SPREADSHEET_DAMAGE = re.compile(
    r"\d{1,2}-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-\d{2,4})?|\d\.\d+e\+\d+", re.IGNORECASE
)
_ANNOTATION = re.compile(r"(GO:\d{7}|IPR\d{6}|PF\d{5}|EC:\d)\b", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")
_LONG_NUMBER = re.compile(r"\d{3}")
_LINE_END = re.compile(r"\r\n|[\r\n\x0b\x0c\x85\u2028\u2029]")
_DECORATION = re.compile(r"[\s,;|\"'\[\]:=*_-]*|\"?sep=.\"?[\s,;]*|```\w*", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)]|\[\d+\]) +(?=\S)")
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "."})
_FOOTER = re.compile(r"\W*((grand )?totals?|count|sum|end|n ?=|\d+ (rows?|genes?|ids?|records?|results?))\b", re.I)
# Names of an id column, the surest first.
_HEADERS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(ensembl|veupathdb)?gene(source|stable)?(ids?|identifiers?)|locus(tags?|ids?)",
        r"ids?|identifiers?|accessions?(numbers?)?|sourceid|primarykey|systematic(name|id)",
        r"genes?|genelist|locus|loci|orfs?",
        r"\w+(ids?|identifiers?|accessions?)",
        r"(gene)?(symbols?|names?)",
    )
)
_LONGEST_HEADER = 200
_NOT_OF_A_NAME = re.compile(r"\(.*\)|[^a-z0-9]")
_NAMES_AN_ID = re.compile(r"(?i:[\W_]ids?|identifiers?|accessions?)\W*$|[a-z](ID|Id)s?\W*$")


class Line(NamedTuple):
    number: int
    text: str


class Row(NamedTuple):
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def numbered_lines(text: str) -> list[Line]:
    """The lines that hold more than separators."""
    lines = enumerate(_LINE_END.split(text), 1)
    return [Line(number, _BULLET.sub("", line)) for number, line in lines if not _DECORATION.fullmatch(line)]


def rows(lines: Sequence[Line], delimiter: str) -> list[Row]:
    """The lines as a table. A quoted cell may span lines; a quote that is never closed is plain text."""
    texts = [line.text for line in lines]
    if delimiter == "  ":
        texts, delimiter = [re.sub(r" {2,}", "\t", text.strip()) for text in texts], "\t"
    elif delimiter == " ":
        texts = [" ".join(text.split()) for text in texts]
    table: list[Row] = []
    start = 0
    while start < len(texts):
        reader = csv.reader(_rest(texts, start), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error:
            cells, used = texts[start].split(delimiter), 1
        table.append(Row(lines[start].number, [cell.strip().removeprefix("=").strip("\"' ,;") for cell in cells]))
        start += used
    return table


def _rest(texts: Sequence[str], start: int) -> Iterable[str]:
    return (texts[index] + "\n" for index in range(start, min(start + 50, len(texts))))


def tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if token != "=" and token.casefold() not in _MISSING]


def is_comment(text: str) -> bool:
    return text.lstrip("\"' \t").startswith(("#", "//")) and not text.upper().startswith("#N/A")


def is_footer(text: str) -> bool:
    return bool(_FOOTER.match(text))


def could_be_id(token: str) -> bool:
    return bool(_ID.fullmatch(token))


def is_coded(token: str) -> bool:
    """It mixes letters and digits, as nearly all ids do and no word or measurement does."""
    return could_be_id(token) and bool(_DIGITS.search(token)) and not _MEASURE.fullmatch(token)


def is_systematic(token: str) -> bool:
    """A database's serial id, such as PF3D7_0102600, rather than a symbol, such as AMA1."""
    return is_coded(token) and bool(_LONG_NUMBER.search(token))


def is_annotation(text: str) -> bool:
    """The id of a term or a family, such as GO:0004672, which describes a record."""
    return bool(_ANNOTATION.match(text))


def shape(token: str) -> str:
    """The same for the ids of one series."""
    return _DIGITS.sub("9", token.casefold())


def header_rank(cell: str) -> int | None:
    """How surely this names a column of ids: 0 is surest."""
    cell = cell.strip(",;| \t")
    if len(cell) > _LONGEST_HEADER or cell[-3:].isdecimal():
        return None
    name = _NOT_OF_A_NAME.sub("", cell.casefold())
    for rank, pattern in enumerate(_HEADERS):
        # "Plasmid" ends in "id" too.
        if pattern.fullmatch(name) and (rank != 3 or _NAMES_AN_ID.search(cell)):
            return rank
    return None


def checked(token: str, line_number: int) -> str:
    if _SPREADSHEET_DAMAGE.fullmatch(token):
        raise IdListError(
            f"line {line_number} has {quoted(token)}, which a spreadsheet made of an id. "
            "Format the column as text and enter it again."
        )
    if not could_be_id(token):
        raise not_an_id(token, line_number)
    return token.rstrip(".")


def not_an_id(text: str, line_number: int) -> IdListError:
    return IdListError(
        f"line {line_number} has {quoted(text)}, which does not look like an id. "
        "Remove it, start its line with #, or put the ids in a column headed `id`."
    )


def unique(ids: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for record_id in ids:
        spellings.setdefault(record_id.casefold(), record_id)
    return list(spellings.values())
