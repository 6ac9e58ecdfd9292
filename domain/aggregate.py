"""The base of our aggregates."""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Self, cast

from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.text import scrub_model


class Aggregate:
    """A command checks the rules and emits events. `evolve` only folds and never refuses, because replay runs it too.

    It meets the `eventsourcing` library's protocol for an aggregate, so the library's repository can load it.
    """

    kind: ClassVar[str] = ""

    def __init__(self, aggregate_id: str) -> None:
        """The aggregate before its first event."""
        self.id = aggregate_id
        self.version = 0
        self.last_at = 0
        """The time of the last event that is not pending, or zero where that is not known."""
        self.pending_events: list[Recorded] = []
        self.reset()

    @classmethod
    def fold(cls, events: Sequence[Recorded]) -> Self:
        aggregate = cls(events[0].originator_id)
        for recorded in events:
            aggregate.apply(recorded)
        return aggregate

    def reset(self) -> None:
        """Set the state that comes before any event."""

    def evolve(self, event: Event) -> None:
        """Fold one event into the state. `self.version` is already that event's."""

    def snapshot(self) -> dict[str, Any] | None:
        """The state as JSON. An aggregate whose history has no bound gives one, so that loading it stays quick."""
        return None

    def restore_snapshot(self, state: dict[str, Any]) -> None:
        """Take up what `snapshot` gave. Raising `KeyError` or `ValueError` means: fold the events instead."""

    @classmethod
    def from_snapshot(cls, aggregate_id: str, version: int, state: dict[str, Any]) -> Self:
        aggregate = cls(aggregate_id)
        aggregate.version = version
        aggregate.restore_snapshot(state)
        return aggregate

    def apply(self, recorded: Recorded) -> None:
        self.version, self.last_at = recorded.originator_version, recorded.at
        self.evolve(recorded.event)

    def emit(self, event: Event) -> None:
        # Text enters the log here, so the state, the subscribers and the store all get the same valid Unicode.
        # A request is the exception: it is large, and was cut from canonical JSON, which is valid already.
        event = event if event.type == "model_request" else scrub_model(event)
        self.version += 1
        self.evolve(event)
        self.pending_events.append(Recorded(self.id, self.version, 0, event))

    def collect_events(self, at: int = 0) -> list[Recorded]:
        """Take the events that were emitted since the last call, and give them this time."""
        events, self.pending_events = self.pending_events, []
        for recorded in events:
            recorded.follows, recorded.at, self.last_at = self.last_at, at, at
        return events

    def copy(self) -> Self:
        """A draft whose commands leave this one alone. State must be immutable, but for the containers of `reset`."""
        draft = object.__new__(type(self))
        draft.__dict__ = state = self.__dict__.copy()
        for name in _containers(cast(type, type(self))):
            state[name] = state[name].copy()
        return draft


@cache
def _containers(cls: type) -> list[str]:
    return [name for name, value in vars(cls("")).items() if isinstance(value, list | dict | set)]
