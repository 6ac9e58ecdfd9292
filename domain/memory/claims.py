"""The single values that a fact asserts, and whether a message with no op asserts one of them again."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from turnlog.domain.memory.events import NodeStatement
from turnlog.domain.memory.node import Node, only_gains_a_name, plain, spell
from turnlog.domain.memory.terms import searchable_terms, terms, words

_ANSWERS = frozenset(terms("yes true false"))
_SPEAKER = ("i", "we")
_SPEAKERS_OWN = ("my", "our")
_CLAUSE_END = re.compile(r"[.,;:!?()]")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")


class Claim(NamedTuple):
    topic: str
    """A property's key, or else the entry's label."""
    value: str
    is_name: bool = False
    of: str = ""
    """For a property, the entry's label."""

    @property
    def is_yes_or_no(self) -> bool:
        return _ANSWERS.issuperset(searchable_terms(self.value))

    @property
    def cue(self) -> frozenset[str]:
        """The terms that a text has if it touches on this claim."""
        return frozenset(searchable_terms(self.topic if self.is_yes_or_no else self.value))


def outdated_claims(said: NodeStatement | Node, now: Node | None) -> list[Claim]:
    """What was said that the node no longer says. With no node, that is all of it."""
    whole = [Claim(said.label, said.text)]
    if said.properties is None:
        return [] if now and plain(now.text) == plain(said.text) else whole
    name, held = (now.name, now.properties) if now and now.properties is not None else (None, None)
    keeps_name = _items(said.name) <= _items(name) or (now and only_gains_a_name(said, now))
    claims = [] if keeps_name else [Claim(said.label, said.name or "", is_name=True)]
    for key, value in said.properties.items():
        if not _items(value) <= _items((held or {}).get(key)):
            claims.append(Claim(key, spell(value), of=said.label))
    return whole if held is None and not claims else claims


def sentences(text: str) -> list[str]:
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def names_as_own(message: str, claim: Claim) -> bool:
    """Whether one sentence has both the value and the user's own topic, as in "Acme, my employer"."""
    topics = "|".join(r"[\W_]+".join(map(re.escape, words(it))) for it in (claim.topic, claim.of or claim.topic))
    own = re.compile(rf"\b(?:{'|'.join(_SPEAKERS_OWN)}) (?:{topics})\b(?!['’])")
    return any(own.search(plain(sentence)) and any(_leads(sentence, claim)) for sentence in sentences(message))


def is_about(message: str, claim: Claim) -> bool:
    """Whether the entry's proper name is the message's subject, as in "Rex chewed the sofa"."""
    return claim.is_name and claim.value[:1].isupper() and message.startswith(f"{claim.value} ")


def says_again(message: str, claim: Claim, stating: Sequence[str], *, loosely: bool) -> bool:
    """Whether it leads up to the value as a message that stated it did: "I work at Acme", and not "I sued Acme".

    If `loosely`, it is enough that the user speaks of themselves with the same word before the value.
    """
    stated = [lead for text in stating for lead in _leads(text, claim)]
    for lead in _leads(message, claim):
        said = terms(" ".join(lead))
        if said and any(lead[0] == other[0] and said == terms(" ".join(other)) for other in stated):
            return True
        if loosely and lead[0] in _SPEAKER and any(lead[-1] == other[-1] for other in stated):
            return True
    return False


def is_of_someone_else(event: str, claim: Claim, message: str) -> bool:
    """Whether the event retells a further mention of the value, such as "My brother sued Acme"."""
    leads, told = list(_leads(message, claim)), set(terms(event))
    others = (set(terms(" ".join(lead))) for lead in leads if lead[0] in _SPEAKERS_OWN)
    return len(leads) > 1 and any(other and other <= told and other.isdisjoint(terms(claim.topic)) for other in others)


def _leads(text: str, claim: Claim) -> Iterator[list[str]]:
    """For each place with the value, the words of its clause before it, from the last "I" or "my" on."""
    text, start = plain(text), 0
    for found in re.finditer(rf"(?<!\w){re.escape(plain(claim.value))}(?!\w)", text):
        lead, start = words(_CLAUSE_END.split(text[start : found.start()])[-1]), found.end()
        first = max((at for at, word in enumerate(lead) if word in _SPEAKER + _SPEAKERS_OWN), default=0)
        yield lead[first:] or [""]


def _items(value: Any) -> set[str]:
    """A list that has only grown still says what it did."""
    return {plain(spell(item)) for item in (value if isinstance(value, list) else [value])} - {""}
