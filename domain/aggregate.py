"""The base of our aggregates."""

from typing import Any, ClassVar, Self

from eventsourcing.domain import BaseAggregate

from turnlog.domain.events.base import Event, Recorded

_CONTAINERS = frozenset({list, dict, set})


class Aggregate(BaseAggregate[str]):
    """A command checks the rules and emits events. `evolve` only folds, and never refuses, because replay runs it too.

    Subclasses set their state in `reset`, not in class annotations, which the library would turn into a dataclass.
    """

    kind: ClassVar[str] = ""

    @classmethod
    def blank(cls, aggregate_id: str) -> Self:
        """The aggregate before its first event."""
        aggregate = object.__new__(cls)
        aggregate._id, aggregate._version, aggregate._pending_events = aggregate_id, 0, []
        aggregate.reset()
        return aggregate

    def reset(self) -> None:
        """Set the state that comes before any event."""

    def evolve(self, event: Event) -> None:
        """Fold one event into the state. `self.version` is already that event's."""

    def snapshot(self) -> dict[str, Any] | None:
        """The state as JSON. An aggregate whose history has no bound gives one, so that loading it stays quick."""
        return None

    def restore(self, state: dict[str, Any]) -> None:
        """Take up what `snapshot` gave. Raising `KeyError` or `ValueError` means: fold the events instead."""

    @classmethod
    def from_snapshot(cls, aggregate_id: str, version: int, state: dict[str, Any]) -> Self:
        aggregate = cls.blank(aggregate_id)
        aggregate._version = version
        aggregate.restore(state)
        return aggregate

    def apply(self, recorded: Recorded) -> None:
        self._version = recorded.originator_version
        self.evolve(recorded.event)

    def emit(self, event: Event, at: int = 0) -> None:
        recorded = Recorded(self._id, self._version + 1, at, event)
        self.apply(recorded)
        self._pending_events.append(recorded)  # type: ignore[arg-type]

    def take_events(self) -> list[Recorded]:
        """The events emitted since the last call."""
        events, self._pending_events = self._pending_events, []
        return events  # type: ignore[return-value]

    def copy(self) -> Self:
        """A draft whose commands leave this one alone. State must be immutable values in flat lists, dicts and sets."""
        draft = object.__new__(type(self))
        draft.__dict__ = {
            name: value.copy() if type(value) in _CONTAINERS else value for name, value in self.__dict__.items()
        }
        return draft
