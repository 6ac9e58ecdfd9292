"""`app.sync()` across forks and at exit. Each program runs in a real process, where any warning is printed."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.strict_provider import StrictProvider, server
from turnlog import Turnlog

PRELUDE = """
import asyncio, gc, multiprocessing, os, sys, threading, time, warnings
from turnlog import ConfigurationError, Turnlog
from turnlog.testing import ScriptedModel, ToolCall

warnings.simplefilter("always")
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
DSN = sys.argv[1]

def ask(blocking, user, times=1):
    for _ in range(times):
        outcome = blocking.as_user("t1", user).ask("Hello")
        assert outcome.status == "completed", outcome
    return outcome

def join(child):
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def run(tmp_path):
    """It returns once the children have ended too, since they hold the pipes."""

    def run_program(program, dsn, *arguments, env=None):
        command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(program), dsn, *arguments]
        options = {"cwd": tmp_path, "env": {**os.environ, **(env or {})}, "text": True, "process_group": 0}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
            try:
                said, complaints = process.communicate(timeout=150)
            except BaseException:
                os.killpg(process.pid, 9)
                raise
        assert (complaints, process.returncode) == ("", 0)
        return said.splitlines()

    return run_program


def completed(dsn):
    """By user, in a log that passes its checks."""
    with Turnlog(dsn, worker=False).sync() as blocking:
        assert blocking.verify()
        users = [turn.user_id for turn in blocking.log(status="completed", limit=None)]
    return {user: users.count(user) for user in users}


SLOW_TURN = """
async def slowly(request):
    while not threading._SHUTTING_DOWN:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)
    yield "Done"

blocking = Turnlog(DSN, model=ScriptedModel(slowly)).sync()
start = lambda: blocking.as_user("t1", "u1").start_chat_stream("Hello")
"""


@pytest.mark.parametrize("ending", ["start()", "multiprocessing.get_context('fork').Process(target=start).start()"])
def test_turns_drain_when_the_process_exits(run, dsn, ending):
    run(SLOW_TURN + ending, dsn)
    assert completed(dsn) == {"u1": 1}


@pytest.mark.parametrize("before", ["", "ask(blocking, 'u1')"])
def test_a_thread_that_outlives_the_main_one_is_told(run, sqlite_dsn, before):
    program = f"""
    blocking = Turnlog(DSN).sync()
    {before}
    def late():
        threading.main_thread().join()
        try:
            blocking.log()
        except ConfigurationError as error:
            print(error)
    threading.Thread(target=late).start()
    """
    [said] = run(program, sqlite_dsn)
    assert said.startswith("The process is exiting")


def test_a_child_goes_on_writing_after_its_parent_has_exited(run, dsn):
    program = """
    blocking = Turnlog(DSN).sync()
    ask(blocking, "parent", 3)
    parent, (hear, tell) = os.getpid(), os.pipe()
    if os.fork():
        os.read(hear, 1)
        sys.exit()
    ask(blocking, "child", 3)
    os.write(tell, b".")
    while os.getppid() == parent:
        time.sleep(0.01)
    ask(blocking, "child", 3)
    os._exit(0)  # As a killed worker: what it was told is stored must need no closing.
    """
    run(program, dsn)
    assert completed(dsn) == {"parent": 3, "child": 6}


def test_a_fork_inside_a_block_leaves_the_parents_turn_and_iterator_alone(run, dsn):
    program = """
    go = threading.Event()

    async def script(request):
        if len(request.messages) == 1:
            yield ToolCall("look")
        else:
            yield "Done"

    async def look() -> str:
        while not go.is_set():
            await asyncio.sleep(0.01)
        return f"{os.getpid()} {bool(await app.log())}"

    def result(events):
        return next(item.event.result for item in events if item.event.type == "tool_call_end")

    app = Turnlog(DSN, model=ScriptedModel(script), tools=[look])
    with app.sync() as blocking:
        client = blocking.as_user("t1", "parent")
        events = client.subscribe(client.start_chat_stream("Hello").operation_id)
        next(events)
        child = os.fork()
        if child:
            join(child)
            go.set()
            assert result(events) == f"{os.getpid()} True"
            ask(blocking, "parent")
        else:
            go.set()
            try:
                next(events)
            except ConfigurationError as error:
                print(error)
            assert result(blocking.subscribe(ask(blocking, "child").operation_id)) == f"{os.getpid()} True"
            gc.collect()
    assert "turnlog-portal" not in [thread.name for thread in threading.enumerate()]
    """
    assert run(program, dsn) == ["This iterator began before the process was forked. Make a new one."]
    assert completed(dsn) == {"parent": 2, "child": 1}


BUSY_PARENT = """
blocking, stop, asked = Turnlog(DSN).sync(), threading.Event(), []

def keep_asking():
    while not stop.is_set():
        asked.append(ask(blocking, "parent"))

def child(generations):
    ask(blocking, "child", 2)
    if generations:
        fork(generations - 1)

def fork(generations):
    process = multiprocessing.get_context("fork").Process(target=child, args=[generations])
    process.start()
    process.join()
    assert process.exitcode == 0

threads = [threading.Thread(target=keep_asking) for _ in range(3)]
for thread in threads:
    thread.start()
try:
    for generations in (0, 0, 0, 1):
        fork(generations)
finally:
    stop.set()
    for thread in threads:
        thread.join()
print(len(asked))
"""


def test_a_busy_parent_forks_children_and_grandchildren(run, dsn):
    [asked] = run(BUSY_PARENT, dsn)
    assert completed(dsn) == {"parent": int(asked), "child": 10}


def test_a_busy_parent_forks_beside_redis(run, postgres_dsn, redis_server):
    [asked] = run(BUSY_PARENT, postgres_dsn, env={"TURNLOG_REDIS_URL": redis_server.url})
    assert completed(postgres_dsn) == {"parent": int(asked), "child": 10}


def test_a_fork_waits_for_a_job_that_holds_a_lock(run, dsn):
    program = """
    lock, taken = threading.Lock(), threading.Event()

    def load():
        with lock:
            taken.set()
            time.sleep(0.5)

    async def script(request):
        await asyncio.to_thread(load)
        yield "Done"

    blocking = Turnlog(DSN, model=ScriptedModel(script)).sync()
    blocking.as_user("t1", "parent").start_chat_stream("Hello")
    taken.wait()
    if child := os.fork():
        join(child)
    else:
        assert not lock.locked()
        ask(blocking, "child")
    """
    run(program, dsn)
    assert completed(dsn) == {"parent": 1, "child": 1}


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_tool_may_fork(run, dsn, kind):
    program = f"""
    async def script(request):
        yield ToolCall("work") if len(request.messages) == 1 and os.getpid() == parent else "Done"

    def child():
        with app.sync() as own:
            ask(own, "child")

    {kind} work() -> str:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        print(process.exitcode)
        return "Worked"

    app, parent = Turnlog(DSN, model=ScriptedModel(script), tools=[work]), os.getpid()
    ask(app.sync(), "parent")
    """
    assert run(program, dsn) == ["0"]
    assert completed(dsn) == {"parent": 1, "child": 1}


def test_a_child_refuses_a_sqlite_file_that_was_in_a_transaction(run, sqlite_dsn):
    program = """
    from turnlog.application import internals
    from turnlog.blocking import process

    process._FORK_SECONDS = 0.5
    app, begun, over = Turnlog(DSN), threading.Event(), threading.Event()
    blocking = app.sync()
    ask(blocking, "parent")

    def read_for_long():
        with internals(app).parts.store.blocking.backend.reading():
            begun.set()
            over.wait()

    threading.Thread(target=read_for_long).start()
    begun.wait()
    if child := os.fork():
        over.set()
        join(child)
        ask(blocking, "parent")
    else:
        for each in (blocking, Turnlog(DSN).sync()):
            try:
                ask(each, "child")
            except ConfigurationError as error:
                print(error)
        ask(Turnlog("other.db").sync(), "child")
    """
    said = run(program, sqlite_dsn)
    assert ["forked during a long transaction" in line for line in said] == [True, True]
    assert completed(sqlite_dsn) == {"parent": 2}


def test_a_child_starts_its_own_mcp_server(run, sqlite_dsn):
    program = """
    async def script(request):
        yield ToolCall("process_id") if len(request.messages) == 1 else request.messages[-1].text

    servers = {"test": {"command": sys.executable, "args": [sys.argv[2]]}}
    blocking = Turnlog(DSN, model=ScriptedModel(script), mcp_servers=servers).sync()
    print(ask(blocking, "parent").text)
    if child := os.fork():
        join(child)
    print(ask(blocking, "either").text)
    """
    parents, childs, parents_again = map(
        int, run(program, sqlite_dsn, Path(__file__).parents[2] / "adapters/mcp/server.py")
    )
    assert childs != parents == parents_again


@pytest.mark.slow
def test_a_signals_handler_may_raise_at_any_step_of_a_call(run, sqlite_dsn):
    program = """
    import random, signal

    class Interrupted(Exception):
        pass

    def interrupt(*_):
        global armed
        armed = False
        raise Interrupted

    async def approvals():
        return []

    # One that lands in a finalizer is only reported.
    sys.unraisablehook = lambda report: report.exc_type is Interrupted or sys.__unraisablehook__(report)
    signal.signal(signal.SIGALRM, interrupt)
    app = Turnlog(DSN)
    app.approvals = approvals
    with app.sync() as blocking:
        for _ in range(20_000):
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.000_001, 0.000_3))
                while armed:
                    blocking.approvals()
            except Interrupted:
                pass
        other = threading.Thread(target=ask, args=[blocking, "u1"])
        other.start()
        other.join()
    """
    run(program, sqlite_dsn)
    assert completed(sqlite_dsn) == {"u1": 1}


MODELS = {
    "own client": "AnthropicModel('claude-haiku-4-5')",
    "given client": "OpenAIModel('gpt-4.1', api='chat', client=__import__('openai').AsyncOpenAI())",
}


@pytest.fixture
def provider(monkeypatch):
    """Its `ports` are those that the requests came from."""
    with StrictProvider() as provider:
        provider.ports, post = [], server._Handler.do_POST
        monkeypatch.setattr(
            server._Handler, "do_POST", lambda self: (provider.ports.append(self.client_address[1]), post(self))
        )
        yield provider


@pytest.mark.parametrize("model", MODELS)
def test_a_child_does_not_use_its_parents_socket_to_the_provider(run, sqlite_dsn, provider, model):
    program = f"""
    from turnlog import AnthropicModel, OpenAIModel

    warnings.filterwarnings("ignore", "unclosed", ResourceWarning)  # Nobody closes the model.
    blocking = Turnlog(DSN, model={MODELS[model]}).sync()
    ask(blocking, "parent")
    if child := os.fork():
        join(child)
        ask(blocking, "parent")
    else:
        ask(blocking, "child", 2)
        gc.collect()
    """
    run(program, sqlite_dsn, env=provider.env)
    parent, child, child_again, _ = provider.ports
    assert parent != child == child_again


@pytest.mark.parametrize("model", MODELS)
def test_a_model_object_serves_one_block_after_another(run, sqlite_dsn, provider, model):
    program = f"""
    from turnlog import AnthropicModel, OpenAIModel

    warnings.filterwarnings("ignore", "unclosed", ResourceWarning)  # Nobody closes the model.
    app = Turnlog(DSN, model={MODELS[model]})
    for _ in range(3):
        with app.sync() as blocking:
            print(len(ask(blocking, "u1").usage))
    """
    assert run(program, sqlite_dsn, env=provider.env) == ["1"] * 3
    assert len(set(provider.ports)) == len(provider.ports) == 3


FORKING_JOBS = """
from turnlog.blocking import process

process._FORK_SECONDS = 3600  # A fork that waits for its deadline never ends.

def fork(together=None):
    if together:
        together.wait()
    if not (child := os.fork()):
        os._exit(0)
    join(child)

async def one_job():
    await asyncio.to_thread(fork)

async def two_jobs():
    together = threading.Barrier(2)
    await asyncio.gather(*(asyncio.to_thread(fork, together) for _ in range(2)))

async def more_jobs_than_threads():
    await asyncio.gather(*(asyncio.to_thread(fork) for _ in range(40)))

async def a_job_and_the_loop():
    job = asyncio.get_running_loop().run_in_executor(None, fork)
    while process.PROCESS.lock.acquire(blocking=False):  # Until the job's fork has begun.
        process.PROCESS.lock.release()
        time.sleep(0.001)
    fork()
    await job

async def script(request):
    await globals()[sys.argv[2]]()
    yield "Done"

ask(Turnlog(DSN, model=ScriptedModel(script)).sync(), "parent")
"""


@pytest.mark.parametrize("who", ["one_job", "two_jobs", "more_jobs_than_threads", "a_job_and_the_loop"])
def test_a_fork_does_not_wait_for_threads_that_are_forking(run, dsn, who):
    run(FORKING_JOBS, dsn, who)
    assert completed(dsn) == {"parent": 1}


def test_a_job_that_forks_waits_for_one_that_has_forked_and_holds_a_lock(run, sqlite_dsn):
    program = """
    lock, taken = threading.Lock(), asyncio.Event()

    def fork():
        if not (child := os.fork()):
            os._exit(lock.locked())
        join(child)

    def load():
        fork()
        with lock:
            loop.call_soon_threadsafe(taken.set)
            time.sleep(0.5)

    async def script(request):
        global loop
        loop, loading = asyncio.get_running_loop(), asyncio.create_task(asyncio.to_thread(load))
        await taken.wait()
        await asyncio.gather(loading, asyncio.to_thread(fork))
        yield "Done"

    ask(Turnlog(DSN, model=ScriptedModel(script)).sync(), "parent")
    """
    run(program, sqlite_dsn)
