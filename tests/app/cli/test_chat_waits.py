"""`turnlog chat` and `turnlog repl` at a pending call, a child, a rejected answer and a fallback."""

import re

import pexpect
import pytest

from tests.support.cli import COMMAND, environment, turnlog
from tests.support.waiting import delegating, doing

CHAT = ("chat", "--tenant-id", "t1", "--app", "myapp:app")
DESK = """
import json
from turnlog import Deferred, Delegate, Domain, Fallback, Turnlog, tool
from turnlog.domain.errors import ModelError
from turnlog.testing import ScriptedModel, ToolCall

@tool
def export(timeout: float = 600) -> Deferred:
    "Start an export."
    return Deferred(timeout=timeout)

@tool(runs_on="client")
def pick_date() -> str:
    "Ask for a date."

@tool(needs_approval=True)
def refund() -> str:
    "Pay back."
    return "refunded"

@tool
def delegate(domain: str, message: str) -> Delegate:
    "Ask a colleague."
    return Delegate(domain, message, output_type=int if domain == "sums" else None)

async def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        yield "got " + " | ".join(part.result for part in last.parts)
    else:
        for name, arguments in json.loads(last.parts[-1].text):
            yield ToolCall(name, arguments)

async def down(request):
    yield "Half"
    raise ModelError("Down.")

async def sums(request):
    yield "7" if len(request.messages) > 1 else "seven"

backed = Fallback(ScriptedModel(down, id="first"), ScriptedModel(sums, id="backup"))
domains = [Domain("billing"), Domain("sums", model=backed)]
app = Turnlog(model=ScriptedModel(script), tools=[export, pick_date, refund, delegate], domains=domains)
"""


@pytest.fixture(autouse=True)
def desk(tmp_path):
    (tmp_path / "myapp.py").write_text(DESK)


@pytest.fixture
def terminal(tmp_path):
    started = []

    def start(*args):
        options = {"cwd": tmp_path, "env": environment({"NO_COLOR": "1"}), "encoding": "utf-8", "timeout": 90}
        started.append(pexpect.spawn(COMMAND[0], [*COMMAND[1:], *args], **options))
        return started[-1]

    yield start
    for child in started:
        child.close(force=True)


@pytest.mark.parametrize(("name", "words"), [("export", "result of export"), ("pick_date", "client's result of")])
def test_a_turn_that_needs_a_result_is_left_waiting_with_the_cause(here, dsn, name, words):
    result = here(*CHAT, doing(delegating(doing(name))), "--dsn", dsn)
    assert result.code == 1 and re.search(rf"Waiting for the {words}.* in op_\w+ until .* UTC", result.err)
    last = result.err.splitlines()[-1]
    assert "waits for a result" in last and "turnlog replay" in last
    assert [turn["status"] for turn in here("log", "--dsn", dsn, "--json").json()] == ["waiting"] * 2


def test_without_a_database_it_says_that_the_turn_is_gone(here):
    assert "Nothing was stored" in here(*CHAT, doing("export"), "--json").err


def test_a_childs_progress_its_fallback_and_its_rejected_answer_are_remarks(here, dsn):
    result = here(*CHAT, doing(delegating(doing(delegating("\x1b[2J3+4", "sums")))), "--dsn", dsn).ok()
    assert result.out == "got got 7\n"
    assert [line for line in result.err.splitlines() if line.startswith("billing > sums")] == [
        r"billing > sums: asked: \x1b[2J3+4",
        "billing > sums: first failed (model_error), so backup answers.",
        "billing > sums: (The answer does not fit its schema.)",
        "billing > sums: completed",
    ]


def test_a_terminal_is_asked_for_a_childs_approval_and_is_not_held_by_a_deferred_call(terminal, dsn):
    child = terminal(*CHAT, doing(delegating(doing("refund", "export"))), "--dsn", dsn)
    child.expect_exact("Run refund {}? [y/N]")
    child.sendline("y")
    child.expect(pexpect.EOF)
    assert child.before.count("[ok] refunded") == 1 and "waits for a result" in child.before
    assert child.wait() == 1


def test_the_repl_asks_for_a_clients_result_and_stays_with_a_deferred_call(terminal, dsn):
    child = terminal("repl", "--app", "myapp:app", "--dsn", dsn)
    child.expect_exact("> ")
    child.sendline(doing(delegating(doing("pick_date"))))
    child.expect_exact("Result of pick_date {}: ")
    child.sendline("Friday")
    child.expect_exact("got got Friday")
    child.expect_exact("> ")
    child.sendline(doing(("export", {"timeout": 2})))
    child.expect(r"Waiting for the result of export until .* UTC\. Ctrl-C cancels")
    child.expect_exact("got No result came in time")


def test_in_a_pipe_a_clients_tool_gets_an_error(tmp_path, dsn):
    result = turnlog("repl", "--app", "myapp:app", "--dsn", dsn, cwd=tmp_path, input=doing("pick_date") + "\n")
    assert "got The user gave no result" in result.ok().out and "no terminal" in result.err
