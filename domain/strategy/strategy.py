"""The strategy of one conversation."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events.base import Event
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.owner import Owner
from turnlog.domain.strategy import events
from turnlog.domain.strategy.errors import InvalidEditError
from turnlog.domain.strategy.events import Change, Heading, Link
from turnlog.domain.strategy.graph import LONGEST_NAME, Step
from turnlog.domain.strategy.limits import StrategyLimits, check_edit
from turnlog.domain.strategy.operators import Colocation, Operator
from turnlog.domain.strategy.plans import Draft
from turnlog.domain.strategy.state import StrategyState

MOST_UNDOS = 1_000
_MOST_KEPT_FOR_UNDO = 10_000_000
"""In characters of JSON. The stack is part of every snapshot."""
_LEAST_FOR_A_STEP = _MOST_KEPT_FOR_UNDO // 5_000
_UNDOS_IN_A_FORK = 50
_NAMESPACE = uuid.UUID("8b0c4c1e-52a7-4f0b-9a55-6d1f3c0e7a41")


def strategy_id_of(conversation_id: str) -> str:
    """The id is derived from the conversation's, so two writers that both open its strategy get a conflict."""
    return str(uuid.uuid5(_NAMESPACE, conversation_id))


class Strategy(Aggregate):
    """A conversation's graph, with its undo stack. An edit that would change nothing emits no event."""

    kind = "strategy"
    limits = StrategyLimits.model_construct()
    """For edits. Undoing, restoring and forking only bring back what was stored, so they have none."""

    @classmethod
    def open(cls, conversation_id: str, owner: Owner, stream_id: str, site_id: str | None = None) -> Self:
        # Steps count up from here, so their ids sort by age and seldom match those of a mentioned strategy.
        serial = int(strategy_id_of(conversation_id)[:7], 16) * 8
        return cls._opened(conversation_id, owner, stream_id, serial=serial, heading=Heading(site_id=site_id))

    def fork(self, conversation_id: str, owner: Owner, stream_id: str) -> Self:
        """A copy without the WDK link, since building it would otherwise overwrite the parent's tree."""
        state = self.state
        fork = self._opened(
            conversation_id,
            owner,
            stream_id,
            serial=self.serial,
            heading=state.heading,
            steps=tuple(state.graph),
            counts=state.counts,
            undo=tuple(self.undos[-_UNDOS_IN_A_FORK:]),
        )
        fork.mark(title=state.title)
        return fork

    @classmethod
    def _opened(cls, conversation_id: str, owner: Owner, stream_id: str, **content: Any) -> Self:
        strategy = cls(strategy_id_of(conversation_id))
        strategy.emit(
            events.StrategyOpenedEvent(
                **owner._asdict(), conversation_id=conversation_id, stream_id=stream_id, **content
            )
        )
        return strategy

    def reset(self) -> None:
        self.state = StrategyState()
        self.serial = 0
        self.undos: list[Change] = []
        """The inverse of each recent edit, oldest first."""
        self._undo_sizes: list[int] = []
        self.erased = False

    def restore(self, earlier: StrategyState | None) -> None:
        """Bring back an earlier graph, as one edit that can be undone. None restores the empty graph."""
        now = self.state
        earlier = earlier or StrategyState(heading=Heading(site_id=now.heading.site_id))
        removed = [step_id for step_id in now.steps if step_id not in earlier.steps]
        change = self._difference(earlier.steps.values(), removed, earlier.heading)
        if change != Change():
            self.emit(events.GraphReplacedEvent(change=change))
            self.record_counts(earlier.counts, {})

    def add_step(self, draft: Step, *, site_id: str | None) -> Step:
        """Give the draft an id and add it. The first step settles the site."""
        self.state.graph.check_inputs(draft.primary, draft.secondary, has_operator=draft.operator is not None)
        [step] = self._numbered([draft])
        heading = None if self.state.steps else self.state.heading.model_copy(update={"site_id": site_id})
        self._edit(events.StepsAddedEvent, put=[step], heading=heading)
        return step

    def join_roots(self, operator: Operator, name: str = "") -> str:
        """Fold the roots into one, from the left in the order of their ids, as a single edit."""
        graph = self.state.graph
        if len(graph.roots) < 2:
            return graph.output()
        left, *others = sorted(graph.roots)
        draft = Step(
            id="",
            operator=operator,
            record_type=graph[left].record_type,
            colocation=Colocation() if operator == "COLOCATE" else None,
        )
        joins = []
        for step, right in zip(self._numbered([draft] * len(others)), others, strict=True):
            label = name.strip() if right == others[-1] else ""
            joins.append(step.model_copy(update={"primary": left, "secondary": right, "display_name": label}))
            left = step.id
        self._edit(events.StepsAddedEvent, put=joins)
        return left

    def update_step(self, step: Step) -> None:
        self._edit(events.StepUpdatedEvent, put=[step.replacing(self.state.graph[step.id])])

    def rename_step(self, step_id: str, name: str) -> None:
        step = self.state.graph[step_id].model_copy(update={"display_name": checked_name(name)})
        self._edit(events.StepRenamedEvent, put=[step])

    def delete_step(self, step_id: str) -> list[str]:
        """Delete a step and all that depend on it. Their other inputs become roots."""
        graph = self.state.graph
        doomed = graph.downstream([graph[step_id].id])
        if len(doomed) == len(graph):
            raise InvalidEditError(
                "That would delete every step. If the user wants that, call clear_strategy with confirm=true.",
                requiresConfirmation=True,
            )
        self._edit(events.StepsDeletedEvent, removed=doomed)
        return doomed

    def rename(self, name: str | None = None, description: str | None = None) -> None:
        self._edit(events.StrategyRenamedEvent, heading=self._heading_with(name, description))

    def clear(self) -> None:
        heading = Heading(site_id=self.state.heading.site_id)
        self._edit(events.StrategyClearedEvent, removed=list(self.state.steps), heading=heading)

    def replace(self, draft: Draft, *, site_id: str | None) -> None:
        """Take a whole graph from outside. Only its difference from the present one is logged."""
        steps, name, description = draft
        known, new_ranks = self.state.steps, iter(range(self.serial, self.serial + len(steps)))
        put = [
            step.replacing(known[step.id]) if step.id in known else step.model_copy(update={"rank": next(new_ranks)})
            for step in steps
        ]
        kept = {step.id for step in steps}
        removed = [step_id for step_id in known if step_id not in kept]
        # Clients send back the derived name that they were shown. Don't store that as a chosen name.
        heading = self._heading_with(None if name == self.state.name else name, description)
        heading = heading.model_copy(update={"site_id": site_id})
        self._edit(events.GraphReplacedEvent, put=put, removed=removed, heading=heading)

    def undo(self) -> None:
        if not self.undos:
            raise InvalidEditError("There is nothing to undo.")
        self.emit(events.ChangeUndoneEvent(change=self.undos[-1]))

    def record_counts(self, counts: Mapping[str, int], problems: Mapping[str, str]) -> None:
        new_counts = {key: count for key, count in counts.items() if self.state.counts.get(key) != count}
        new_problems = {key: text for key, text in problems.items() if self.state.problems.get(key) != text}
        if new_counts or new_problems:
            self.emit(events.StepsCountedEvent(counts=new_counts, problems=new_problems))

    def record_link(self, link: Link | None) -> None:
        old = self.state.link
        if link == old:
            return
        if link and old and old.steps.keys() <= link.steps.keys():
            sent = {key: remote for key, remote in link.steps.items() if old.steps.get(key) != remote}
            self.emit(events.StrategyLinkedEvent(link=link.model_copy(update={"steps": sent}), merge=True))
        else:
            self.emit(events.StrategyLinkedEvent(link=link))

    def mark(self, *, title: str | None = None, is_saved: bool | None = None, dismissed: bool | None = None) -> None:
        event = events.StrategyMarkedEvent(title=title, is_saved=is_saved, dismissed=dismissed)
        if self.state.after(event) != self.state:
            self.emit(event)

    def fence(self) -> None:
        """Change nothing, but make the commit conflict if the strategy was edited or erased since it was loaded."""
        if not self.pending_events:
            self.emit(events.StrategyMarkedEvent())

    def _numbered(self, drafts: Sequence[Step]) -> list[Step]:
        steps, serial = [], self.serial
        for draft in drafts:
            while f"step_{serial:08x}" in self.state.steps:
                serial += 1
            steps.append(draft.model_copy(update={"id": f"step_{serial:08x}", "rank": serial}))
            serial += 1
        return steps

    def _heading_with(self, name: str | None, description: str | None) -> Heading:
        heading = self.state.heading
        return Heading(
            name=heading.name if name is None else checked_name(name),
            description=heading.description if description is None else description.strip() or None,
            site_id=heading.site_id,
        )

    def _difference(self, put: Iterable[Step], removed: Sequence[str], heading: Heading | None) -> Change:
        """The change, without the steps and heading that are already as given."""
        changed = tuple(step for step in put if step != self.state.steps.get(step.id))
        return Change(put=changed, removed=tuple(removed), heading=None if heading == self.state.heading else heading)

    def _edit(
        self,
        kind: type[events.EditEvent],
        *,
        put: Sequence[Step] = (),
        removed: Sequence[str] = (),
        heading: Heading | None = None,
    ) -> None:
        change = self._difference(put, removed, heading)
        if change == Change():
            return
        event = kind(change=change)
        after = self.state.after(event)
        check_edit(self.state, after, self.limits)
        for step in change.put:
            checked_name(step.label)
        after.graph.check()
        self.emit(event)

    def evolve(self, event: Event) -> None:
        match event:
            case events.StrategyOpenedEvent():
                self.serial = event.serial
                for inverse in event.undo:
                    self._keep_for_undo(inverse)
            case events.ChangeUndoneEvent():
                del self.undos[-1:], self._undo_sizes[-1:]
            case events.EditEvent(change=change):
                self.serial = max([self.serial, *(step.rank + 1 for step in change.put)])
                self._keep_for_undo(self.state.inverse(change))
            case TombstoneEvent():
                self.reset()
                self.erased = True
        self.state = self.state.after(event)

    def _keep_for_undo(self, inverse: Change) -> None:
        self.undos.append(inverse)
        size = len(inverse.model_dump_json(exclude_defaults=True))
        self._undo_sizes.append(max(size, len(inverse.put) * _LEAST_FOR_A_STEP))
        while len(self.undos) > MOST_UNDOS or (len(self.undos) > 1 and sum(self._undo_sizes) > _MOST_KEPT_FOR_UNDO):
            del self.undos[0], self._undo_sizes[0]

    def snapshot(self) -> dict[str, Any] | None:
        if self.erased:
            return None
        return {
            "state": self.state.model_dump(mode="json", exclude_defaults=True),
            "serial": self.serial,
            "undos": [change.model_dump(mode="json", exclude_defaults=True) for change in self.undos],
        }

    def restore_snapshot(self, state: dict[str, Any]) -> None:
        self.state, self.serial = StrategyState.model_validate(state["state"]), state["serial"]
        for inverse in state["undos"]:
            self._keep_for_undo(Change.model_validate(inverse))


def checked_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= LONGEST_NAME:
        raise InvalidEditError(f"A name has 1 to {LONGEST_NAME} characters, and this one has {len(name)}.")
    return name
