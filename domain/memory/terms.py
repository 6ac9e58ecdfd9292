"""Cuts text into the terms by which it is found."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, islice, pairwise

import Stemmer  # type: ignore[import-not-found]

# Scripts that put no space between words, or join particles to them: Thai, Lao, Burmese, Khmer, kana, Han, Hangul.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]+)"
)
_SYLLABLE_WORDS = re.compile("[\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_CONTRACTION = re.compile(r"\b[a-z]{2,7}n['’]t\b|(?<=[a-z])['’](?:s|m|d|re|ve|ll)\b")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_LONGEST_WORD = 64
_PIECE = re.compile(r".{1,500}(?:\s|\Z)|.{500}", re.DOTALL)
_SEARCHABLE_CHARS, _SEARCHABLE_TERMS = 20_000, 2_000

_STOP_WORDS = frozenset(
    """a about above after again against all also am an and any are as at be because been before being below between
    both but by can could did do does doing done down during each few for from further had has have having he her here
    hers herself him himself his how i if in into is it its itself just me might more most my myself no nor not of
    off on once only or other our ours ourselves out over own same shall she should so some such than that the their
    theirs them themselves then there these they this those through to too under until up us very was we were what when
    where which while who whom whose why will with would you your yours yourself yourselves
    的 了 是 我 你 吗 呢""".split()  # noqa: SIM905
)
# A stemmer only strips endings, so it can't join these.
_IRREGULAR = {
    form: forms.split("/")[0]
    for forms in """eat/ate/eaten become/became begin/began/begun break/broke/broken bring/brought build/built
    buy/bought catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drink/drank/drunk
    drive/drove/driven fall/fell/fallen feel/felt fight/fought find/found fly/flew/flown foot/feet
    forget/forgot/forgotten get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown hear/heard hold/held
    keep/kept know/knew/known lead/led learn/learnt lose/lost make/made man/men mean/meant meet/met mouse/mice
    pay/paid person/people ride/rode/ridden run/ran say/said see/saw/seen sell/sold send/sent shoot/shot
    sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam/swum
    take/took/taken teach/taught tell/told think/thought throw/threw/thrown tooth/teeth understand/understood
    wake/woke wear/wore/worn wife/wives win/won woman/women write/wrote/written""".split()  # noqa: SIM905
    for form in forms.split("/")[1:]
}


def words(text: str) -> list[str]:
    """The text's words, without case or accents."""
    return _words("".join(_folded_pieces(text)))


def terms(text: str) -> list[str]:
    """The text's words in order, stemmed, and without stop words."""
    return _terms("".join(_folded_pieces(text)))


def searchable_terms(text: str) -> list[str]:
    """The terms that an entry is found by. For a long one they are those of its start, which bounds its cost."""
    start = ""
    for piece in _folded_pieces(text[:_SEARCHABLE_CHARS]):
        start += piece
        if len(start) >= _SEARCHABLE_CHARS:  # One character can fold into eighteen.
            break
    found = _terms(start[:_SEARCHABLE_CHARS])
    kept = set(islice(dict.fromkeys(found), _SEARCHABLE_TERMS))
    return [term for term in found if term in kept]


def _terms(folded: str) -> list[str]:
    found: list[str] = []
    english = Stemmer.Stemmer("english", 0)  # Cheap to make, and not safe to share between threads.
    for word in _words(_ORDINAL.sub("", _CONTRACTION.sub(" ", folded))):
        if word.isascii():
            if word not in _STOP_WORDS:
                found.append(english.stemWord(_IRREGULAR.get(word, word[:_LONGEST_WORD])))
        else:
            found += (term for term in _other_terms(word) if term not in _STOP_WORDS)
    return found


def _folded_pieces(text: str) -> Iterator[str]:
    """In pieces, since normalising a run of combining marks takes quadratic time."""
    if text.isascii():
        yield text.lower()
        return
    for piece in _PIECE.finditer(text):
        yield unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", piece[0]).casefold()))


def _words(folded: str) -> list[str]:
    if folded.isascii():
        return _ASCII_WORD.findall(folded)
    # Not `\w`, which would cut Indic words at each vowel sign.
    runs = groupby(folded, lambda character: unicodedata.category(character)[0] in "LMN")
    return [piece for is_word, run in runs if is_word for piece in _UNSPACED.split("".join(run)) if piece]


def _other_terms(word: str) -> Iterator[str]:
    if _UNSPACED.match(word):
        # There is no dictionary to split words, so index each pair of characters, and each that can be a word alone.
        yield from map("".join, pairwise(word))
        yield from _SYLLABLE_WORDS.findall(word) if len(word) > 1 else word
    elif _CYRILLIC.match(word):
        yield Stemmer.Stemmer("russian", 0).stemWord(word[:_LONGEST_WORD])
    else:
        yield word[:_LONGEST_WORD]
