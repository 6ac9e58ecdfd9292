"""Tells the titles, headers and footers of an id list from its ids."""

import re

from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_tokens import (
    DATABASE,
    DATE,
    GENE,
    ID,
    INTERVAL,
    NOT_A_RECORD,
    SERIAL,
    UNNAMED,
    has_prose,
    has_serial,
    header_rank,
    is_coded,
    most,
    shape,
    tokenize,
)

_FOOTER = re.compile(
    r"\W*((grand )?totals?|count|sum|end|n ?=|\d+ (rows?|genes?|ids?|records?|results?))(?![\w-])", re.I
)
_WORD = re.compile(r"[^\W\d][^\d()]*(_v\d+|20\d\d)?")
_LONGEST_SYMBOL = 7  # Of those that are all letters, such as GABARAP.
# Words that head lists, and are no gene's symbol.
_TITLE_WORD = re.compile(
    r"[a-z]{3,}ases|hits|genes|lists?|targets|candidates|results|controls|markers|proteins|receptors|factors|cells?"
    r"|positives?|negatives?|(up|down)-?regulated|pathways?|family|screen|secreted|essential|interest"
    r"|degs|down|(?-i:Up|Top)|(cluster|module|group|sample|batch)_?\d+",
    re.I,
)
_COLUMN_WORD = re.compile(
    r"log\w*|l?fc|p|[pq][.-]?(val|value|adj)|adj\.p\.val|fdr|score|stat|mean|rank|n|counts?|value|[rf]pkm|[tc]pm|ratio"
    r"|chr|chrom|start|end|stop|strand|length|type|class|group|notes?|desc|description|product|organism|date|go|of",
    re.I,
)
_BED_HEADER = re.compile(r"track .*=|browser \w+ ")
_UNNAMED_HEADER = re.compile(r"[,;\t]0([,;\t]\d\d?)*|(\"\")?[,;\t].*\b(baseMean|logFC|p_?val\w*|padj)\b.*")


def is_footer(line: str, above: list[str]) -> bool:
    own = tokenize(line)
    if any(map(SERIAL.match, own)):
        return False
    is_set_apart = most(has_serial, above) or any(
        all(mark in row and mark not in line for row in above) for mark in "\t,;"
    )
    if _FOOTER.match(line):
        return is_set_apart or len(own) > 1 or line.strip() == "Total"
    return is_set_apart and " " in line.strip() and not is_coded(own[0] if own else "") and has_prose(line)


def is_title(number: int, line: str, above: str, below: list[str]) -> bool:
    """Whether the top line is a title or a header. In doubt it is refused."""
    own = tokenize(line)
    if not own or line.startswith(">") or _UNNAMED_HEADER.fullmatch(line) or _BED_HEADER.match(line):
        return True
    if own == [str(n) for n in range(len(own))]:  # pandas numbers the columns that have no names.
        return tokenize(below[0])[:1] != [str(len(own))] if below else len(own) == 1
    if INTERVAL.fullmatch(line):
        return False
    if is_header(line, below):
        verdict = True if below else _heads_an_empty_table(line)
        doubt = "a row of ids, or the header of an empty table. Put the ids on the lines below their header"
    else:
        header = next((row for row in below[:20] if row != above and is_header(row, [line, *below])), "")
        if not below or has_serial(own[0]) or (is_header(above, below) and not header and len(_cells(above)) > 1):
            return False
        if len(own) > 1:
            verdict = _is_title_row(line, header, below)
        elif header and not line.isupper() and (header == below[0] or " " in below[0]):
            verdict = True
        else:
            verdict = not is_header(above, below) and _is_title_word(own[0], tokenize("\n".join(below)))
        doubt = "a title or an id. Start a title with #, or put the header `id` above the ids"
    if verdict is not None:
        return verdict
    raise IdListError(f"it is ambiguous: {quoted(line.strip())} on line {number} could be {doubt}.")


def _heads_an_empty_table(line: str) -> bool | None:
    """Whether a lone line names columns, or is a list in a row with its header first. None is doubt."""
    first, *others = cells if len(cells := _cells(line)) > 1 else tokenize(line)
    if not others or any(map(_names_a_column, others)) or most(has_prose, others):
        return True
    # One series, such as S1, S2 and S3, may well be the samples of a matrix.
    is_list = header_rank(tokenize(first)[0] if tokenize(first) else "") == 0 and len(set(map(shape, others))) > 1
    return False if is_list and any(map(is_coded, others)) else None


def _names_a_column(name: str) -> bool:
    if name in ("IDS", "Ids"):
        return False
    is_known = header_rank(name) <= DATABASE or _COLUMN_WORD.fullmatch(name) or _TITLE_WORD.fullmatch(name)
    return bool(is_known or not ID.fullmatch(name) or re.search("[a-z]_[a-z]", name, re.I))


def _is_title_word(word: str, rest: list[str]) -> bool | None:
    """A title can't be an id, or is not in capitals and lacks a prefix that all the ids below share. None is doubt."""
    if not ID.fullmatch(word) or word.endswith(":") or _TITLE_WORD.fullmatch(word) or not rest:
        return bool(rest)
    is_word, is_serial = bool(_WORD.fullmatch(word)), all(SERIAL.match(id_) or id_.isdecimal() for id_ in rest)
    if DATE.fullmatch(word):  # Above symbols it may have been a gene, which the check of the ids reports.
        return is_serial
    if word.isupper() or word.isdecimal():
        return is_serial and is_word and (word == "IDS" or len(word) > _LONGEST_SYMBOL)
    prefixes = {shape(id_)[:2] for id_ in rest}
    is_series = len(prefixes) == 1 and (is_serial or (len(rest) > 1 and all(map(is_coded, rest))))
    lacks_prefix = is_series and shape(word)[:2] not in prefixes
    in_capitals = all(map(str.isupper, rest))
    if re.fullmatch(r"Set_?\d+", word):  # Also a gene's symbol, among others that are written like it.
        return is_serial or in_capitals
    if is_serial:
        return is_word or (lacks_prefix and len(rest) > 1)
    if lacks_prefix and is_word:
        # Among symbols of its own style, or a fly's CG numbers, a short word is as likely to be a gene.
        return len(word) > (6 if not in_capitals else 4 if prefixes == {"cg"} else 0) or None
    if is_word and in_capitals:
        return has_prose(word) or None
    return None if is_word and len(word) > max(6, *map(len, rest)) else False


def _is_title_row(line: str, header: str, below: list[str]) -> bool | None:
    """A line of several words is a title if it is unlike the last line, which holds ids. None is doubt."""
    own, cells, last, last_cells = tokenize(line), _cells(line), tokenize(below[-1]), _cells(below[-1])
    is_phrase = len(cells) == 1 or " " in cells[0]
    is_row = len(cells) == len(last_cells) and not is_phrase
    is_alike = is_coded(cells[0]) or [*map(shape, cells[1:])] == [*map(shape, last_cells[1:])]
    if most(is_coded, own) or shape(line) == shape(below[-1]) or (is_row and is_alike):
        return False
    if header and (is_phrase or len(cells) != len(_cells(header)) or min(map(header_rank, _cells(header))) < GENE):
        return True
    if most(has_serial, below) and not has_serial(line):
        if is_row and any(map(NOT_A_RECORD.fullmatch, own)):
            return False
        return is_phrase or not own[0].isupper() or has_prose(line) or None
    is_lettered = line.isupper() or not any(word.isupper() or is_coded(word) for word in own)
    if len(cells) == 1 and is_lettered and any(map(_TITLE_WORD.fullmatch, own)):
        return True
    if any(map(NOT_A_RECORD.fullmatch, last)) and not any(map(NOT_A_RECORD.fullmatch, own)) and len(last) > 1:
        # Words above numbers name the columns, unless this row's numbers are missing.
        return len(own) >= max(len(cells), len(last_cells) - 1) and not (own[0].isupper() and not line.isupper())
    if not is_phrase:
        is_odd = has_prose(cells[0]) and not any(has_prose(cell) for row in below for cell in _cells(row)[:1])
        return is_odd and (all(map(has_prose, cells)) or None)
    if is_coded(own[0]):
        return False
    if has_prose(line) and not has_prose(below[-1]):
        return True
    is_words = all(map(str.isalpha, own)) and all(len(tokenize(row)) == 1 for row in below)
    if is_words and max(map(len, own)) > 4 and not line.isupper() and (len(below) > 1 or below[0].isupper()):
        return True
    return None if is_words and not (line.isupper() and max(map(len, own)) < 6) else False


def is_header(line: str, below: list[str]) -> bool:
    """Whether it names a column of ids. A name that other rows hold too, such as `gene` for their type, is a value."""
    if has_serial(line):
        return False
    own = tokenize(line)
    names = {
        name for name in (*_cells(line), *own[:1]) if not {"IDS", "Ids"} & set(tokenize(name)) or header_rank(name) == 0
    }
    if len(own) == 1:
        return own[0] not in ("0", "X") and any(header_rank(name) <= UNNAMED for name in names)
    names = {name for name in names if header_rank(name) <= DATABASE}
    return bool(names) and not any(names <= set(_cells(row)) for row in below if row != line)


def _cells(line: str) -> list[str]:
    return [cell for part in re.split(r"[\t,;|]", line) if (cell := part.strip('" '))]
