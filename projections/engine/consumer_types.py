"""Which types a consumer takes while releases that differ in them come and go."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from turnlog.domain.events.base import Logged
from turnlog.domain.events.host import covers, is_among

Types = tuple[str, ...] | None
"""Sorted. None stands for all."""
Earlier = tuple[tuple[int, Types], ...]
"""Rising positions, each with the types that counted up to it. After the last, a worker's own types count."""

_REMEMBERED = 32


class Release(NamedTuple):
    """All the processes in which the consumer has these types."""

    types: Types
    open_until: int
    """In milliseconds, by the database's clock. Zero once it has gone."""
    is_replaced: bool
    """Types that are new to the database came after it, so no worker waits for it."""


class Releases(tuple[Release, ...]):
    """Those that have gone are kept, since only types that were never seen are sure to be the newest."""

    @classmethod
    def first(cls, types: Collection[str] | None) -> "Releases":
        return cls([Release(as_types(types), 1, False)])

    @classmethod
    def from_json(cls, text: str) -> "Releases":
        return cls(Release(as_types(types), *rest) for types, *rest in json.loads(text))

    @property
    def taken(self) -> Types:
        return _union(one for one in self if one.open_until)

    @property
    def awaited(self) -> Types:
        """A worker that lacks one of these leaves such an event to another."""
        return _union(one for one in self if one.open_until and not one.is_replaced)

    def has_only(self, types: Collection[str] | None) -> bool:
        return [one.types for one in self if one.open_until] == [as_types(types)]

    def hearing_from(self, types: Collection[str] | None, now: int, lasts: int, *, opening: bool) -> "Releases":
        """As they are once a process with these types has said that it is open."""
        own = next((one for one in self if one.types == as_types(types)), None)
        # The others' silence says nothing if one was alone, or if nobody could reach the database.
        was_alone = sum(bool(one.open_until) for one in self) == 1
        is_excused = was_alone or (not opening and own is not None and own.open_until <= now)
        others = []
        for one in self:
            if one is own:
                continue
            if one.open_until:
                until = now + lasts if is_excused else one.open_until
                one = Release(one.types, until, one.is_replaced or own is None)
            others.append(one if one.open_until > now else one._replace(open_until=0))
        # A process that opens may be the first of a rollback.
        heard = Release(as_types(types), now + lasts, bool(own and own.is_replaced and not opening))
        present = [*(one for one in others if one.open_until), heard]
        if self._awaited_but_not(present):  # What it replaced may be what runs now.
            present = [one._replace(is_replaced=False) for one in present]
        return Releases([one for one in others if not one.open_until][-_REMEMBERED:] + present)

    def has_given_up(self, before: "Releases") -> bool:
        """Whether a release that was waited for has gone, and with it a type."""
        return not covers(self.taken, _union(before._awaited_but_not(self)))

    def _awaited_but_not(self, later: Iterable[Release]) -> list[Release]:
        present = {one.types for one in later if one.open_until}
        return [one for one in self if one.open_until and not one.is_replaced and one.types not in present]


def as_types(types: Collection[str] | None) -> Types:
    return None if types is None else tuple(sorted(types))


def earlier_from_json(text: str) -> Earlier:
    return tuple((through, as_types(types)) for through, types in json.loads(text))


def counted(logged: Logged, earlier: Earlier) -> bool:
    """So a new type brings no events from before its deploy."""
    return is_among(logged.event, next((types for through, types in earlier if logged.position <= through), None))


def _union(releases: Iterable[Release]) -> Types:
    names = set[str]()
    for one in releases:
        if one.types is None:
            return None
        names.update(one.types)
    return as_types(names)
