"""Reads the ids in a saved list or table. What could be read in two ways is refused, with its line and a fix."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from turnlog.domain.decoding import decode
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_checks import checked_ids
from turnlog.domain.strategy.id_columns import id_column
from turnlog.domain.strategy.id_doubts import doubts_about_top
from turnlog.domain.strategy.id_formats import Members, doubts_about_sequence, members_by_format
from turnlog.domain.strategy.id_titles import is_footer, is_header, is_title
from turnlog.domain.strategy.id_tokens import FORMULA_ERRORS, MONTH_ALONE, SAMPLE, Lines, tokenize

_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF", b"{\\rtf", b"\x89PNG", b"\xff\xd8\xff", b"\x1f\x8b")
_TYPESET = str.maketrans("“”„‘’‐‑–−、", '"""\'\'----,', "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a")
_BLANK = re.compile(r"[\s,;|\"'\[\]:=*_-]*|\"?sep=.\"?[\s,;]*|```\w*", re.I)
_MARKUP = re.compile(
    r"^\s*([-*•]|\d+[.)]|\[\d+\]) +"  # A bullet
    r"|\x1b\[[\d;]*[mK]"  # A terminal's colours, as grep leaves them
    r"|^[a-zA-Z ]+: +(?=[A-Z]{2}|\S*[\d(])(?=(\d*[a-zA-Z][\w.()'-]*+[,;\s]*+){2,}$)"  # A label before ids
    r"|(?<=[^\s,;])\s+# [^\t\"]{0,2000}+$"  # A comment after them. Unbounded, a line of many # takes quadratic time
    r"|^([\w.]+ *(<-|=) *)?c\((?=[\"'])|(?<=[\"'])\)$"  # R's c("...")
)
_COMMENT = re.compile(rf"[\"'\s]*(?!{'|'.join(map(re.escape, FORMULA_ERRORS))})(#|//)", re.I)
_SPACED_DATE = re.compile(rf"^(\d\d\.) (?={MONTH_ALONE})")  # A German spreadsheet's 02. Sep is no bullet.
_WORD = re.compile(r"[^\t\r\n ,;|\"]+")
# The letters that Windows-1252 and the last-resort Windows-1256 have where Mac Roman has é, ä or ü.
_MISREAD_LETTER = re.compile("[ŠŒŽšœžŸƒˆ\u0600-\u06ff]")


class IdList(NamedTuple):
    ids: list[str]
    """Each once, as first spelled. Letter case does not tell ids apart."""
    note: str
    """What stands above the ids, such as a title."""
    skipped: Lines
    """Titles, headers, totals and missing values. Comments and blank lines are not counted."""
    column: int | None
    """The table's column that was read, from 1."""
    doubts: list[str]
    """A sentence for each reading that may be wrong."""

    def report(self, source: str) -> str:
        """What was left out or is in doubt, for the user. Empty if there are ids and nothing but ids."""
        lines = [f"line {number} ({quoted(text)})" for number, text in self.skipped.items()]
        more = f" and {len(lines) - 5} more" if len(lines) > 5 else ""
        empty = "" if self.ids else f"{source} holds no ids. "
        column = f"Only column {self.column} of {source} was read. " if self.column else ""
        skipped = f"Skipped in {source}: {', '.join(lines[:5])}{more}. " if lines else ""
        return (empty + column + skipped + "".join(f"In {source}, {doubt} " for doubt in self.doubts)).strip()


def read_ids(content: str | bytes, source: str) -> IdList:
    """Read a list or a table, or raise `IdListError`. `source` names the file or field, for messages."""
    try:
        if isinstance(content, bytes) and content.startswith(_NOT_TEXT):
            raise IdListError("it is a workbook, a document, an image or an archive. Save it as CSV or plain text.")
        return _read(content, source) if isinstance(content, str) else _read_bytes(content, source)
    except UnicodeError as error:
        raise IdListError(f"Can't read the ids in {source}: {error}. Save it as CSV in UTF-8.") from None
    except (IdListError, csv.Error) as error:
        raise IdListError(f"Can't read the ids in {source}: {error}") from None


def unique(ids: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for record_id in ids:
        spellings.setdefault(record_id.casefold(), record_id)
    return list(spellings.values())


def _read_bytes(content: bytes, source: str) -> IdList:
    """No file says which one-byte encoding it has, so an id that depends on the guess is doubted or refused."""
    text = decode(content, strict=False)
    if text.isascii() or len(text) != len(content.removeprefix(codecs.BOM_UTF8)):
        return _read(text, source)
    guessed = {word: tokenize(_plain(word)) for word in _WORD.findall(text) if not word.isascii()}
    try:
        found = _read(text, source)
    except IdListError as error:
        if not any(token in str(error) for tokens in guessed.values() for token in tokens):
            raise
        raise IdListError(f"{error} The file is not Unicode, so also try saving it in UTF-8.") from None
    ids = set(found.ids)
    doubted = [word for word, tokens in guessed.items() if any(token.rstrip(".") in ids for token in tokens)]
    if misread := next(filter(_MISREAD_LETTER.search, doubted), None):
        raise UnicodeError(f"the id {quoted(misread)} is in an unknown encoding, such as Mac Roman")
    if doubted:
        found.doubts.append(f"{quoted(doubted[0])} was read as Windows-1252. If that is wrong, save the file in UTF-8.")
    return found


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text.rstrip("\0")).translate(_TYPESET)


def _read(text: str, source: str) -> IdList:
    numbered = enumerate(_plain(text).splitlines(), 1)
    lines = {n: _MARKUP.sub("", _SPACED_DATE.sub(r"\1", line)) for n, line in numbered if not _BLANK.fullmatch(line)}
    body = [(n, line) for n, line in lines.items() if not _COMMENT.match(line)]
    if body and "\0" in body[0][1]:
        raise UnicodeError("it is not text, or is cut short")
    if members := members_by_format(dict(body), source):
        return _of_members(members, lines)
    doubts = doubts_about_sequence(dict(body[:SAMPLE]))
    skipped: Lines = {}
    while len(body) > 1 and is_footer(body[-1][1], [line for _, line in body[-20:-1]]):
        skipped.update([body.pop()])
    top = ""
    for _ in body[:SAMPLE]:  # No more, since each is judged against as many lines below it.
        if not is_title(*body[0], top, [line for _, line in body[1:SAMPLE]]):
            break
        number, top = body.pop(0)
        skipped[number] = top
    above = [line for n, line in lines.items() if not body or n < body[0][0]]
    header = above[-1] if above else ""
    is_named = is_header(header, [])
    skipped |= {n: line for n, line in body if is_named and line == header}  # Joined files repeat their header.
    cells = {n: line for n, line in body if n not in skipped}
    if header.startswith(">") or (_COMMENT.match(header) and not is_named):
        header = ""
    column, cells = id_column(cells, header, is_named=is_named) or (None, cells)
    ids = checked_ids(cells, skipped, is_named=is_named, is_column=column is not None)
    note = " ".join(filter(None, (line.strip("#/>\"',;\t ") for line in above[:5])))[:500]
    doubts += [] if is_named else doubts_about_top(cells, ids, source)
    return IdList(unique(ids), note, {n: skipped[n] or lines[n] for n in sorted(skipped)}, column, doubts)


def _of_members(members: Members, lines: Lines) -> IdList:
    skipped: Lines = {}
    ids = checked_ids(members.cells, skipped, is_named=True, is_column=members.column is not None)
    left_out = {n: skipped[n] or lines[n] for n in sorted(skipped)}
    return IdList(unique(ids), members.title[:500], left_out, members.column, [members.remark])
