"""The errors that callers see. Each has a stable `code`; its base class says what kind of trouble it is."""

from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:  # `turnlog --help` imports this file, and must stay quick.
    from pydantic import ValidationError


class TurnlogError(Exception):
    """The base of all turnlog's errors. Its message is safe to show: it holds no key, password or traceback."""

    code: ClassVar[str] = "internal_error"


class InvalidInputError(TurnlogError, ValueError):
    """The call is wrong, and nothing was stored."""

    code = "invalid_input"


class LimitError(InvalidInputError):
    """The input is past a limit, which the message names."""

    code = "limit_exceeded"


class ConfigurationError(TurnlogError):
    """A setting, model, domain or tool is set up wrongly."""

    code = "configuration_error"


class ClosedError(ConfigurationError):
    """The application was open, and has closed."""


class MissingExtraError(ConfigurationError):
    """A feature needs a package that is not installed."""

    code = "missing_extra"

    def __init__(self, feature: str, *packages: str) -> None:
        names = " ".join(f"'{name}'" if "[" in name else name for name in packages)
        super().__init__(f"{feature} needs a package that is not installed. Run: pip install {names}")


class NotFoundError(TurnlogError, LookupError):
    """There is no such thing, or it is someone else's."""

    code = "not_found"


class ForbiddenError(TurnlogError):
    """Only an operator may do this."""

    code = "forbidden"


class ConflictError(TurnlogError):
    """The call does not fit the present state."""

    code = "conflict"


class UnseenMessagesError(ConflictError):
    """An edit would drop turns or messages that came after the last one that its caller has seen."""

    code = "unseen_messages"


class ConversationBusyError(ConflictError):
    """A turn is unfinished, and the caller chose not to wait."""

    code = "conversation_busy"


class VersionConflictError(ConflictError):
    """Another writer committed first. `stale` holds the ids of the aggregates that it changed."""

    code = "version_conflict"

    def __init__(self, stale: frozenset[str] = frozenset()) -> None:
        super().__init__("Another writer changed the same thing at the same time. Try again.")
        self.stale = stale


class RuleError(TurnlogError):
    """An event would break one of a turn's rules, such as a second result for one tool call."""

    code = "rule_violation"


class UnavailableError(TurnlogError):
    """Trying again later may work."""

    code = "unavailable"


class StoreUnavailableError(UnavailableError):
    """The database can't be reached."""

    code = "store_unavailable"


class StoreTimeoutError(StoreUnavailableError):
    """The database answers, but a statement ran past its time and was stopped."""


class StoreFullError(UnavailableError):
    """The database has no room to write."""

    code = "store_full"


class ProjectionLagError(UnavailableError):
    """A read model did not catch up with the log in time."""

    code = "projection_lag"


class ProjectorError(TurnlogError):
    """A projector raised, and stopped before that event."""

    code = "projector_failed"


class StoreError(TurnlogError):
    """The database is damaged, read-only, not turnlog's, or of a newer format."""

    code = "store_error"


class NoLogError(StoreError):
    """The database, or the log in it, has not been made."""


class ToolError(TurnlogError):
    """Raise this in a tool to show its text to the model and the client. Only operators see other exceptions."""

    code = "tool_error"


class Refused(TurnlogError):
    """Raise this in a callback, such as `before_model_call`, to fail the turn with this text."""

    code = "refused"


class OutputError(TurnlogError):
    """An answer does not fit the turn's `output_type`."""

    code = "invalid_output"


class StepError(TurnlogError):
    """A step raised an exception that can't be made again after a crash. Or its result is not in the log."""

    code = "step_failed"


class StepInterruptedError(StepError):
    """A step was running when its worker stopped, so it may or may not have taken effect."""

    code = "step_interrupted"


class StepChangedError(StepError):
    """After a crash, a step was given other arguments than before. This fails the turn, even if it is caught."""

    code = "step_changed"


class GuardError(TurnlogError):
    """A guard raised, took too long or gave no string, so its text was not stored."""

    code = "guard_failed"


class InvalidExportError(TurnlogError, ValueError):
    """The file is cut short, damaged or no export. `line` counts from 1."""

    code = "invalid_export"

    def __init__(self, name: str, line: int, fault: str) -> None:
        super().__init__(f"{name}, line {line}: {fault}. Nothing was imported.")
        self.line = line


class ModelError(TurnlogError):
    """An attempt failed. The message reaches clients, so it holds no key."""

    code = "model_error"
    http_status: int | None = None
    """What the provider answered with, if it did."""

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class UnknownModelError(ModelError):
    """The provider says that it has no model of this name, or has retired it."""


class RequestAmendedError(ModelError):
    """The provider refused something that the next request will lack. Sending that one doesn't count as a retry."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=True, retry_after=0)


class RequestRejectedError(ModelError):
    """The provider or model won't take this request's content, so the turn is left out of later history."""

    code = "request_rejected"


class ContextOverflowError(RequestRejectedError):
    """The prompt is longer than the model takes. `counts_output` means that the output limit was counted with it."""

    code = "context_overflow"

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None, counts_output: bool = False
    ) -> None:
        super().__init__(message, retryable=retryable, retry_after=retry_after)
        self.counts_output = counts_output


class RequestTooLargeError(ContextOverflowError):
    """The request has more bytes than the server takes, which says nothing of the model's window."""


FileKind = Literal["image", "pdf", "file"]


class FilesRefusedError(RequestRejectedError):
    """The provider blames the request's files. `kind` is the kind that it names, or `file` for any."""

    def __init__(self, message: str, kind: FileKind = "file") -> None:
        super().__init__(message)
        self.kind = kind


class FilesSuspectedError(ModelError):
    """A busy provider blames the request's files, which it may well take later."""

    def __init__(self, message: str, kind: FileKind) -> None:
        super().__init__(message)
        self.kind = kind


def faults(error: "ValidationError") -> str:
    """Each field that is wrong and why, without its value."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ") for item in error.errors()[:5]
    )


def quoted(value: object) -> str:
    """Someone's text, short and safe in a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
