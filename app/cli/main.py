"""Builds the command line, and turns whatever goes wrong into one line and an exit code."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from turnlog.adapters.environment import variable
from turnlog.adapters.urls import hide_passwords
from turnlog.cli import hints
from turnlog.cli.terminal import complain, prepare_streams
from turnlog.domain.errors import ConfigurationError, InvalidInputError, MissingExtraError, TurnlogError

FAILED = 1
WRONG_CALL = 2
INTERRUPTED = 130
_OFF = ("0", "false", "no", "off")

# Each module's command is its function of the same name. It imports the application only when it runs, so that --help
# is quick.
COMMAND_MODULES = (
    *("chat", "repl", "serve", "worker", "token", "status", "cancel", "log", "usage", "memory"),
    *("events", "replay", "request", "rerun", "migrate", "rebuild", "verify", "skip", "seek", "drop"),
    *("export", "import_", "erase"),
)


def build_cli() -> typer.Typer:
    cli = typer.Typer(
        name="turnlog",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    cli.callback(invoke_without_command=True)(_root)
    for name in COMMAND_MODULES:
        cli.command(name.removesuffix("_"))(getattr(importlib.import_module(f"turnlog.cli.{name}"), name))
    return cli


def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """An event-sourced backend for LLM chat: durable streams, replay and rebuildable read models."""
    if version:
        from importlib.metadata import version as version_of

        print(f"turnlog {version_of('turnlog')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(WRONG_CALL)


def main(args: Sequence[str] | None = None) -> NoReturn:
    prepare_streams()
    try:
        program = typer.main.get_command(build_cli())
        hints.begin(getattr(program, "commands", ()))
        code = program.main(args, prog_name="turnlog", standalone_mode=False)
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BrokenPipeError:
        code = FAILED
    except Exception as error:
        line, code = _explain(error)
        with contextlib.suppress(OSError):
            if (variable("TURNLOG_DEBUG") or "0").lower() in _OFF:
                complain(line)
            else:
                sys.stderr.write(hints.pasteable(hide_passwords(traceback.format_exc())))
                code = FAILED
    _drop_unwritable_output()
    sys.exit(code or 0)


def _explain(error: BaseException) -> tuple[str, int]:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TurnlogError):
        return str(error), _exit_code(error)
    if isinstance(error, typer.Abort):
        return "Stopped.", FAILED
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        message = error.format_message()
        if context:
            message += f"{'' if message.endswith(('.', '?', ')')) else '.'} See: {context.command_path} --help"
        return message, error.exit_code
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}.", FAILED
    return f"Unexpected {type(error).__name__}: {error} (TURNLOG_DEBUG=1 shows the traceback)", FAILED


def _exit_code(error: TurnlogError) -> int:
    # `turnlog.chat` wraps every error in a ChatError, whose cause says what kind it is.
    kind = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
    wrong_call = isinstance(kind, InvalidInputError | ConfigurationError) and not isinstance(kind, MissingExtraError)
    return WRONG_CALL if wrong_call else FAILED


def _drop_unwritable_output() -> None:
    """Point a stream that can't be written at the null device, or Python would print its own error on exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
