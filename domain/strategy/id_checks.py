"""Refuses what stands among the ids of a list and is none."""

import re

from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_tokens import (
    DATE,
    ID,
    PROSE,
    SERIAL,
    URL,
    Lines,
    header_rank,
    is_coded,
    most,
    tokenize,
)

_EXPONENT = re.compile(r"\d+(\.\d+)?e\+\d+", re.I)  # What a spreadsheet makes of 2310009E13.
_DATE_SERIALS = range(35_000, 55_000)  # A spreadsheet's numbers for the days of 1995 to 2050.
_PLAIN_ID = re.compile(r"[a-zA-Z]\w*\d", re.ASCII)  # Most ids, which need no closer look.
_NO_ID = re.compile(r"\d+\.\d+(e-\d+)?|[A-Z]{30,}|.*\d{4}\(.*")  # A score, a sequence, or an id with a remark
_WHOLE_FLOAT = re.compile(r"\d+\.0")  # pandas writes numbers so in a column that has a gap.
_YEAST_PAIR = re.compile(r"[A-Z]{3}\d,\d")  # ARG5,6 is one gene.


def checked_ids(cells: Lines, skipped: Lines, *, is_named: bool, is_column: bool) -> list[str]:
    """The ids in these lines or cells. Those with a missing value are added to `skipped`."""
    found = {n: [text] if _YEAST_PAIR.fullmatch(text) else tokenize(text) for n, text in cells.items()}
    everything = [token for tokens in found.values() for token in tokens]
    if is_named and all(map(_WHOLE_FLOAT.fullmatch, everything)):
        found = {n: [token.removesuffix(".0") for token in tokens] for n, tokens in found.items()}
    are_serial, date_serials = most(SERIAL.match, everything), _date_serials(everything)
    are_urls = most(URL.match, everything)
    first = next(iter(found), 0)
    if len(found.get(first, [])) > 1 and header_rank(found[first][0]) == 0:
        skipped[first] = found[first].pop(0)  # A list in a row has its header in the first cell.
    skipped |= {n: cells[n].strip() for n, tokens in found.items() if not tokens}
    gap = r"\s" if is_column or (is_named and are_serial) else " "
    for number, tokens in found.items():
        text = cells[number].strip()
        in_phrase = len(tokens) > 1 and bool(re.search(rf"[^\s,;|]{gap}+[^\s,;|]", text))
        bars_words = (are_serial or is_column) if in_phrase else (are_serial and not is_named and not is_column)
        for token in tokens:
            if _PLAIN_ID.fullmatch(token):
                continue
            is_word = not is_coded(token) and not token.isupper() and "-" not in token
            is_prose = (
                (bars_words and is_word)
                or ((in_phrase or are_serial) and PROSE.fullmatch(token))
                or token.endswith(":")
            )
            if token in date_serials or DATE.fullmatch(token) or _EXPONENT.fullmatch(token):
                fault = "which a spreadsheet made of an id. Format the column as text and enter it again"
            elif (
                is_prose
                or header_rank(token) == 0
                or _NO_ID.fullmatch(token)
                or (URL.match(token) and not are_urls)
                or not ID.fullmatch(token.replace(",", ""))
            ):
                fault = "which does not look like an id. Remove it, or start its line with #"
            else:
                continue
            raise IdListError(f"line {number} has {quoted(text if in_phrase and len(text) <= 30 else token)}, {fault}.")
    return [token.rstrip(".") for tokens in found.values() for token in tokens]


def _date_serials(tokens: list[str]) -> set[str]:
    """The numbers among symbols, if each is a date's. Others beside them would show that they are ids, as Entrez's."""
    numbers = [token for token in tokens if token.isdecimal()]
    are_dates = all(len(number) == 5 and int(number) in _DATE_SERIALS for number in numbers)
    return set(numbers) if are_dates and len(numbers) < len(tokens) else set()
