import asyncio

import pytest

from tests.support.author import author, store  # noqa: F401
from tests.support.cli import Result
from turnlog.cli import common
from turnlog.cli.main import main


@pytest.fixture
def cli(dsn, capsys, monkeypatch):
    """`await cli("log", ...)` runs the command on `dsn` in this process, which spares a second of imports."""
    monkeypatch.setattr(common, "configure_logging", lambda level: None)

    def run(arguments):
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments), *["--dsn", dsn] * ("--dsn" not in arguments)])
        return Result(stopped.value.code, *capsys.readouterr())

    return lambda *arguments: asyncio.to_thread(run, arguments)
