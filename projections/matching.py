"""Looking for a text in a column, in linear time and ignoring case in any script, as neither store's LIKE does."""

from collections import defaultdict
from typing import NamedTuple

from turnlog.domain.right_of_way import give_way

FUNCTION = "turnlog_finds"
"""The name of `finds` on SQLite's connections."""
WINDOW = 2**15
"""`finds` takes this many characters at a time, so that other threads can run in between."""
_LONGEST_GLOB = 8
"""GLOB starts afresh at each character of the text, so its time also grows with the pattern."""


class Match(NamedTuple):
    test: str
    """SQL, with `{0}` for the column."""
    parameters: list[str]


def match(dialect: str, wanted: str) -> Match:
    forms: defaultdict[str, set[str]] = defaultdict(set)
    for letter in wanted:
        forms[plain_form(letter)].update(cases(letter))
    plain = "".join(map(plain_form, wanted))
    letters = [sorted(forms[letter]) for letter in plain]
    if dialect == "postgresql":  # It makes an automaton of a regular expression, and reads the text once.
        return Match("{0} ~ ?", ["".join(map(_regex, letters))])
    start = f"*{''.join(map(_glob, letters[:_LONGEST_GLOB]))}*"
    if len(letters) <= _LONGEST_GLOB:
        return Match("{0} GLOB ?", [start])
    # GLOB leaves few rows for Python to look at.
    others, plains = zip(*((form, letter) for letter in forms for form in forms[letter]), strict=True)
    return Match(f"({{0}} GLOB ? AND {FUNCTION}({{0}}, ?, ?, ?))", [start, plain, "".join(others), "".join(plains)])


def finds(text: str | None, wanted: str, others: str, plains: str) -> bool:
    """Whether the text holds `wanted`, once each of `others` has become its counterpart in `plains`."""
    text, table = text or "", str.maketrans(others, plains)
    for at in range(0, len(text), WINDOW):
        if wanted in text[at : at + WINDOW + len(wanted)].translate(table):
            return True
        give_way(len(text))
    return False


def cases(letter: str) -> list[str]:
    forms = {letter, letter.lower(), letter.upper(), letter.upper().lower()}
    return sorted(form for form in forms | (set("σς") if "Σ" in forms else set()) if len(form) == 1)


def plain_form(letter: str) -> str:
    """The one character that stands for all of a letter's cases."""
    return next(form for form in (letter.upper().lower(), letter.lower(), letter) if len(form) == 1)


def _glob(forms: list[str]) -> str:
    return f"[{''.join(forms)}]" if len(forms) > 1 or forms[0] in "*?[" else forms[0]


def _regex(forms: list[str]) -> str:
    if len(forms) > 1:
        return f"(?:{'|'.join(forms)})"
    return f"\\{forms[0]}" if forms[0] in "\\^$.|?*+()[]{}" else forms[0]
