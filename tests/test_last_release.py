"""A rolling deploy, and its rollback: the last release and the working tree share a database.

The release's examples run in test_examples.py.
"""

import json
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import turnlog
from tests.support import promises
from tests.support.cli import environment
from tests.support.needs import missing
from tests.support.peer import Peer
from tools import release
from turnlog.adapters.store.opening import open_store

GOLDEN = {
    "tests/app/surface.golden": promises.python_names,
    "tests/app/cli/commands.golden": promises.commands,
    "tests/adapters/http/routes.txt": promises.routes,
}
FEATURES = {"domain": "strategy", "enable_hms": True}


@contextmanager
def released():
    try:
        yield
    except release.ReleaseMissing as error:
        missing(str(error))


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    """Two processes serve all tests, since starting one takes longer than most tests do."""
    with released():
        package = release.lay_out(tmp_path_factory.mktemp("release"))
    old = Peer("old", environment(release.environment(package.parent)))
    new = Peer("new", environment(release.environment(None)))
    try:
        assert Path(old.package()) == package
        assert Path(new.package()) == Path(turnlog.__path__[0])
        yield old, new
    finally:
        old.kill()
        new.kill()


@pytest.fixture(params=["old-to-new", "new-to-old"])
def pair(request, peers, dsn):
    """The two processes in each order. They let go of the database before it is dropped."""
    yield peers if request.param == "old-to-new" else peers[::-1]
    for peer in peers:
        peer.close()


@pytest.fixture
def releases(peers, dsn):
    """The old process and the new one."""
    yield peers
    for peer in peers:
        peer.close()


def stored(dsn, statement):
    with closing(open_store(dsn)) as store, store.reading() as sql:
        return sql.rows(statement)


def assert_both_verify(pair, dsn, **settings):
    for peer in pair:
        peer.open(dsn, worker=False, **settings)
        report = peer.app.verify()
        assert report.events and report.problems == [], peer.name


def text_of(events):
    return "".join(event.text for event in events if event.type == "assistant_delta")


def asked(peer, stream_id):
    return [message.text for message in peer.client.messages(stream_id) if message.role == "user"]


@pytest.mark.slow
def test_one_accepts_a_turn_and_the_other_runs_it(pair, dsn):
    one, other = pair
    one.open(dsn, worker=False)
    turn, _ = one.client.start_chat_stream("Hi", "chat", idempotency_key="once")
    other.open(dsn)
    assert one.client.wait(turn).text == f"{other.name}: Hello"
    assert other.last_request() == ["Hi"]
    assert other.client.start_chat_stream("Hi again", "chat", idempotency_key="once") == [turn, "chat"]
    assert_both_verify(pair, dsn)


@pytest.mark.slow
@pytest.mark.parametrize("with_redis", [False, True], ids=["alone", "redis"])
def test_one_streams_live_what_the_other_runs(pair, dsn, with_redis, request):
    one, other = pair
    redis = request.getfixturevalue("redis_server") if with_redis else None
    settings = {"redis_url": redis.url} if redis else {}
    one.open(dsn, worker=False, **settings)
    other.open(dsn, **settings)
    turn, _ = one.client.start_chat_stream("Pause")
    one.subscribe(turn)
    assert text_of(one.read_until("assistant_delta")) == f"{other.name} began"
    other.unpause()
    rest = one.read_until("message_end")
    assert (text_of(rest), rest[-1].status) == (" and ended", "completed")
    assert_both_verify(pair, dsn)
    if redis:
        # With a stream each, subscribers would still get everything, but late and from the log.
        with redis.client() as client:
            assert len(client.keys()) == 1


@pytest.mark.slow
def test_a_turn_that_waits_under_one_is_approved_and_finished_by_the_other(pair, dsn):
    one, other = pair
    one.open(dsn)
    waiting = one.client.ask("Refund")
    assert waiting.status == "waiting"
    one.open(dsn, worker=False)
    other.open(dsn)
    [approval] = other.client.approvals()
    assert other.client.decide(waiting.operation_id, approval.tool_call_id)
    for peer in (other, one):
        assert peer.client.wait(waiting.operation_id).text == f"{other.name}: {other.name} refunded 250"
    assert_both_verify(pair, dsn)


@pytest.mark.slow
def test_one_cancels_a_turn_that_the_other_runs(pair, dsn):
    one, other = pair
    one.open(dsn, worker=False)
    other.open(dsn)
    turn, stream_id = other.client.start_chat_stream("Pause")
    other.subscribe(turn)
    other.read_until("assistant_delta")
    assert one.client.cancel_chat_operation(turn)
    assert other.read_until("message_end")[-1].status == "cancelled"
    outcome = one.client.wait(turn)
    assert (outcome.status, outcome.text) == ("cancelled", f"{other.name} began")
    assert other.client.ask("Hi", stream_id).status == "completed"
    assert_both_verify(pair, dsn)


@pytest.mark.slow
def test_a_turn_is_taken_over_from_one_that_is_killed_in_mid_stream(pair, dsn):
    one, other = pair
    one.open(dsn, lease_seconds=1)
    turn, _ = one.client.start_chat_stream("Pause")
    one.subscribe(turn)
    one.read_until("assistant_delta")
    one.kill()
    other.open(dsn)
    other.unpause()
    other.subscribe(turn)
    assert text_of(other.read_until("attempt_superseded")) == f"{one.name} began"
    outcome = other.client.wait(turn)
    assert (outcome.status, outcome.text) == ("completed", f"{other.name} began and ended")
    assert_both_verify(pair, dsn)


@pytest.mark.slow
def test_they_alternate_past_a_snapshot_and_the_model_sees_the_whole_history(pair, dsn, tmp_path):
    """Both orders run, so each release writes the snapshot at event 64 once."""
    peers, history = {peer.name: peer for peer in pair}, []

    def talk(peer):
        history.append(f"Message {len(history)}")
        answer = peer.client.ask(history[-1], "long").text
        assert peers[answer.partition(":")[0]].last_request() == history
        history.append(answer)

    for peer in pair:
        peer.open(dsn)
    for peer in pair * 18:
        talk(peer)
    assert set(history[1::2]) == {"old: Hello", "new: Hello"}

    pair[0].app.export("long", to=tmp_path / "long.jsonl")
    events = [json.loads(line) for line in (tmp_path / "long.jsonl").read_text().splitlines()[1:-1]]
    [conversation] = [event["aggregate"] for event in events if event["type"] == "conversation_opened"]
    assert sum(event["aggregate"] == conversation for event in events) > 64

    # A new application has nothing cached, so it starts from the snapshot.
    for peer, idle in (pair, pair[::-1]):
        idle.close()
        peer.open(dsn)
        talk(peer)
    assert_both_verify(pair, dsn)


def write_a_conversation(peer):
    """One that teaches memory a fact and then builds a strategy. Gives its two turns."""
    turns = [peer.client.ask(message, "lab").operation_id for message in ("My dog is Rex", "Search")]
    assert peer.client.strategies.get("lab").step_count == 1
    assert peer.client.memory.get("dog")
    return turns


@pytest.mark.slow
def test_what_one_wrote_is_forked_edited_and_erased_by_the_other(pair, dsn):
    one, other = pair
    one.open(dsn, **FEATURES)
    _, search = write_a_conversation(one)
    plan = one.plan("lab")
    assert plan.root.searchName == "kinases"
    one.open(dsn, worker=False, **FEATURES)
    other.open(dsn, **FEATURES)

    fork = other.client.fork(search)
    other.client.ask("Go on", fork)
    assert other.last_request()[0].endswith("My dog is Rex")
    edited, _ = other.client.edit(search, "Never mind")
    assert other.client.wait(edited).status == "completed"
    other.client.ask("What is my dog called?")
    assert "Dog: Rex" in other.last_request()[-1]
    for peer in pair:
        assert asked(peer, fork) == ["My dog is Rex", "Search", "Go on"]
        assert asked(peer, "lab") == ["My dog is Rex", "Never mind"]
        assert peer.plan(fork).root == plan.root
        assert peer.client.strategies.get("lab").step_count == 0
    assert_both_verify(pair, dsn, **FEATURES)

    receipt = other.app.erase(tenant_id="north", user_id="ada")
    assert (receipt.conversations, receipt.turns, receipt.pending) == (3, 5, [])
    for peer in pair:
        assert peer.client.conversations() == peer.client.strategies.list() == peer.client.memory.list() == []
    assert_both_verify(pair, dsn, **FEATURES)


@pytest.mark.slow
def test_the_export_of_one_is_imported_by_the_other(pair, dsn, tmp_path):
    one, other = pair
    one.open(tmp_path / "source.db", **FEATURES)
    write_a_conversation(one)
    count = one.app.export(to=tmp_path / "all.jsonl")
    other.open(dsn, **FEATURES)
    assert other.app.import_(tmp_path / "all.jsonl").added == count
    assert asked(other, "lab") == ["My dog is Rex", "Search"]
    assert other.client.strategies.ids("lab") == one.client.strategies.ids("lab") != []
    assert other.client.memory.get("dog").text == one.client.memory.get("dog").text
    assert other.client.ask("Go on", "lab").status == "completed"
    assert other.last_request()[0].endswith("My dog is Rex")
    assert_both_verify(pair, dsn, **FEATURES)


def subscribed(peer, turn):
    peer.subscribe(turn)
    return peer.read_until("message_end")


def extensions(events):
    return [(event.name, vars(event.payload)) for event in events if event.type == "extension"]


@pytest.mark.slow
def test_the_call_that_is_stored_with_a_tools_event_makes_no_difference_to_the_old_release(releases, dsn, tmp_path):
    old, new = releases
    new.open(dsn)
    turn = new.client.ask("Cite", "chat").operation_id
    states = stored(dsn, "SELECT state FROM {events} WHERE topic IN ('extension', 'internal:diagnostic')")
    assert [b'"$tool_call_id"' in bytes(state) for (state,) in states] == [True] * 3
    new.open(dsn, worker=False)
    old.open(dsn)
    assert extensions(subscribed(old, turn)) == [("progress", {"done": 1}), ("docs.cited", {"quote": "tea"})]
    assert extensions(subscribed(old, turn)) == extensions(subscribed(new, turn))
    assert old.client.ask("Go on", "chat").text == "old: Hello"
    assert_both_verify(releases, dsn)

    new.app.export(to=tmp_path / "new.jsonl")
    old.open(tmp_path / "copy.db")
    old.app.import_(tmp_path / "new.jsonl")
    old.app.export(to=tmp_path / "old.jsonl")
    assert (tmp_path / "old.jsonl").read_bytes() == (tmp_path / "new.jsonl").read_bytes()


def assert_the_old_release_works(old):
    """It needs the conversation `chat`, and erases it."""
    assert old.app.status().ready
    assert old.client.ask("Go on", "chat").text == "old: Hello"
    old.app.rebuild()
    assert asked(old, "chat") == ["Hi", "Go on"]
    assert old.app.verify().problems == []
    assert old.client.delete("chat").pending == []
    assert old.client.conversations() == []


@pytest.mark.slow
def test_the_old_release_ignores_the_new_rows_of_meta(releases, dsn, tmp_path):
    old, new = releases
    new.open(tmp_path / "source.db")
    for stream_id in ("chat", "erased"):
        new.client.ask("Hi", stream_id)
    new.app.export(to=tmp_path / "all.jsonl")
    new.open(dsn, worker=False)
    new.app.import_(tmp_path / "all.jsonl")
    new.client.delete("erased")
    new.app.rebuild()
    names = {name[:6] for (name,) in stored(dsn, "SELECT name FROM {meta}")}
    assert {"obeyed", "import"} <= names
    old.open(dsn)
    assert_the_old_release_works(old)
    assert new.client.conversations() == []
    assert_both_verify(releases, dsn)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "row", "state"),
    [({}, ("live", "ahead"), "ok"), ({"columns": "turn (("}, ("unbuilt", None), "failed")],
    ids=["ahead", "unbuilt"],
)
def test_the_old_release_goes_on_beside_the_next_ones_read_models(releases, dsn, change, row, state):
    old, new = releases
    next_one = "SELECT state, worker FROM {projections} WHERE name = 'questions' AND version = 2"
    old.open(dsn, questions={})
    old.client.ask("Hi", "chat")
    new.open(dsn, questions={"version": 2, **change}, worker=False)
    assert bool(new.error_of("app.migrate")) == bool(change)
    new.close()
    assert stored(dsn, next_one) == [row]
    assert ("questions", 2, state) in [(it.name, it.version, it.state) for it in old.app.status().projectors]
    assert old.app.query("questions", "SELECT text FROM {questions}") == [["Hi"]]
    assert_the_old_release_works(old)

    # Its erasure drops what no process keeps up, so `migrate` is due again.
    assert stored(dsn, next_one) == []
    new.open(dsn, questions={"version": 2}, worker=False)
    assert "the tables of questions, version 2" in new.app.migrate().changes
    assert_both_verify(releases, dsn)


@pytest.mark.slow
def test_the_old_release_hides_exports_and_erases_a_hosts_events_but_imports_no_record(releases, dsn, tmp_path):
    old, new = releases
    new.open(dsn, own_events=True)
    old.open(dsn, worker=False)
    turn = new.client.ask("Cite", "chat").operation_id
    new.record("of the turn", operation_id=turn)
    new.record("of the conversation", stream_id="chat")
    new.record("of the user")
    new.client.rate(turn, "down", comment="Wrong")
    [_, (name, payload)] = extensions(subscribed(old, turn))
    assert (name, payload.keys()) == ("docs.cited", {"quote", "$tool_call_id"})
    assert old.app.verify().problems == []

    for peer in releases:
        peer.app.export("chat", to=tmp_path / f"{peer.name}.jsonl")
    assert (tmp_path / "old.jsonl").read_bytes() == (tmp_path / "new.jsonl").read_bytes()

    def left():
        return [getattr(it, "quote", it.type) for it in new.logged() if "." in it.type or it.type == "turn_rated"]

    old.client.delete("chat")
    assert left() == ["of the user"]
    old.app.erase(tenant_id="north", user_id="ada")
    assert left() == []
    assert new.app.verify().problems == []
    old.open(tmp_path / "copy.db")
    assert "Upgrade turnlog. Nothing was imported." in old.error_of("app.import_", tmp_path / "new.jsonl")


@pytest.mark.slow
def test_the_old_release_does_not_obey_a_skip_and_the_new_one_notices(releases, dsn):
    old, new = releases
    new.open(dsn, questions={})
    new.client.ask("Hi")
    [position] = [it.position for it in new.logged() if it.type == "user_message"]
    new.app.skip("questions", position, reason="Malformed")
    old.open(dsn, questions={}, worker=False)
    old.app.rebuild()
    assert old.app.query("questions", "SELECT text FROM {questions}") == [["Hi"]]
    [problem] = new.app.verify().problems
    assert "turnlog rebuild questions" in problem


@pytest.mark.parametrize("path", GOLDEN)
def test_all_that_the_release_offered_is_still_offered(path):
    """Other tests hold today's golden files to the code."""
    with released():
        before = release.files(path)[path].decode()
    assert promises.broken(GOLDEN[path], before, (release.ROOT / path).read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    ("read", "before", "grown", "breaches"),
    [
        (
            promises.python_names,
            "f(a, b=1)",
            "f(a=0, b=1, c=2, *, d=3)\ng(e)",
            ["g(a, b=1)", "f(a, b=2)", "f(a, c=2, b=1)", "f(a, *, b=1)", "f(a, b=1, *, c)", "f(a, b=1) async"],
        ),
        (promises.python_names, "E[e]: a b\nx", "E[e]: a c b\nx", ["E[e]: a\nx", "E[f]: a b\nx", "E[e]: a b"]),
        (
            promises.commands,
            "t\n    A  value",
            "t\n    A  value\n    --b  flag\nu\n    C  value  required",
            ["t\nu\n    A  value", "t\n    A  value  required", "t\n    B  value\n    A  value"],
        ),
        (promises.routes, "/a GET 200 b", "/a GET 200 204 b c", ["/a GET 200", "/a PUT 200 b", "/a GET 201 b"]),
    ],
    ids=["signatures", "fields", "commands", "routes"],
)
def test_a_golden_line_may_grow_but_not_break_a_caller(read, before, grown, breaches):
    assert promises.broken(read, before, grown) == []
    assert [after for after in breaches if not promises.broken(read, before, after)] == []
