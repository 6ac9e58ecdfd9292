"""The `turnlog` command. Internal: use it from a shell, or call `turnlog.chat` and `Turnlog` from Python."""

from turnlog.cli.main import main

__all__ = ["main"]
