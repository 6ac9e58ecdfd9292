"""What a test needs from outside the project: without it the test skips, and in CI it fails."""

import os
from contextlib import contextmanager

import pytest

from tools.servers import ProgramMissing, program


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must run every test")
    pytest.skip(reason)


def needs_program(name):
    """The program's path."""
    try:
        return program(name)
    except ProgramMissing as error:
        missing(str(error))


@contextmanager
def running(server):
    try:
        with server:
            yield server
    except ProgramMissing as error:
        missing(str(error))
