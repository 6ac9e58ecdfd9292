"""What the commands share: their options, logging, running a coroutine, and opening an application."""

import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Coroutine, MutableMapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from turnlog.adapters.environment import variable
from turnlog.adapters.urls import hide_passwords
from turnlog.cli import hints
from turnlog.cli.terminal import note
from turnlog.domain.errors import ConfigurationError, InvalidInputError, TurnlogError
from turnlog.domain.wording import a_type

if TYPE_CHECKING:
    from turnlog import Turnlog
    from turnlog.internals import Internals

T = TypeVar("T")


def _given_dsn(dsn: str | None) -> str | None:
    hints.carry("--dsn", dsn)
    return dsn


def _given_app(app: str | None) -> str | None:
    hints.carry("--app", app and hide_passwords(app))
    return variable("TURNLOG_APP") if app is None else app


DsnOption = Annotated[
    str | None,
    typer.Option(
        "--dsn",
        metavar="DSN",
        callback=_given_dsn,
        help="The database: a URL or a file's path. Else TURNLOG_DSN, or turnlog.db.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="mock, anthropic, or PROVIDER/MODEL, such as openai/gpt-4.1."),
]
EncodingOption = Annotated[
    str | None,
    typer.Option("--encoding", metavar="NAME", help="Of piped text and a prompt file, such as cp1251 or shift_jis."),
]
AppOption = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="MODULE:ATTR",
        callback=_given_app,
        help="Your own Turnlog, imported from the current folder. Else TURNLOG_APP.",
    ),
]

_LOG_LEVELS = ("debug", "info", "warning", "error", "critical")
_TIDY_SECONDS = 5.0


def run(work: Coroutine[Any, Any, T], *, service: bool = False) -> T:
    """Run a command's coroutine, which Ctrl-C cancels. The default log level is info for a `service`, else critical."""
    import asyncio

    from turnlog.settings import misspelt_variables

    try:
        configure_logging("info" if service else "critical")
    except TurnlogError:
        work.close()
        raise
    if not service:  # A service's log says so.
        for advice in misspelt_variables():
            note(advice)
    return asyncio.run(work if service else _cancelled_on_termination(work))


def started() -> None:
    """Call this once a long-lived command is up. The garbage collector then skips the objects made during startup."""
    gc.collect()
    gc.freeze()


def on_termination(handler: Any) -> list[signal.Signals]:
    """Handle `kill` and a closed terminal, unless something like nohup has asked to ignore them. Give those handled."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handled = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in handled:
        signal.signal(number, handler)
    return handled


async def _cancelled_on_termination(work: Coroutine[Any, Any, T]) -> T:
    """On `kill`, let the work remove its drafts and scratch tables, and only then die of the signal."""
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    received: list[int] = []

    def cancel(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        # For work that is stuck, such as a write to a pipe that nobody reads.
        threading.Timer(_TIDY_SECONDS, signal.raise_signal, [number]).start()
        loop.call_soon_threadsafe(task.cancel)

    handled = on_termination(cancel) if threading.current_thread() is threading.main_thread() else []
    try:
        return await task
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def configure_logging(default_level: str) -> None:
    """Send logs to stderr: as text on a terminal, else as JSON lines."""
    import logging

    import structlog

    level = (variable("TURNLOG_LOG_LEVEL") or default_level).lower()
    if level not in _LOG_LEVELS:
        raise ConfigurationError(f"TURNLOG_LOG_LEVEL is {level!r}. Use one of: {', '.join(_LOG_LEVELS)}.")
    processors: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        _complete_hints,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        # Plain tracebacks, because the pretty ones print local variables, and so keys and messages.
        structlog.processors.format_exc_info,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # Below warnings, the SDKs log whole requests.
    logging.basicConfig(level=max(logging.getLevelNamesMapping()[level.upper()], logging.WARNING))


def _complete_hints(_logger: object, _level: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    for key in ("advice", "error"):
        if isinstance(line.get(key), str):
            line[key] = hints.pasteable(line[key])
    return line


def load_app(reference: str) -> "Turnlog":
    """Import the `Turnlog` that MODULE:ATTR names, looking in the current folder first."""
    from turnlog import Turnlog

    given = "TURNLOG_APP" if reference == variable("TURNLOG_APP") else "--app"
    found = load_named(given, reference, "myapp:app")
    if not isinstance(found, Turnlog):
        raise ConfigurationError(f"{given}: {reference} is {a_type(found)}, not a Turnlog.")
    return found


def load_named(given: str, reference: str, example: str) -> object:
    """Import what MODULE:ATTR names. `given` is the flag or the variable that holds it."""
    module_name, _, attribute = reference.partition(":")
    if not module_name or not attribute or module_name.startswith("."):
        raise InvalidInputError(f"{given} takes MODULE:ATTR, such as {example}, not {reference!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        found: object = importlib.import_module(module_name)
    except TurnlogError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigurationError(f"{given}: there is no module {module_name} in {os.getcwd()}.") from error
        raised = f"{type(error).__name__}: {error}"
        raise ConfigurationError(f"{given}: importing {module_name} raised {raised}") from error
    for name in attribute.split("."):
        if not hasattr(found, name):
            raise ConfigurationError(f"{given}: the module {module_name} has no {attribute}.")
        found = getattr(found, name)
    return found


def build_app(app: str | None = None, **changes: Any) -> "Turnlog":
    """The user's `--app`, or a plain application, with `Turnlog`'s arguments changed. None leaves one as it is."""
    from turnlog.application import Turnlog, derive

    given = {name: value for name, value in changes.items() if value is not None}
    if app is None:
        return Turnlog(**given)
    loaded = load_app(app)
    return derive(loaded, **given) if given else loaded


def inside(app: "Turnlog") -> "Internals":
    """The application's internals, for what the public API lacks. The import is late, so that `--help` stays quick."""
    from turnlog.application import internals

    return internals(app)


def reading_app(app: str | None, dsn: str | None, **changes: Any) -> "Turnlog":
    """As `build_app`, but it never takes a turn, and refuses a database that isn't there instead of making one."""
    from turnlog.application import derive

    # Only recall needs the embedding model, which is slow to load and may have to be downloaded.
    return derive(build_app(app, dsn=dsn, worker=False, create=False, **changes), embeddings=None, prepares=False)
