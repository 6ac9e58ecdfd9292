"""`app.sync()` in one process: threads, closing, iterators and signals."""

import asyncio
import contextvars
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.inside import parts
from tools.servers import wait_until
from turnlog import Client, ConfigurationError, StoreError, Turnlog, TurnlogError
from turnlog.application import internals
from turnlog.testing import ScriptedModel, ToolCall

pytestmark = pytest.mark.filterwarnings("error")


def portals():
    return [thread for thread in threading.enumerate() if thread.name == "turnlog-portal"]


@pytest.fixture(autouse=True)
def no_portal_is_left():
    yield
    gc.collect()
    assert portals() == []


class Held:
    """A model that says one word, and the rest when it is let go."""

    def __init__(self):
        self.begun, self.go = threading.Event(), threading.Event()
        self.model = ScriptedModel(self._script)

    async def _script(self, request):
        yield "One"
        self.begun.set()
        while not self.go.is_set():
            await asyncio.sleep(0.005)
        yield " two"


async def calls_look(request):
    yield ToolCall("look") if len(request.messages) == 1 else "Done"


def results(blocking, operation_id):
    return [item.event.result for item in blocking.subscribe(operation_id) if item.event.type == "tool_call_end"]


def test_blocks_in_many_threads_share_one_portal(dsn):
    app, together = Turnlog(dsn), threading.Barrier(8)

    def work(number):
        with app.sync() as blocking, app.sync():
            together.wait()
            seen = portals()
            return blocking.as_user("t1", f"u{number}").ask("Hello").status, *seen

    with ThreadPoolExecutor(8) as pool:
        [(status, _portal)] = set(pool.map(work, range(8)))
    assert status == "completed"
    assert not internals(app).is_open


def test_blocks_may_begin_while_others_close(dsn):
    app = Turnlog(dsn)

    def work(number):
        with app.sync() as blocking:
            return blocking.as_user("t1", "u1").ask("Hello").status

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(24))) == ["completed"] * 24


def test_a_block_waits_for_the_last_one_to_close(dsn):
    held = Held()
    app = Turnlog(dsn, model=held.model)
    first = app.sync()
    started = first.as_user("t1", "u1").start_chat_stream("Hello")
    old = parts(app)

    def second():
        with app.sync() as blocking:
            return blocking.operation(started.operation_id).status, parts(app) is old

    with ThreadPoolExecutor(2) as pool:
        portal = first._handle._portal
        pool.submit(first.close)
        wait_until(lambda: not portal.is_usable)
        found = pool.submit(second)
        wait_until(lambda: len(portals()) == 2)
        held.go.set()
        assert found.result() == ("completed", False)


def test_without_a_block_it_is_open_from_the_first_call_until_it_is_closed(dsn):
    app = Turnlog(dsn)
    blocking = app.sync()
    client = blocking.as_user("t1", "u1")
    assert portals() == []
    client.ask("Hello")
    with blocking, app.sync():
        pass
    assert len(client.conversations()) == 1
    blocking.close()
    assert not internals(app).is_open


def test_it_is_refused_after_its_block_even_if_another_is_open(dsn):
    app = Turnlog(dsn)
    with app.sync():
        with app.sync() as ended:
            client = ended.as_user("t1", "u1")
            unstarted = client.subscribe(client.ask("Hello").operation_id)
        for use in (client.conversations, lambda: next(unstarted)):
            with pytest.raises(ConfigurationError, match="has ended"):
                use()


@pytest.mark.parametrize("opening", [lambda blocking: blocking.__enter__(), lambda blocking: blocking.log()])
def test_a_failed_open_leaves_no_thread_and_can_be_tried_again(tmp_path, opening):
    before, blocking = set(threading.enumerate()), Turnlog(tmp_path / "data" / "chat.db").sync()
    with pytest.raises(StoreError, match="does not exist"):
        opening(blocking)
    assert set(threading.enumerate()) <= before
    (tmp_path / "data").mkdir()
    opening(blocking)
    assert blocking.log() == []
    blocking.close()


async def test_an_application_that_is_open_on_another_loop_is_refused_and_unharmed(make_app):
    app = await make_app()
    with pytest.raises(ConfigurationError, match="another event loop"), app.sync():
        pass
    assert (await app.as_user("t1", "u1").ask("Hello")).status == "completed"


def test_a_call_from_its_own_loop_is_refused(dsn):
    async def look() -> str:
        with pytest.raises(ConfigurationError, match="own event loop"):
            blocking.log()
        with pytest.raises(ConfigurationError, match="own event loop"), app.sync():
            pass
        return f"{len(await app.log())} turn"

    app = Turnlog(dsn, model=ScriptedModel(calls_look), tools=[look])
    with app.sync() as blocking:
        assert results(blocking, blocking.as_user("t1", "u1").ask("Hello").operation_id) == ["1 turn"]


def test_a_sync_tool_may_call_even_while_the_application_closes(dsn):
    inside = threading.Event()

    def look() -> str:
        with app.sync() as own:
            inside.set()
            wait_until(lambda: not portal.is_usable)
            with app.sync() as later:
                return f"{len(own.log())} {len(later.log())} {len(blocking.log())}"

    app = Turnlog(dsn, model=ScriptedModel(calls_look), tools=[look])
    with app.sync() as blocking:
        portal = blocking._handle._portal
        started = blocking.as_user("t1", "u1").start_chat_stream("Hello")
        assert inside.wait(30)
    with Turnlog(dsn, worker=False).sync() as blocking:
        assert blocking.operation(started.operation_id).status == "completed"
        assert results(blocking, started.operation_id) == ["1 1 1"]


def test_a_call_sees_its_callers_context_variables(sqlite_dsn, monkeypatch):
    variable = contextvars.ContextVar("request", default=None)

    async def approvals(self):
        return variable.get()

    monkeypatch.setattr(Client, "approvals", approvals)
    with Turnlog(sqlite_dsn).sync() as blocking:
        variable.set("mine")
        client = blocking.as_user("t1", "u1")
        with ThreadPoolExecutor(1) as pool:
            assert (client.approvals(), pool.submit(contextvars.Context().run, client.approvals).result()) == (
                "mine",
                None,
            )


def test_calls_and_iterators_that_wait_are_told_when_it_closes(dsn):
    held = Held()
    app = Turnlog(dsn, model=held.model, drain_seconds=0)
    with ThreadPoolExecutor(3) as pool:
        with app.sync() as blocking:
            client = blocking.as_user("t1", "u1")
            turn = client.start_chat_stream("Hello").operation_id
            assert held.begun.wait(30)
            idle, replay = client.subscribe(turn), blocking.replay(turn, follow=True)
            next(idle), next(replay)
            waiting = [pool.submit(client.wait, turn), pool.submit(list, client.subscribe(turn))]
            waiting.append(pool.submit(list, replay))
            wait_until(lambda: holders(app, turn) == 4)
        for error in (future.exception() for future in waiting):
            assert isinstance(error, TurnlogError)
            assert "closed" in str(error)
    with pytest.raises(ConfigurationError, match="closed"):
        next(idle)


def holders(app, turn):
    """The turn's runner, and each of its subscribers."""
    return parts(app).subscriptions._feeds[turn].holders


def close_elsewhere(iterators):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(iterators[0].close).result()


def drop_on_the_loop(iterators):
    dropped = threading.Event()
    iterators[0].gi_yieldfrom.gi_frame.f_locals["self"]._loop.call_soon_threadsafe(
        lambda: (iterators.clear(), dropped.set())
    )
    assert dropped.wait(30)


@pytest.mark.parametrize("end", [list.clear, lambda iterators: iterators[0].close(), close_elsewhere, drop_on_the_loop])
def test_an_iterator_lets_go_of_its_turn(dsn, end):
    held = Held()
    app = Turnlog(dsn, model=held.model)
    with app.sync() as blocking:
        client = blocking.as_user("t1", "u1")
        turn = client.start_chat_stream("Hello").operation_id
        assert held.begun.wait(30)
        iterators, late = [client.subscribe(turn)], [client.subscribe(turn)]
        next(iterators[0]), next(late[0])
        assert holders(app, turn) == 3
        end(iterators)
        wait_until(lambda: holders(app, turn) == 2)
        held.go.set()
        assert client.wait(turn).text == "One two"
    if end is not drop_on_the_loop:
        end(late)


def test_an_iterator_gives_events_as_they_happen(dsn):
    held, said = Held(), []
    with Turnlog(dsn, model=held.model).sync() as blocking:
        client = blocking.as_user("t1", "u1")
        for item in client.subscribe(client.start_chat_stream("Hello").operation_id):
            if item.event.type == "assistant_delta":
                said.append(item.event.text)
                held.go.set()
    assert said == ["One", " two"]


class SoftTimeLimitExceeded(Exception):
    pass


@pytest.fixture(params=[KeyboardInterrupt, SoftTimeLimitExceeded])
def interruption(request):
    def handle(*_):
        raise request.param

    before = signal.signal(signal.SIGUSR1, handle)
    yield request.param
    signal.signal(signal.SIGUSR1, before)


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)


def test_a_signal_cancels_the_call_once_and_lets_it_clean_up(dsn, interruption, monkeypatch):
    cancellations = []

    async def approvals(self):
        try:
            await asyncio.sleep(0.05)
            interrupt()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            cancellations.append(asyncio.current_task().cancelling())

    monkeypatch.setattr(Client, "approvals", approvals)
    with Turnlog(dsn).sync() as blocking:
        client = blocking.as_user("t1", "u1")
        with pytest.raises(interruption):
            client.approvals()
        assert cancellations == [1]
        assert client.ask("Hello").status == "completed"


@pytest.mark.parametrize(
    "wait", [lambda client, turn: client.wait(turn), lambda client, turn: [*client.subscribe(turn)]]
)
def test_a_signal_ends_the_wait_and_not_the_turn(dsn, interruption, wait):
    held = Held()
    app = Turnlog(dsn, model=held.model)
    with app.sync() as blocking, ThreadPoolExecutor(1) as pool:
        client = blocking.as_user("t1", "u1")
        turn = client.start_chat_stream("Hello").operation_id
        assert held.begun.wait(30)
        with pytest.raises(interruption):
            pool.submit(lambda: (wait_until(lambda: holders(app, turn) == 2), interrupt()))
            wait(client, turn)
        wait_until(lambda: holders(app, turn) == 1)
        held.go.set()
        assert client.wait(turn).text == "One two"


def test_an_exit_in_a_callback_reaches_only_its_caller(dsn):
    def write(*_):
        raise SystemExit(3)

    with Turnlog(dsn).sync() as blocking:
        blocking.as_user("t1", "u1").ask("Hello")
        with pytest.raises(SystemExit):
            blocking.export(to=SimpleNamespace(write=write, flush=write))
        assert blocking.as_user("t1", "u1").ask("Again").status == "completed"
