"""Formats with a layout of their own, which the rules for lists and tables would misread."""

import re
from pathlib import PurePath
from typing import NamedTuple

from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_tokens import (
    ID,
    NOT_A_RECORD,
    SAMPLE,
    URL,
    Lines,
    has_prose,
    has_serial,
    most,
    tokenize,
)

_LIST_THEM = "Save the ids that you mean, one to a line."
# Each is matched against the top of the text, without its comments.
_REFUSED = {
    r"version https://(git-lfs|hawser)\.github\.com/spec/": (
        "it is a Git LFS pointer, which stands in for the real file. Fetch that with `git lfs pull`."
    ),
    r"(.*\n)?([^\t\n]+\t){3}\d+\t\d+\t[^\t\n]+\t[-+.?]\t[012.](\t|$)": (
        f"it is a GFF or GTF file, whose rows are features of many kinds. {_LIST_THEM}"
    ),
    r"@(HD\tVN|SQ\tSN):|\S+\t\d+\t\S+\t\d+\t\d+\t(\*|(\d+[MIDNSHP=X])+)\t": f"it is a SAM file of reads. {_LIST_THEM}",
    r"@.*\n[A-Za-z.]+\n\+": f"it is a FASTQ file of reads. {_LIST_THEM}",
    r"(LOCUS|ID) {3}.* \d+ (?i:bp|aa)\b": f"it is a GenBank, EMBL or UniProt record. {_LIST_THEM}",
}
_VARIANT = re.compile(r"\S+\t\d+\t\S+\t(?i:[acgtn]+)\t\S+\t(\.|\d[\d.e+]*)\t\S+\t.*")
_VCF_ID = 2
_FASTA_SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".ffn", ".fsa")
_RESIDUES = re.compile(r"[A-Za-z*-]+")
_TOO_LONG_FOR_A_SYMBOL = re.compile(r"[A-Z]{15}|[A-Za-z]{25}|(?i:[acgtun]{8,}$)")
_SET_NAME = re.compile(r" |[a-zA-Z]{2}_[a-zA-Z]|^GO:\d")


class Members(NamedTuple):
    """The part of a file that its format keeps for ids."""

    cells: Lines
    title: str = ""
    column: int | None = None
    remark: str = ""


def members_by_format(body: Lines, source: str) -> Members | None:
    """None for a plain list or table. A format that holds no single list of ids is refused."""
    top = list(body.values())[:SAMPLE]
    if not top:
        return None
    for pattern, cause in _REFUSED.items():
        if re.match(pattern, "\n".join(top[:3])):
            raise IdListError(cause)
    suffix = PurePath(source).suffix.lower()
    if _is_fasta(top, suffix):
        raise IdListError(
            f"it is a FASTA file of sequences. {_LIST_THEM} If these lines are ids, start their title with #, not >."
        )
    if all(map(_VARIANT.fullmatch, top)):
        return _variants(body)
    return _gmt_set(body, suffix) or _gmx_set(body, suffix)


def doubts_about_sequence(body: Lines) -> list[str]:
    """A few letters under a `>` line are symbols under their description, or a short sequence."""
    top = list(body.values())[:SAMPLE]
    if not _is_wrapped(_sequence_lines(top)):
        return []
    return [f"the lines below {quoted(top[0])} were read as ids, though they could be a FASTA sequence."]


def _sequence_lines(top: list[str]) -> list[str]:
    """The lines under `>` lines, if they are all letters."""
    lines = [line.strip() for line in top if not line.startswith((">", ";"))]
    return lines if top and top[0].startswith(">") and all(map(_RESIDUES.fullmatch, lines)) else []


def _is_wrapped(lines: list[str]) -> bool:
    return bool(lines) and all(len(line) == len(lines[0]) >= len(lines[-1]) for line in lines[:-1])


def _is_fasta(top: list[str], suffix: str) -> bool:
    if not (lines := _sequence_lines(top)):
        return False
    is_of_a_record = has_serial(top[0][1:].partition(" ")[0]) and _is_wrapped(lines)
    return suffix in _FASTA_SUFFIXES or is_of_a_record or any(map(_TOO_LONG_FOR_A_SYMBOL.match, lines))


def _variants(body: Lines) -> Members:
    cells = {n: "".join(line.split("\t")[_VCF_ID : _VCF_ID + 1]) for n, line in body.items()}
    if not any(map(tokenize, cells.values())):
        raise IdListError(f"it is a VCF file whose variants have no ids. {_LIST_THEM}")
    return Members(cells, column=_VCF_ID + 1, remark="the ids are those of variants, as it is a VCF file.")


def _gmt_set(body: Lines, suffix: str) -> Members | None:
    """A row of a GMT file is a set: its name, its description, and then its members."""
    rows = [_cells(line) for line in list(body.values())[:SAMPLE]]
    if suffix == ".gmt" and any(len(row) > 1 or " " in row[0] for row in rows):
        if untabbed := next((n for n, line in body.items() if "\t" not in line), None):
            raise IdListError(f"line {untabbed} is no GMT set. Put tabs between its name, description and ids.")
    elif not all(map(_is_gmt_row, rows)) or _is_table(rows):
        return None
    if len(body) > 1:
        raise _several_sets("GMT", len(body), [row[0] for row in rows])
    name, description, *members = [*rows[0], ""]
    return _set("GMT", name, description, dict.fromkeys(body, "\t".join(members)))


def _is_gmt_row(row: list[str]) -> bool:
    if len(row) < 3 or has_serial(row[0].replace("GO:", " ").partition(" ")[0]):
        return False
    name, description, *members = row
    is_described = _SET_NAME.search(name) and (description in ("", name) or " " in description)
    are_ids = all(map(ID.fullmatch, members[:SAMPLE])) and not most(has_prose, members[:SAMPLE])
    are_scores = any(NOT_A_RECORD.fullmatch(cell) and not cell.isdecimal() for cell in members[:SAMPLE])
    return bool(_is_stock_description(description) or is_described) and are_ids and not are_scores


def _is_table(rows: list[list[str]]) -> bool:
    """Sets seldom have one size, so rows of one width are a table if they are short or have a column of numbers."""
    if len(set(map(len, rows))) > 1:
        return False
    has_numbers = any(all(map(str.isdecimal, column)) for column in zip(*rows, strict=True))
    return len(rows[0]) < 4 or (len(rows) > 1 and has_numbers)


def _gmx_set(body: Lines, suffix: str) -> Members | None:
    """A GMX file is a GMT file with its sets in columns."""
    first = next(iter(body))
    names, descriptions = _cells(body[first]), _cells(body.get(first + 1, ""))
    is_described = len(names) == len(descriptions) and all(map(_is_stock_description, descriptions))
    # In one column, `na` may as well be a list's missing value.
    is_sure = is_described and descriptions != ["na"] and len(body) > 2 and not URL.match(body[max(body)])
    if suffix != ".gmx" and (not is_sure or URL.match(names[0]) or has_serial(names[0])):
        return None
    if len(names) > 1:
        raise _several_sets("GMX", len(names), names)
    return _set("GMX", names[0], descriptions[0], {n: line for n, line in body.items() if n > first + 1})


def _is_stock_description(cell: str) -> bool:
    return cell == "na" or bool(URL.match(cell))


def _set(kind: str, name: str, description: str, cells: Lines) -> Members:
    title = " ".join([name, *([] if description in ("na", name) else [description])]).strip()
    return Members(cells, title, remark=f"{quoted(name)} was read as the name of a {kind} set, and not as an id.")


def _several_sets(kind: str, count: int, names: list[str]) -> IdListError:
    shown = " and ".join(map(quoted, names[:2]))
    return IdListError(f"it is a {kind} file with {count} sets, starting with {shown}. Save each in a file of its own.")


def _cells(line: str) -> list[str]:
    return [cell.strip('" ') for cell in line.rstrip().split("\t")]
