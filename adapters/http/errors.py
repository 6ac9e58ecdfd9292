"""The errors that only HTTP has."""

from turnlog.domain.errors import InvalidInputError, LimitError, TurnlogError


class UnauthorizedError(TurnlogError):
    """The request has no token, or a bad one."""

    code = "unauthorized"


class BodyTooLargeError(LimitError):
    """The request's body is past `max_body_bytes`."""

    code = "body_too_large"


class UnsupportedMediaTypeError(InvalidInputError):
    """The body is not labelled as JSON."""

    code = "unsupported_media_type"


class ModelNotAllowedError(InvalidInputError):
    """The operator does not offer this model to clients."""

    code = "model_not_allowed"


class RateLimitedError(TurnlogError):
    """The user has asked for too much at once, and may try again after `seconds`."""

    code = "rate_limited"

    def __init__(self, limit: str, seconds: int) -> None:
        super().__init__(f"The limit is {limit}. Try again in {seconds} s.")
        self.seconds = seconds
