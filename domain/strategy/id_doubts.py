"""Tells when the top line of a list, which was kept as ids, may have been a title."""

import re
from collections.abc import Callable
from pathlib import PurePath

from turnlog.domain.errors import quoted
from turnlog.domain.strategy.id_tokens import SAMPLE, Lines, has_serial, is_coded, most, shape, tokenize

# What people and programs call a list. Some of these are also genes' symbols.
_LIST_NAME = re.compile(
    r"(col|column|set|sheet|table|list|v|day|rep|exp|top)_?s?\d+|x|0|up|all"
    r"|.*(list|genes|hits|results|candidates|targets|table|[a-z]ases|_v\d\d?$).*",
    re.I,
)


def doubts_about_top(cells: Lines, ids: list[str], source: str) -> list[str]:
    """`cells` are the lines, or a table's id column, that gave these ids."""
    lines = {n: tokens for n, text in list(cells.items())[:SAMPLE] if (tokens := tokenize(text))}
    if not lines or len(ids) < 2:
        return []
    (number, own), *below = lines.items()
    odd = [id_ for id_ in ids[:SAMPLE] if not has_serial(id_)]
    if len(odd) == 1 and odd[0] in own and odd[0].isalnum():  # It may also be a label of the id beside it.
        return [f"{quoted(odd[0])} on line {number} was read as an id, though it is unlike the others."]
    if not below or has_serial(own[0]):
        return []
    rest = [token for _, tokens in below for token in tokens]
    is_set_apart = len(below) > 1 and below[0][0] > number + 1 and below[-1][0] - below[0][0] < len(below)
    if len(own) > 1:
        is_doubted = len(rest) == len(below) and not re.search(r"[,;|\t]", cells[number])
    else:
        is_doubted = own[0].casefold() == PurePath(source).stem.casefold() or _stands_out(own[0], rest)
    if not is_doubted and not is_set_apart:
        return []
    return [
        f"{quoted(cells[number].strip())} on line {number} was read as {'ids' if len(own) > 1 else 'an id'}, "
        "though it may be a title. Start a title with #, or put the header `id` above the ids."
    ]


def _stands_out(word: str, rest: list[str]) -> bool:
    if word == "0":
        return True
    if shape(word) in set(map(shape, rest)) and not word.isalpha():
        return False
    if not is_coded(word) and most(is_coded, rest) and any(has_serial(id_) or re.search(r"\d{4}", id_) for id_ in rest):
        return True
    traits: list[Callable[[str], object]] = [_letter_case, str.isdecimal, lambda token: "_" in token]
    if len(rest) > 2:
        traits.append(shape)
    # A trait counts if all the others agree in it.
    return bool(_LIST_NAME.fullmatch(word)) or any(
        len(usual := set(map(trait, rest))) == 1 and trait(word) not in usual for trait in traits
    )


def _letter_case(token: str) -> tuple[bool, bool, bool]:
    plain = re.sub(r"(?<=[\dXY])orf(?=\d)", "ORF", token)  # C9orf72 is at home among symbols in capitals.
    return plain.isdecimal(), plain.isupper(), plain.islower()
