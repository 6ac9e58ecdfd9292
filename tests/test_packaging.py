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


def run(*command, cwd, env=None, input=""):
    # Nothing may be found through the developer's own path.
    env = environment({"PYTHONPATH": "", "PIP_DISABLE_PIP_VERSION_CHECK": 1, **(env or {})})
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, input=input, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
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


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if run(sys.executable, "-m", "venv", folder / "venv", cwd=folder).code:
        missing("this Python can't make an environment with pip")
    pip, source = folder / "venv/bin/pip", f"git+file://{repository}"
    if request.param == "wheel":
        run(pip, "wheel", "--no-deps", repository, cwd=folder).ok()
        [source] = folder.glob("turnlog-*.whl")
    run(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source, cwd=folder).ok()
    return folder / "venv"


def test_only_the_package_turnlog_is_installed_and_all_of_it(venv, repository):
    [record] = venv.glob("lib/*/site-packages/turnlog-*.dist-info/RECORD")
    installed = {name for name, *_ in csv.reader(record.read_text().splitlines()) if ".dist-info/" not in name}
    expected = {
        f"{home}/{file.relative_to(repository / folder)}"
        for folder, home in HOMES.items()
        for file in (repository / folder).rglob("*")
        if file.is_file()
    }
    assert installed == expected | {"../../../bin/turnlog"}


def test_it_runs_with_no_extra(venv, tmp_path):
    turnlog = venv / "bin/turnlog"
    assert run(turnlog, *CHAT, cwd=tmp_path) == Result(0, "[mock] Responding to: Hi\n", "")
    assert run(turnlog, *CHAT, "--enable-hms", "--domain", "strategy", "--json", cwd=tmp_path).json()["operation_id"]
    assert run(turnlog, "repl", cwd=tmp_path, input="Hi\n").ok().out == "[mock] Responding to: Hi\n"
    run(turnlog, "verify", cwd=tmp_path).ok()
    assert "MINUS" in run(venv / "bin/python", ROOT / "examples/demo.py", cwd=tmp_path).ok().out
    public = "import turnlog.chat, turnlog.events, turnlog.host, turnlog.streaming, turnlog.testing"
    run(venv / "bin/python", "-c", f"{public}; from turnlog import *", cwd=tmp_path).ok()


@pytest.mark.parametrize(
    ("args", "env", "package"),
    [
        ((*CHAT, "--model", "anthropic"), {}, "anthropic"),
        ((*CHAT, "--model", "openai/gpt-4.1"), {}, "openai"),
        ((*CHAT, "--dsn", "postgresql://127.0.0.1:1/chat"), {}, "'psycopg[binary,pool]'"),
        ((*CHAT, "--stream-id", "s"), {"TURNLOG_REDIS_URL": "redis://127.0.0.1:1"}, "redis"),
        ((*CHAT, "--enable-hms"), {"TURNLOG_EMBEDDINGS": "Xenova/all-MiniLM-L6-v2"}, "onnxruntime"),
        (("repl", "--speech", "piper"), {}, "piper-tts"),
        (("serve", "--port", "0"), {}, "fastapi"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_extra_gives_its_pip_command(venv, tmp_path, args, env, package):
    assert f"pip install {package}" in run(venv / "bin/turnlog", *args, cwd=tmp_path, env=env).error()
