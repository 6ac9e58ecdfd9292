"""What a search finds: each of its words, in any order, inside any word, however it is accented, cased or typed."""

import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache

from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.right_of_way import give_way, in_slices
from turnlog.domain.text import scrub

LONGEST_SEARCH = 1_000
_EXCERPT, _LEAD, _SLACK = 160, 30, 10
_WINDOW = 512
_FEW_LETTERS = 16

# Unicode gives these no plain form, but people type one.
_AS_TYPED = str.maketrans(
    {
        **dict(zip("øłđðħŧı", "olddhti", strict=True)),
        "æ": "ae",
        "œ": "oe",
        "þ": "th",
        "⁄": "/",
        **dict(zip("\u06a9\u06cc\u0649", "\u0643\u064a\u064a", strict=True)),  # Persian and Arabic keyboards.
        **dict.fromkeys("‘’‚‛′ʼ´", "'"),
        **dict.fromkeys("“”„‟«»", '"'),
        **dict.fromkeys("‐‒–—―−", "-"),
    }
)
# Accents, the optional vowels of Hebrew and Arabic, and variation selectors. Other scripts' marks make another letter.
_OPTIONAL = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]"
)
_IN_PIECES = re.compile("[\u1100-\u11ff]{2,}|[\u3041-\u30ff][\u3099\u309a]")
"""Korean syllables and voiced kana, which must not be found by their first piece."""
_LONE_JAMO = re.compile("[\u3131-\u318e\uffa0-\uffdc]")
"""Korean letters that stand alone, as in ㅋㅋㅠㅠ. Their plain forms would join into syllables."""
_ESCAPES = re.compile(r'(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})){1,1000}')


def fold(text: str) -> str:
    """The form in which texts are compared. A change to it needs a new version of the read models that store it."""
    if text.isascii():
        return text.lower()
    folded = "".join(_fold_letters(piece.casefold()) for piece in in_slices(text))
    return _IN_PIECES.sub(lambda pieces: unicodedata.normalize("NFC", pieces[0]), folded)


def _fold_letters(text: str) -> str:
    """Each by itself, since normalizing a long run of marks takes quadratic time."""
    changes = {letter: plain for letter in set(text) if (plain := _fold_letter(letter)) != letter}
    if len(changes) > _FEW_LETTERS:
        return text.translate(str.maketrans(changes))
    for letter, plain in changes.items():
        text = text.replace(letter, plain)
    return text


@lru_cache(maxsize=16_384)
def _fold_letter(letter: str) -> str:
    if unicodedata.category(letter) == "Cf":  # Invisible, such as a soft hyphen.
        return ""
    if letter.isdecimal() or _LONE_JAMO.match(letter):
        return str(unicodedata.decimal(letter, letter))
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", letter.translate(_AS_TYPED)).casefold())
    return _OPTIONAL.sub("", plain).translate(_AS_TYPED)


def readings(text: str) -> list[str]:
    """Of a text that may be JSON, or have some in it: with its escapes read, and as it is."""
    return [scrub(_ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)), text] if "\\" in text else [text]


def words_of(*texts: str) -> str:
    """Each folded word once, with spaces between. A search finds the same here as in the texts."""
    return " ".join(dict.fromkeys(fold(" ".join(texts)).split()))


class Search:
    def __init__(self, text: str | None) -> None:
        """A blank one is false, and finds everything."""
        if not isinstance(text, str | None):
            raise InvalidInputError(f"A search is a string, not {type(text).__name__}.")
        if text and len(text) > LONGEST_SEARCH:
            raise LimitError(f"A search has at most {LONGEST_SEARCH} characters, and this one has {len(text)}.")
        text = scrub(text or "")
        # What folds to nothing, such as an accent alone, is kept as it is, and so finds nothing.
        self.words = sorted(words_of(text).split() or text.split()[:1], key=len, reverse=True)
        """The longest first, as it is likely the rarest."""

    def __bool__(self) -> bool:
        return bool(self.words)

    def found_in(self, text: str) -> list[str]:
        folded = fold(text)
        return [word for word in self.words if word in folded]

    def finds(self, *texts: str) -> bool:
        return len(self.found_in(" ".join(texts))) == len(self.words)

    def excerpt(self, texts: Iterable[str]) -> str | None:
        """One line of the first text that has the most of the words, from just before the longest of them."""
        found, text = list[str](), ""
        for candidate in texts:
            if len(words := self.found_in(candidate)) > len(found):
                found, text = words, candidate
            if len(found) == len(self.words):
                break
        if not found:
            return None
        place = _place(text, found[0])
        start = place - _LEAD if place > _LEAD + _SLACK else 0
        if start and (space := text.find(" ", start, place)) >= 0:
            start = space + 1
        line = " ".join(text[start : start + _EXCERPT].split())
        return "…" * (start > 0) + line + "…" * (start + _EXCERPT < len(text))


def _place(text: str, word: str) -> int:
    """About where a word begins in a text. Folding changes lengths, so its place in the folded text won't do."""
    if text.isascii():
        return text.lower().find(word)
    overlap = 4 * len(word)
    for start in range(0, len(text), step := max(_WINDOW, 4 * overlap)):
        window = text[start : start + step + overlap]
        if word in fold(window):
            return start + max(_end_of(word, window) - len(word), 0)
        give_way(len(text))
    return 0


def _end_of(word: str, text: str) -> int:
    return bisect_left(range(len(text)), True, key=lambda end: word in fold(text[:end]))
