"""The events of strategies and experiments."""

from typing import ClassVar

from pydantic import Field

from turnlog.domain.content import Value
from turnlog.domain.events.base import Event, Identity
from turnlog.domain.strategy.experiment import Experiment
from turnlog.domain.strategy.graph import Step


class Heading(Value):
    """What a strategy is called, and where it runs. No site means the local catalog."""

    name: str | None = None
    description: str | None = None
    site_id: str | None = None


class Change(Value):
    """The difference between two graphs."""

    put: tuple[Step, ...] = ()
    """Steps that are new, or that replace those with their ids."""
    removed: tuple[str, ...] = ()
    """The ids of the steps that go."""
    heading: Heading | None = None
    """The new name, description and site, if any of them changed."""


class RemoteStep(Value):
    id: int
    digest: str
    """The digest of the definition that was sent. The step is sent again when its digest changes."""
    parameters_digest: str | None = None
    """Of the parameters as they were sent, if not as the step has them: an id list goes as a dataset's number."""


class Link(Value):
    """A strategy's copy on a WDK site. The ids mean nothing on any other site."""

    site_id: str
    strategy_id: int | None = None
    url: str | None = None
    steps: dict[str, RemoteStep] = Field(default_factory=dict)


class StrategyOpenedEvent(Event):
    """A conversation got its strategy, before the first edit. A projector starts the graph from `steps`.

    For a fork it holds a copy of the parent's graph, which survives erasing the parent.
    """

    type: ClassVar[str] = "strategy_opened"
    tenant_id: str
    user_id: str
    conversation_id: str
    stream_id: str
    serial: int = 0
    """The number of the next step."""
    heading: Heading = Field(default_factory=Heading)
    """Its name, description and site."""
    steps: tuple[Step, ...] = ()
    counts: dict[str, int] = Field(default_factory=dict)
    """The number of results, by step id."""
    undo: tuple[Change, ...] = ()
    """What would take back each recent edit, oldest first."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("strategy", self.tenant_id, self.user_id, self.conversation_id)


class EditEvent(Event):
    """The base of the edits. Each holds only what changed."""

    change: Change
    """Applying it is all that a projector need do, whatever the kind of edit."""


class StepsAddedEvent(EditEvent):
    """A step was added, or several that join the roots. They are in `change.put`."""

    type: ClassVar[str] = "strategy_steps_added"


class StepUpdatedEvent(EditEvent):
    """A step was changed. `change.put` has all of it as it is now."""

    type: ClassVar[str] = "strategy_step_updated"


class StepRenamedEvent(EditEvent):
    """A step got another name, and gives the same results. `change.put` has all of it as it is now."""

    type: ClassVar[str] = "strategy_step_renamed"


class StepsDeletedEvent(EditEvent):
    """A step was deleted, with all that depend on it. Their ids are in `change.removed`."""

    type: ClassVar[str] = "strategy_steps_deleted"


class StrategyRenamedEvent(EditEvent):
    """The strategy got another name or description. `change.heading` has both."""

    type: ClassVar[str] = "strategy_renamed"


class StrategyClearedEvent(EditEvent):
    """Every step was deleted, and so were the name and description. The steps' ids are in `change.removed`."""

    type: ClassVar[str] = "strategy_cleared"


class GraphReplacedEvent(EditEvent):
    """A whole graph was given, or an edit of a turn brought an earlier one back. `change` is only the difference."""

    type: ClassVar[str] = "strategy_graph_replaced"


class ChangeUndoneEvent(EditEvent):
    """The latest edit was taken back. `change` is its inverse, and is applied like any other."""

    type: ClassVar[str] = "strategy_change_undone"


class StepsCountedEvent(Event):
    """New counts, and why some steps have none. Each holds until its step or an input changes."""

    type: ClassVar[str] = "strategy_steps_counted"
    counts: dict[str, int] = Field(default_factory=dict)
    """The number of results, by step id. Steps that are in neither field keep what they had."""
    problems: dict[str, str] = Field(default_factory=dict)
    """Why a step has no count, by step id."""


class StrategyLinkedEvent(Event):
    """The strategy's copy on a WDK site was made, changed or given up."""

    type: ClassVar[str] = "strategy_linked"
    link: Link | None = None
    """The ids of the copy. None means that it has none now."""
    merge: bool = False
    """The link lists only the steps that were sent this time, so a projector adds them to those that it has."""


class StrategyMarkedEvent(Event):
    """Sets the title and flags, which undo does not affect. None leaves a field unchanged, and all may be None."""

    type: ClassVar[str] = "strategy_marked"
    title: str | None = None
    """The conversation's title, which stands in for a name."""
    is_saved: bool | None = None
    """The user has marked it to keep."""
    dismissed: bool | None = None
    """The user has put it away."""


class ExperimentRecordedEvent(Event):
    """An experiment was run or given. Each is an aggregate of its own, with no further event."""

    type: ClassVar[str] = "experiment_recorded"
    tenant_id: str
    user_id: str
    conversation_id: str | None = None
    """The conversation that it is exported and erased with, if any."""
    experiment: Experiment
    """Its controls and all its results."""

    def identity(self, aggregate_id: str) -> Identity:
        return Identity("experiment", self.tenant_id, self.user_id, self.conversation_id)
