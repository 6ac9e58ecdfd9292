"""Whether the full stop after a word ends a sentence."""

import re
from enum import Enum, auto

# Abbreviations that come before another word, such as "Dr.", so they never end a sentence.
_LEADING = re.compile(
    r"mrs?|ms|mx|messrs|mme|mlle|drs?|dra|prof|rev|hon|pres|gov|sen|rep|gen|col|maj|capt|lt|sgt|cpl|adm|fr|hr|sra|srta"
    r"|st|mt|e\.g|eg|i\.e|ie|cf|vs|viz|approx|ca|incl|excl|esp|resp|a\.k\.a|n\.b|p\.s|z\.b|d\.h|bzw|vgl|ggf|p\.ej"
)
# Abbreviations that may also be the last word of a sentence, or a word in their own right.
_CLOSING = re.compile(
    r"etc|al|inc|ltd|co|corp|bros|jr|sr|esq|dept|univ|assn|est|ave|blvd|rd|apt|ste|nos?|nr|figs?|eqs?|vols?|ch|chap"
    r"|sec|sect|art|para|pp|eds?|ref|ver|ex|ext|tel|min|max|avg|misc|temp|oz|lbs?|ft|sq|yrs?|hrs|tsp|tbsp|ibid|usw"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs?|fri|sat|sun"
)
_DOTTED = re.compile(r"(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_LAST_WORD = re.compile(r"[\w.'’]*\Z")
_LIST_NUMBER = re.compile(r"(?:\A|\n)[\s#>*_]*\d{1,3}\Z")
_LOOK_BACK = 24


class Ending(Enum):
    YES = auto()
    NO = auto()
    MAYBE = auto()
    """Only if what follows starts like a sentence."""


def full_stop_after(text: str) -> Ending:
    tail = text[-_LOOK_BACK:]
    found = _LAST_WORD.search(tail)
    word = found[0].lstrip("'’_") if found else ""
    if _LIST_NUMBER.search(tail) or _LEADING.fullmatch(word.lower()):
        return Ending.NO
    if len(word) == 1 and word.isalpha():
        return Ending.NO if word.isupper() else Ending.MAYBE
    if _DOTTED.fullmatch(word):
        # "The U.S. Army" is commoner than a sentence that ends in initials, and a missed cut costs little.
        return Ending.NO if word.isupper() else Ending.MAYBE
    return Ending.MAYBE if _CLOSING.fullmatch(word.lower()) else Ending.YES
