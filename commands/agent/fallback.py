"""Models that stand in for one another."""

from turnlog.commands.ports.model import Model, is_policy_block
from turnlog.domain.errors import ConfigurationError, ModelError, TurnlogError


class Fallback:
    """Models in the order in which a turn tries them. Give it wherever the application's own model goes.

    Args:
        primary: A model's name or a model object. Each turn begins with it.
        *backups: Those that take over in turn, for the rest of that turn.

    Raises:
        ConfigurationError: One is neither a name nor a model object.
    """

    def __init__(self, primary: "str | Model | Fallback", *backups: "str | Model | Fallback") -> None:
        self.models: tuple[str | Model, ...] = tuple(it for given in (primary, *backups) for it in chain_of(given))
        """All of them, the primary first."""


def chain_of(given: object) -> tuple[str | Model, ...]:
    if isinstance(given, Fallback):
        return given.models
    if not isinstance(given, str) and not hasattr(given, "stream"):
        raise ConfigurationError(f"A model is a name or a model object, not {type(given).__name__}.")
    return (given,)  # type: ignore[return-value]


def another_model_may_avoid(error: Exception, *, came_from_the_model: bool) -> bool:
    """What one provider's policy blocks is not to be got from another."""
    if isinstance(error, ModelError):
        return not is_policy_block(error)
    return came_from_the_model and not isinstance(error, TurnlogError)
