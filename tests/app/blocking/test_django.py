"""Django's views under gunicorn, and a worker process, on one database."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from turnlog import Turnlog

SITE = "tests.support.django_site"


@pytest.fixture
def start(dsn, tmp_path):
    env = {"TURNLOG_DSN": dsn, "DJANGO_SETTINGS_MODULE": f"{SITE}.settings", "SITE_FILE": str(tmp_path / "site.db")}
    env |= {"PYTHONPATH": str(Path(__file__).parents[3]), "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    with ExitStack() as stack:

        def start_module(*arguments, **options):
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments], cwd=tmp_path, env=os.environ | env, **options
            )
            stack.enter_context(process)
            stack.callback(lambda: process.poll() is None and os.killpg(process.pid, 9))
            return process

        yield start_module


def stop(process):
    process.terminate()
    complaints = process.communicate(timeout=40)[1]
    assert process.returncode == 0, complaints
    assert [line for line in complaints.splitlines() if "[INFO]" not in line and "multi-threaded" not in line] == []


@pytest.mark.parametrize("preload", [["--preload"], []], ids=["preload", "plain"])
def test_views_accept_turns_that_a_worker_runs(dsn, start, preload):
    worker = start(f"{SITE}.worker")
    assert worker.stdout.readline() == "Ready\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--workers", "2", "--threads", "4", "--bind", f"fd://{listener.fileno()}", *preload]
        server = start("gunicorn", *options, f"{SITE}.wsgi", pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def post(path):
        return httpx.post(f"{url}/{path}", data={"message": "Add them"}, timeout=40, trust_env=False).raise_for_status()

    def ask_at_once():
        with ThreadPoolExecutor(8) as pool:
            answers = [response.json() for response in pool.map(post, [f"u{number}/ask" for number in range(8)])]
        assert {(each["status"], each["text"]) for each in answers} == {("completed", f"Answered by {worker.pid}")}
        return {each["served_by"] for each in answers}

    served_by = ask_at_once()
    assert served_by <= {child.pid for child in psutil.Process(server.pid).children()}

    events = dict(map(json.loads, post("u1/stream").text.splitlines()))
    assert (events["tool_call_end"]["result"], events["message_end"]["status"]) == ("5", "completed")

    children = psutil.Process(server.pid).children()
    for child in children:  # The server forks others in their place.
        child.terminate()
    assert psutil.wait_procs(children, 40)[1] == []
    assert not ask_at_once() & served_by

    stop(server)
    stop(worker)
    with Turnlog(dsn, worker=False).sync() as blocking:
        assert [turn.status for turn in blocking.log()] == ["completed"] * 17
        assert blocking.verify()
