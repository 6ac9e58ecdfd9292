"""What a tool returns when its result is to come later. The turn then waits with no task or worker."""

from dataclasses import KW_ONLY, dataclass

from turnlog.domain.errors import InvalidInputError

LONGEST_WAIT_SECONDS = 10 * 365 * 86_400


@dataclass(frozen=True)
class Deferred:
    """The call's result comes from outside, through `resolve`.

    Args:
        timeout: The seconds after which the model gets an error result. By default `result_timeout_seconds`.

    Raises:
        InvalidInputError: The timeout is not above 0, or is above ten years.
    """

    timeout: float | None = None

    def __post_init__(self) -> None:
        seconds = self.timeout
        if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= LONGEST_WAIT_SECONDS):
            raise InvalidInputError(f"A timeout is seconds, above 0 and at most ten years, not {seconds!r:.40}.")


@dataclass(frozen=True)
class Delegate:
    """A child turn answers the call. It has no history, and sees only this message.

    Args:
        domain: The name of the prompt, tools and model that the child has.
        message: What it is asked.
        output_type: A type or a JSON Schema that the child's answer must fit. The result is then that JSON.

    Raises:
        InvalidInputError: The domain or the message is no string.
    """

    domain: str
    message: str
    _: KW_ONLY
    output_type: object = None

    def __post_init__(self) -> None:
        for name, text in (("domain", self.domain), ("message", self.message)):
            if not isinstance(text, str):
                raise InvalidInputError(f"The {name} of a Delegate is a string, not {type(text).__name__}.")
