"""A strategy at one moment, and the fold that the aggregate and the read models share."""

from typing import Any, Self

from pydantic import Field

from turnlog.domain.content import Value
from turnlog.domain.events.base import Event
from turnlog.domain.events.conversation import ConversationRenamedEvent
from turnlog.domain.strategy import events
from turnlog.domain.strategy.events import Change, Heading, Link
from turnlog.domain.strategy.graph import Graph, Step

PLACEHOLDER_NAME = "New Conversation"
LOCAL_SITE = "local"
"""Stands for the local catalog where the protocol needs a site's id."""
_LONGEST_DERIVED_NAME = 120


def site_or_none(site_id: str | None) -> str | None:
    site_id = (site_id or "").strip().lower()
    return None if site_id in ("", LOCAL_SITE) else site_id


class StrategyState(Value):
    stream_id: str = ""
    heading: Heading = Field(default_factory=Heading)
    title: str | None = None
    steps: dict[str, Step] = Field(default_factory=dict)
    counts: dict[str, int] = Field(default_factory=dict)
    problems: dict[str, str] = Field(default_factory=dict)
    link: Link | None = None
    is_saved: bool = False
    dismissed: bool = False

    @property
    def graph(self) -> Graph:
        return Graph(self.steps)

    @property
    def is_named(self) -> bool:
        return bool(self.heading.name or self.title)

    @property
    def name(self) -> str:
        if given := self.heading.name or self.title:
            return given
        if not self.steps:
            return PLACEHOLDER_NAME
        root = self.steps[self.graph.roots[-1]]
        derived = f"{root.record_type.capitalize()} - {root.label}" if root.record_type else root.label
        return derived[:_LONGEST_DERIVED_NAME]

    @property
    def result_count(self) -> int | None:
        return self.counts.get(self.graph.root or "")

    @property
    def wdk_strategy_id(self) -> int | None:
        return self.link.strategy_id if self.link else None

    def wdk_step_id(self, step_id: str) -> int | None:
        remote = self.link.steps.get(step_id) if self.link else None
        return remote.id if remote else None

    def after(self, event: Event) -> Self:
        match event:
            case events.StrategyOpenedEvent():
                steps = {step.id: step for step in event.steps}
                return self._with(stream_id=event.stream_id, heading=event.heading, steps=steps, counts=event.counts)
            case events.EditEvent():
                return self._changed(event.change)
            case events.StepsCountedEvent():
                return self._with(
                    counts=_without(self.counts, event.problems) | event.counts,
                    problems=_without(self.problems, event.counts) | event.problems,
                )
            case events.StrategyLinkedEvent(link=link):
                if link and self.link and event.merge:
                    link = link.model_copy(update={"steps": self.link.steps | link.steps})
                return self._with(link=link)
            case events.StrategyMarkedEvent():
                return self._with(**event.model_dump(exclude_none=True))
            case ConversationRenamedEvent():
                return self._with(title=event.title)
        return self

    def inverse(self, change: Change) -> Change:
        """What would take `change` back."""
        touched = (*(step.id for step in change.put), *change.removed)
        return Change(
            put=tuple(self.steps[step_id] for step_id in touched if step_id in self.steps),
            removed=tuple(step.id for step in change.put if step.id not in self.steps),
            heading=self.heading if change.heading else None,
        )

    def _changed(self, change: Change) -> Self:
        steps = _without(self.steps, set(change.removed)) | {step.id: step for step in change.put}
        heading = change.heading or self.heading
        if heading.site_id != self.heading.site_id:
            return self._with(steps=steps, heading=heading, counts={}, problems={}, link=None)
        redefined = [step.id for step in change.put if step.id in self.steps and _differ(step, self.steps[step.id])]
        stale = {*change.removed, *Graph(steps).downstream(redefined)}
        link = self.link
        if link and change.removed:
            link = link.model_copy(update={"steps": _without(link.steps, set(change.removed))})
        counts, problems = _without(self.counts, stale), _without(self.problems, stale)
        return self._with(steps=steps, heading=heading, counts=counts, problems=problems, link=link)

    def _with(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def _differ(one: Step, other: Step) -> bool:
    return one.inputs != other.inputs or one.definition != other.definition


def _without(mapping: dict[str, Any], keys: set[str] | dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys} if keys else mapping
