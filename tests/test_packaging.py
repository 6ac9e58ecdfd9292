"""Installs the project as users do, with pip and no extra, and runs it outside the checkout."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import Result, environment
from tests.support.needs import missing, needs_program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).resolve().parents[1]
HOMES = {"app": "turnlog"} | {name: f"turnlog/{name}" for name in ("domain", "projections", "commands", "adapters")}
CHAT = ("chat", "Hi", "--tenant-id", "t1")
NEED_AN_EXTRA = [
    ((*CHAT, "--model", "anthropic"), {}, "anthropic"),
    ((*CHAT, "--model", "openai/gpt-4.1"), {}, "openai"),
    ((*CHAT, "--dsn", "postgresql://127.0.0.1:1/chat"), {}, "'psycopg[binary,pool]'"),
    ((*CHAT, "--stream-id", "s"), {"TURNLOG_REDIS_URL": "redis://127.0.0.1:1"}, "redis"),
    ((*CHAT, "--enable-hms"), {"TURNLOG_EMBEDDINGS": "Xenova/all-MiniLM-L6-v2"}, "onnxruntime"),
    (("repl", "--speech", "piper"), {}, "piper-tts"),
    (("serve", "--port", "0"), {}, "fastapi"),
]


def run(*command, cwd, env=None, input=""):
    # Nothing may be found through the developer's own path.
    env = environment({"PYTHONPATH": "", "PIP_DISABLE_PIP_VERSION_CHECK": 1, **(env or {})})
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, input=input, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def repository(tmp_path_factory):
    """A repository of what a commit would hold now, so that the tests see changes that are not yet committed."""
    git, folder = needs_program("git"), tmp_path_factory.mktemp("repository")
    for name in run(git, "ls-files", "-zco", "--exclude-standard", cwd=ROOT).ok().out.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    plain = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*plain, "commit", "--no-verify", "-m", "Copy"]):
        run(git, *command, cwd=folder).ok()
    return folder


@pytest.fixture
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    if run(sys.executable, "-m", "venv", folder, cwd=folder).code:
        missing("this Python can't make an environment with pip")
    return folder


def install(venv, source):
    run(venv / "bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source, cwd=venv).ok()


def installed_files(venv):
    [record] = venv.glob("lib/*/site-packages/turnlog-*.dist-info/RECORD")
    return {name for name, *_ in csv.reader(record.read_text().splitlines()) if ".dist-info/" not in name}


def wanted_files(repository):
    """The package `turnlog`, with its data, and the command."""
    return {"../../../bin/turnlog"} | {
        f"{home}/{file.relative_to(repository / folder)}"
        for folder, home in HOMES.items()
        for file in (repository / folder).rglob("*")
        if file.is_file()
    }


def test_a_git_url_installs_only_turnlog_and_chats(repository, venv, tmp_path):
    install(venv, f"git+file://{repository}")
    assert installed_files(venv) == wanted_files(repository)
    assert run(venv / "bin/turnlog", *CHAT, cwd=tmp_path) == Result(0, "[mock] Responding to: Hi\n", "")


def test_a_wheel_installs_only_turnlog_works_without_extras_and_names_the_missing_ones(repository, venv, tmp_path):
    run(venv / "bin/pip", "wheel", "--no-deps", repository, cwd=venv).ok()
    install(venv, *venv.glob("turnlog-*.whl"))
    assert installed_files(venv) == wanted_files(repository)

    turnlog, python = venv / "bin/turnlog", venv / "bin/python"
    assert run(turnlog, *CHAT, cwd=tmp_path) == Result(0, "[mock] Responding to: Hi\n", "")
    assert run(turnlog, *CHAT, "--enable-hms", "--domain", "strategy", "--json", cwd=tmp_path).json()["operation_id"]
    assert run(turnlog, "repl", cwd=tmp_path, input="Hi\n").ok().out == "[mock] Responding to: Hi\n"
    run(turnlog, "verify", cwd=tmp_path).ok()
    assert "MINUS" in run(python, ROOT / "examples/demo.py", cwd=tmp_path).ok().out
    public = "import turnlog.chat, turnlog.events, turnlog.host, turnlog.streaming, turnlog.testing"
    run(python, "-c", f"{public}; from turnlog import *", cwd=tmp_path).ok()

    for args, env, package in NEED_AN_EXTRA:
        assert f"pip install {package}" in run(turnlog, *args, cwd=tmp_path, env=env).error()
