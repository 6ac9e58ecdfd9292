"""Every async method has a blocking twin, which behaves and is typed like it."""

import inspect
import io
import subprocess
import sys
import typing
from collections.abc import AsyncIterable

import pytest

import turnlog
from turnlog import InvalidInputError, NotFoundError, Turnlog
from turnlog.commands.debugging.report import Rerun

PUBLIC_TWINS = {getattr(turnlog, name) for name in turnlog.__all__ if name.startswith("Blocking")}
TWINS = {typing.get_args(twin.__orig_bases__[0])[0]: twin for twin in PUBLIC_TWINS}


def result_of(member):
    function = member.fget if isinstance(member, property) else member
    hint = function.__annotations__.get("return")
    hint = {"Rerun": Rerun}.get(hint, hint) if isinstance(hint, str) else hint
    return typing.get_origin(hint) or hint


def members(cls):
    found = inspect.getmembers(cls, lambda member: inspect.isfunction(member) or isinstance(member, property))
    return {name: member for name, member in found if not name.startswith("_")}


def iterates(member):
    result = result_of(member)
    return inspect.isasyncgenfunction(member) or (inspect.isclass(result) and issubclass(result, AsyncIterable))


def is_async(member):
    return inspect.iscoroutinefunction(member) or iterates(member)


def hands_out_async(member):
    return inspect.isclass(result := result_of(member)) and any(map(is_async, members(result).values()))


@pytest.mark.parametrize("original", sorted(TWINS, key=str))
def test_all_that_is_async_has_a_twin(original):
    twin, needed = TWINS[original], members(original)
    needed = {name: member for name, member in needed.items() if is_async(member) or hands_out_async(member)}
    assert len(needed) >= 4
    assert sorted(needed.keys() - members(twin).keys()) == []
    for name, member in needed.items():
        own = getattr(twin, name)
        assert own.__doc__ == member.__doc__
        assert inspect.isgeneratorfunction(own) == iterates(member), name
        assert iterates(member) or not hands_out_async(member) or result_of(member) in TWINS, name
        if inspect.isfunction(member):
            assert own.__wrapped__ is member


def test_the_twins_reach_the_log(dsn):
    with Turnlog(dsn).sync() as blocking:
        client = blocking.as_user("t1", "u1")
        outcome = client.ask("Hello", "chat")
        assert (client.tenant_id, client.user_id, outcome.status) == ("t1", "u1", "completed")
        assert [message.role for message in client.messages("chat")] == ["user", "assistant"]
        assert list(client.subscribe(outcome.operation_id))[-1].event.type == "message_end"
        assert next(blocking.replay(outcome.operation_id)).type == "user_message"
        assert len(list(blocking.events(types=["user_message"]))) == 1
        client.memory.remember("I like tea")
        blocking.shared_memory("t1").remember("The office is in Leeds")
        assert len(blocking.shared_memory("t1").list()) == 1
        assert client.memory.recall("tea")
        assert client.experiments.list() == []
        assert blocking.export(to=io.BytesIO()) > 0
        assert blocking.verify()


def test_a_twin_outlives_the_opening_in_which_it_was_made(dsn):
    blocking = Turnlog(dsn).sync()
    strategies = blocking.as_user("t1", "u1").strategies
    for _ in range(2):
        with blocking, pytest.raises(NotFoundError):
            strategies.get("unknown")


def test_errors_are_raised_as_themselves(dsn):
    with pytest.raises(KeyError), Turnlog(dsn).sync() as blocking:
        with pytest.raises(InvalidInputError):
            blocking.as_user("", "u1")
        client = blocking.as_user("t1", "u1")
        with pytest.raises(NotFoundError):
            client.wait("unknown")
        with pytest.raises(NotFoundError):
            next(client.subscribe("unknown"))
        with pytest.raises(TypeError):
            client.wait()
        assert client.ask("Hello").status == "completed"
        raise KeyError


def test_nothing_is_imported_or_started_before_it_is_needed(tmp_path):
    program = """
import sys, threading, turnlog
app = turnlog.Turnlog("chat.db")
print("anyio.from_thread" in sys.modules)
app.sync().as_user("t1", "u1").memory
print(threading.active_count())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "1"]
    assert list(tmp_path.iterdir()) == []


TYPED = """\
from collections.abc import Generator
from typing import assert_type
from turnlog import BlockingClient, Turnlog, TurnOutcome
from turnlog.domain.events.base import TimestampedEvent

with Turnlog().sync() as blocking:
    client = assert_type(blocking.as_user("t1", user_id="u1"), BlockingClient)
    assert_type(client.ask("Hello", stream_id="chat", on_busy="reject"), TurnOutcome)
    assert_type(client.subscribe("id", after=3), Generator[TimestampedEvent, None, None])
    assert_type(client.memory.forget("id"), bool)
    assert_type(next(blocking.replay("id")).version, int)
    client.ask(1)  # wrong
    client.ask("Hello", on_bussy="reject")  # wrong
    client.ask("Hello", on_busy=3)  # wrong
    client.subscribe()  # wrong
    client.strategies.get("id", version="1")  # wrong
    blocking.as_user("t1")  # wrong
"""


@pytest.mark.slow
def test_mypy_checks_the_calls(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "typed.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    refused = {int(line.split(":")[1]) for line in said.splitlines() if ": error:" in line}
    assert refused == {number for number, line in enumerate(TYPED.splitlines(), 1) if "# wrong" in line}, said
