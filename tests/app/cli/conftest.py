import gc
import io
import logging
import signal
import sys

import pytest
import structlog

from tests.support.cli import Result
from turnlog.cli import main


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which is quicker, and then undoes what a program may do to its process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

    def run(*args, input=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input), encoding="utf-8"))
        try:
            with pytest.raises(SystemExit) as ended:
                main(list(map(str, args)))
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            gc.unfreeze()
            structlog.reset_defaults()
            sys.modules.pop("myapp", None)
        return Result(ended.value.code, *capsys.readouterr())

    return run
