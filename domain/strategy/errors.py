"""What can go wrong with a strategy. The details are for whoever must mend the call, which is often a model."""

from typing import Any

from turnlog.domain.errors import InvalidInputError, NotFoundError, TurnlogError, UnavailableError


class StrategyError(TurnlogError):
    code = "strategy_error"

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class InvalidStrategyError(StrategyError, InvalidInputError):
    """The graph would break one of its rules."""

    code = "invalid_strategy"


class IncompatibleStepsError(InvalidStrategyError):
    """The inputs of a step hold different kinds of record."""

    code = "incompatible_steps"


class InvalidEditError(StrategyError, InvalidInputError):
    """An edit's arguments or a search's parameters don't fit."""

    code = "validation_error"


class IdListError(StrategyError, InvalidInputError):
    """A list of ids can't be read, or can be read in more than one way."""

    code = "invalid_id_list"


class StrategyNotFoundError(StrategyError, NotFoundError):
    """There is no such strategy, or it is someone else's."""

    code = "strategy_not_found"


class StepNotFoundError(StrategyError, NotFoundError):
    """The graph has no such step."""

    code = "step_not_found"


class SearchNotFoundError(StrategyError, NotFoundError):
    """The site or catalog has no such search."""

    code = "search_not_found"


class SiteNotFoundError(StrategyError, NotFoundError):
    """No WDK site has this id."""

    code = "site_not_found"


class WdkError(StrategyError, UnavailableError):
    """A WDK site refused a request, or did not answer it."""

    code = "wdk_error"

    @property
    def status(self) -> int | None:
        """The site's HTTP status, if it gave one."""
        return self.details.get("status")
