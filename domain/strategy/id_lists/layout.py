"""Telling the ids from the title above them and the total below, where no header points at a column."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from turnlog.domain.strategy.errors import IdListError, quoted
from turnlog.domain.strategy.id_lists import tokens as look
from turnlog.domain.strategy.id_lists.tables import ids_by_content
from turnlog.domain.strategy.id_lists.tokens import Line

_SAMPLE = 500
_LABEL = re.compile(r"[^:]{1,80}:\s+(.+)")
_STOCK_TITLE = re.compile(r"(column|col|sheet|table|list|set|v)_?s?\d{1,2}", re.IGNORECASE)
_TITLE_PART = re.compile(r"list|genes|hits|results|candidates|targets|table|[a-z]ases|_v\d{1,2}$", re.IGNORECASE)
_WORDY = re.compile(r"[a-z]{5}")
_R_VECTOR = re.compile(r"\s*(?:[\w.]+ *(?:<-|=) *)?c\((.*)\)\s*")
_PANDAS_HEADER = re.compile(r"[,;\t]0([,;\t]\d{1,2})*\s*")
"""Columns without names are numbered, after a blank for the index."""
_SPACED_WORDS = re.compile(r"[^\s,;|] +[^\s,;|]")
_CELL_END = re.compile("[\t,;|]")
_TRAILING_COMMENT = re.compile(r"\s+#\s.*")


def ids_by_layout(lines: Sequence[Line], source: str) -> tuple[list[str], int]:
    """The ids, and the line on which they start."""
    body = [_unlabelled(line) for line in lines]
    above = None
    while body and _is_title(body[0], body[1:_SAMPLE], PurePath(source).stem):
        above = body.pop(0)
    while len(body) > 1 and _is_closing(body[-1], body[:-1][-_SAMPLE:]):
        body.pop()
    if not body:
        return [], above.number + 1 if above else 0
    ids = ids_by_content(body, above)
    return _plain_list(body) if ids is None else ids, body[0].number


def _plain_list(body: Sequence[Line]) -> list[str]:
    found = [(token, line.number) for line in body if not _is_header(line) for token in look.tokens(line.text)]
    # A list that is saved as a row has its header in the first cell. Less sure names, such as IDS, are also genes'.
    found = found[1:] if found and look.header_rank(found[0][0]) == 0 else found
    everything = [token for token, _ in found]
    # Beside serial ids a bare word or number is a stray; beside symbols such as EGFR it is one more.
    serials = sum(map(look.is_systematic, everything))
    serial = 3 * serials >= 2 * len(everything)
    ids = []
    for token, number in found:
        ids.append(look.checked(token, number))
        if token.replace(".", "", 1).isdecimal() and not token.isdecimal():
            raise look.not_an_id(token, number)
        if serial and (token.isalpha() or token.isdecimal()):
            raise look.not_an_id(token, number)
    for line in (line for line in body if _SPACED_WORDS.search(line.text)):
        words = [token for token in look.tokens(line.text) if token.isalpha() and len(token) > 1]
        if _is_prose(words, beside_serial_ids=serials > 0) and not _is_header(line):
            raise look.not_an_id(line.text.strip(), line.number)
    return ids


def _is_prose(words: Sequence[str], *, beside_serial_ids: bool) -> bool:
    if beside_serial_ids and len(words) > 1 and any(map(str.islower, words)):
        return True
    common = {"the", "of", "and", "is", "are", "this", "in", "for", "with", "to", "no", "not", "from"}
    return len(words) > 2 and any(word.casefold() in common for word in words)


def _unlabelled(line: Line) -> Line:
    """Without a comment at its end, or a label such as `Kinases:` before its ids."""
    text = _TRAILING_COMMENT.sub("", line.text)
    if vector := _R_VECTOR.fullmatch(text):
        text = vector[1]
    elif label := _LABEL.fullmatch(text):
        rest = look.tokens(label[1])
        if len(rest) > 1 and all(map(look.is_coded, rest)) and not any(map(look.is_systematic, text.split(":")[:1])):
            text = label[1]
    return Line(line.number, text)


def _is_header(line: Line) -> bool:
    return look.header_rank(line.text) is not None and not any(map(look.is_coded, look.tokens(line.text)))


def _is_title(line: Line, below: Sequence[Line], stem: str) -> bool:
    own = look.tokens(line.text)
    if not own or _is_header(line) or _PANDAS_HEADER.fullmatch(line.text):
        return True
    rest = [token for other in below for token in look.tokens(other.text)]
    if not rest:
        return _heads_an_empty_table(line, own)
    if any(map(look.is_systematic, own)) or not any(map(_is_header, below[:3])):
        return _is_odd_word(line, rest, stem) if len(own) == 1 else _is_sentence(line, below, rest)
    return not any(map(look.is_coded, own)) or not all(map(look.is_coded, own))


def _heads_an_empty_table(line: Line, own: Sequence[str]) -> bool:
    """As in the export of a search that found nothing."""
    names = [name for name in (*own, *_CELL_END.split(line.text)) if not look.is_coded(name.strip("\"' "))]
    if all(look.header_rank(name) is None for name in names) or any(map(look.is_systematic, own)):
        return False
    if len(own) > 2 and all(map(look.is_coded, own[1:])) and len(set(map(look.shape, own[1:]))) == 1:
        raise IdListError(
            f"it is ambiguous: line {line.number} could be a row of ids, or the header of an empty table. "
            "Put the ids on the lines below their header."
        )
    return True


def _is_odd_word(line: Line, rest: Sequence[str], stem: str) -> bool:
    """Whether a first line of one word is a title, or an id like those below it."""
    [word] = look.tokens(line.text)
    shapes = Counter(map(look.shape, rest))
    if look.shape(word) in shapes and not word.isalpha():
        return False
    if not look.could_be_id(word) or word.endswith(":"):
        return True
    coded = [token for token in rest if look.is_coded(token) or token.isdecimal()]
    if look.is_coded(word):
        if _STOCK_TITLE.fullmatch(word) or (word.casefold() == stem.casefold() and len(shapes) == 1):
            return True
        if not all(map(look.is_coded, rest)):
            return False
        if _TITLE_PART.search(word) and not any(map(_TITLE_PART.search, rest)):
            return True
        if _WORDY.search(word) and not any(map(_WORDY.search, rest)):
            raise _title_or_id(word, line)
        return False
    if word.casefold() == stem.casefold() and len(word) > 1 and coded:
        return True
    if any(map(look.is_systematic, rest)):
        # An id without a number, such as Trnaa-agc, has numbered kin, or others like it, in the list.
        kin = f"{word.casefold()}-"
        alike = "-" in word and word[0].isalpha() and any("-" in token and look.is_coded(token) for token in rest)
        return not (alike or any(token.casefold().startswith(kin) for token in rest))
    if len(coded) < len(rest) or word.isdecimal():
        return word.istitle() and len(word) > 1 and all(token.isupper() for token in rest)
    if len(shapes) == 1 and (len(rest) > 2 or rest[0].isdecimal()):
        return True
    if word.isupper() or word.istitle() != rest[0].istitle():
        return not word.isupper()
    raise _title_or_id(word, line)


def _title_or_id(word: str, line: Line) -> IdListError:
    return IdListError(
        f"it is ambiguous: {quoted(word)} on line {line.number} could be a title or an id. "
        "Start a title with #, or put the header `id` above the ids."
    )


def _is_sentence(line: Line, below: Sequence[Line], rest: Sequence[str]) -> bool:
    """Whether a first line of several words is a title or header, or a row like those below it."""
    own = look.tokens(line.text)
    if all(map(look.is_coded, own)):
        return False
    if look.is_annotation(own[0]) and not look.is_annotation(rest[0]):
        return True
    shapes = {look.shape(token) for token in rest if look.is_coded(token)}
    if not shapes:
        if all(token[-1].isdecimal() for token in rest):
            return not own[0].isdecimal() or not all(token[-1].isdecimal() for token in own)
        return bool(_SPACED_WORDS.search(line.text)) and not _SPACED_WORDS.search(below[-1].text)
    like_ids = [token for token in own if look.is_coded(token) and look.shape(token) in shapes]
    serial = [token for token in own if look.is_systematic(token)]
    if not like_ids and own[0] not in serial:
        if any(map(look.is_systematic, rest)):
            return not (serial and _has_same_columns(line, below[-1]) and _has_same_columns(line, below[0]))
        if all(map(str.isalpha, own)) and _SPACED_WORDS.search(line.text) and all(map(look.is_coded, rest)):
            return not all(token.isupper() for token in own) or not _SPACED_WORDS.search(below[0].text)
        return not all(token.isupper() for token in own) and not _is_like(own, look.tokens(below[-1].text))
    # A title may name an id, as in "Orthologs of PF3D7_1133400", if the lines below are nothing but ids.
    return (
        not look.is_coded(own[0])
        and 2 * len(like_ids) < len(own)
        and all(map(look.is_coded, look.tokens(below[-1].text)))
    )


def _has_same_columns(line: Line, other: Line) -> bool:
    """Whether both have a serial id in one column."""
    return any(
        look.is_systematic(one) and look.is_systematic(two)
        for delimiter in look.DELIMITERS[:4]
        if delimiter in line.text
        for one, two in zip(
            *(row.cells for row in (*look.rows([line], delimiter), *look.rows([other], delimiter))), strict=False
        )
    )


def _is_like(own: Sequence[str], last: Sequence[str]) -> bool:
    """Whether a line of symbols reads like the last one."""
    return len(last) > 1 and look.is_coded(own[0])


def _is_closing(line: Line, above: Sequence[Line]) -> bool:
    """A total or a remark under the ids."""
    own = look.tokens(line.text)
    if any(map(look.is_systematic, own)) or (own and look.is_coded(own[0])):
        return False
    earlier = [token for other in above for token in look.tokens(other.text)]
    if look.is_footer(line.text):
        return len(own) > 1 or all(map(look.is_coded, earlier))
    words = [token for token in own if token.isalpha()]
    return (
        len(words) > 1
        and bool(_SPACED_WORDS.search(line.text))
        and all(map(look.is_systematic, look.tokens(above[-1].text)))
    )
