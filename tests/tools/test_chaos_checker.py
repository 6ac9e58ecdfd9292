"""The checker, on a real log that is then doctored."""

import itertools
import time
from dataclasses import dataclass, replace

import pytest

from tools.chaos import application, spell_checks
from tools.chaos.checker import Log, check, read_log, read_runs
from tools.chaos.journal import Frame, Journal, Request, Seen, Spell, Stream, child_ids
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.internal import TurnClaimedEvent, TurnReleasedEvent, TurnSuspendedEvent
from turnlog.domain.events.turn import ErrorEvent, ToolResultEvent, TurnWaitingEvent
from turnlog.testing import ScriptedModel

WAITS = {False: (None, 0), True: ("resolved", 2)}


def plan(message):
    return application.asks_for_refund(message), application.exports(message), len(application.children(message))


@dataclass
class Run:
    log: Log
    journal: Journal
    runs: dict
    turns: dict

    def problems(self):
        return "\n".join(check(self.log, self.journal, self.runs))


@pytest.fixture
async def run(open_app, tmp_path, monkeypatch):
    """A parent has the turns `shared` and `erased`, and is deleted. Its fork has `replaced`, and then `edit`.

    Another conversation has `tree`. It and `erased` each have two children and a deferred call.
    """
    monkeypatch.setenv("CHAOS_FOLDER", str(tmp_path))
    monkeypatch.setattr(application, "words", lambda message, part: [f"{part}1 ", f"{part}2 "])
    app = await open_app(
        ":memory:", model=ScriptedModel(application.script), tools=application.TOOLS, domains=application.DOMAINS
    )
    client, journal, numbers = app.as_user("t", "u"), Journal(), itertools.count()

    async def say(stream, decision=None, instead_of=None, waits=False):
        messages = (f"message 1-{number}." for number in numbers)
        message = next(text for text in messages if plan(text) == (bool(decision), *WAITS[waits]))
        starting = client.edit(instead_of.operation_id, message) if instead_of else None
        operation_id, _ = await (starting or client.start_chat_stream(message, stream_id=stream.id))
        seen = Seen(message, operation_id, history=stream.shown[: -1 if instead_of else None], decision=decision)
        async for item in client.subscribe(operation_id):
            seen.frames.append(Frame(item.version, type(item.event).__name__, item.to_dict()["data"]))
            if item.event.type == "approval_requested":
                seen.decided_at = time.time()
                await client.decide(operation_id, item.event.tool_call_id, approve=decision == "approve")
            elif item.event.type == "call_pending" and item.event.kind == "deferred":
                seen.result = "Exported."
                await client.resolve(operation_id, item.event.tool_call_id, seen.result)
        stream.shown, stream.held = [*seen.history, seen], [*stream.held, seen]
        journal.seen.append(seen)
        return seen

    parent = Stream("t", "u", "parent")
    turns = {"shared": await say(parent), "erased": await say(parent, waits=True)}
    await client.fork(turns["shared"].operation_id, new_stream_id="fork")
    fork = Stream("t", "u", "fork", [turns["shared"]], [turns["shared"]])
    turns["replaced"] = await say(fork, "deny")
    turns["edit"] = await say(fork, "approve", instead_of=turns["replaced"])
    turns["tree"] = await say(other := Stream("t", "u", "other"), "approve", waits=True)
    before = await read_log(app, journal)
    for seen in parent.held:
        seen.before_delete = before.turns[seen.operation_id]
        seen.children_before_delete = {key: before.turns[key] for key in child_ids(seen.before_delete)}
    await client.delete("parent")
    parent.deleted, journal.streams = True, [parent, fork, other]
    run = Run(await read_log(app, journal), journal, read_runs(tmp_path / application.RUNS), turns)
    assert run.problems() == ""
    return run


def noticed(run, monkeypatch, words, *change):
    """Whether the checker says this of a changed attribute or item."""
    with monkeypatch.context() as patch:
        (patch.setitem if isinstance(change[0], dict) else patch.setattr)(*change)
        return words in run.problems()


async def test_it_notices_harm_to_frames_and_turns(run, monkeypatch):
    for seen in (run.turns["edit"], run.turns["erased"]):
        frames, key = seen.frames, seen.operation_id
        for index in range(len(frames)):
            assert noticed(run, monkeypatch, key, seen, "frames", frames[:index] + frames[index + 1 :]), "lost"
            assert noticed(run, monkeypatch, key, seen, "frames", frames[: index + 1] + frames[index:]), "doubled"
        assert noticed(run, monkeypatch, key, seen, "frames", [*frames[:3], frames[4], frames[3], *frames[5:]])
        altered = frames[0]._replace(data=frames[0].data | {"text": "other"})
        assert noticed(run, monkeypatch, "is not the log's", seen, "frames", [altered, *frames[1:]])
        assert noticed(run, monkeypatch, "a cancel was confirmed", seen, "cancel_confirmed", True)
    turns, key = run.log.turns, run.turns["edit"].operation_id
    assert noticed(run, monkeypatch, "has 2 message_end", turns, key, [*turns[key], turns[key][-1]])
    ends = ErrorEvent(code="worker_lost", message="Lost."), turns[key][-1].event.model_copy(update={"status": "failed"})
    given_up = [*turns[key][:-2], *(replace(item, event=end) for item, end in zip(turns[key][-2:], ends, strict=True))]
    assert noticed(run, monkeypatch, "given up after 0 takeovers", turns, key, given_up)
    assert noticed(run, monkeypatch, "is 2 turns", turns, "op_again", turns[key])
    assert noticed(run, monkeypatch, "op_other: was left unfinished", turns, "op_other", turns[key][1:-1])


async def test_it_notices_a_tool_that_ran_when_it_must_not(run, monkeypatch):
    approved, denied = run.turns["edit"], run.turns["replaced"]
    for name in ("charge", "refund"):
        key = approved.operation_id, name
        assert noticed(run, monkeypatch, f"{name} ran 2 times", run.runs, key, run.runs[key] * 2)
        assert noticed(run, monkeypatch, f"{name} ran 0 times", run.runs, key, [])
    assert noticed(run, monkeypatch, "ran without it", run.runs, (denied.operation_id, "refund"), [time.time()])
    assert noticed(run, monkeypatch, "ran without it", approved, "decided_at", time.time())
    for decision in (None, "walk away", "deny"):
        assert noticed(run, monkeypatch, "ran without it", approved, "decision", decision)
    assert noticed(run, monkeypatch, "chose to approve", denied, "decision", "approve")


async def test_it_notices_a_wrong_history_and_a_wrong_erasure(run, monkeypatch):
    shared, erased, replaced, edit, _ = run.turns.values()
    for history in ([], [shared, replaced], [shared, erased], [shared, shared]):
        assert noticed(run, monkeypatch, "the model was shown", edit, "history", history)
    assert noticed(run, monkeypatch, "fork: lists", run.log.listed, "fork", [shared.message, replaced.message])
    assert noticed(run, monkeypatch, "parent: lists", run.log.listed, "parent", [])
    assert noticed(run, monkeypatch, "was deleted", run.log.turns, erased.operation_id, erased.before_delete)
    assert noticed(run, monkeypatch, "was deleted", run, "log", run.log._replace(messages={erased.message}))
    for kept in (shared, replaced):
        tombstones = [Recorded(kept.operation_id, 1, 0, TombstoneEvent())]
        assert noticed(run, monkeypatch, "is erased, though", run.log.turns, kept.operation_id, tombstones)


async def test_it_notices_harm_to_children_and_deferred_calls(run, monkeypatch):
    turns, seen = run.log.turns, run.turns["tree"]
    parent, (first, second) = (
        turns[seen.operation_id],
        sorted(child_ids(turns[seen.operation_id]), key=lambda key: turns[key][0].event.text),
    )

    def changed(events, event_type, **fields):
        return [
            replace(it, event=it.event.model_copy(update=fields)) if it.event.type == event_type else it
            for it in events
        ]

    for key, name in ((first, "charge"), (first, "refund"), (second, "export")):
        assert noticed(run, monkeypatch, f"{name} ran 2 times", run.runs, (key, name), run.runs[key, name] * 2)
        assert noticed(run, monkeypatch, f"{name} ran 0 times", run.runs, (key, name), [])
    assert noticed(run, monkeypatch, "ran without it", seen, "decision", "deny")
    for result in (None, "Other."):
        assert noticed(run, monkeypatch, "its deferred call was given", seen, "result", result)
    copy = next(item for item in parent if item.event.type == "child_event" and item.event.name == "usage")
    for words, key, events in [
        ("copy of its events", seen.operation_id, [item for item in parent if item is not copy]),
        ("copy of its events", seen.operation_id, [copy if item is parent[1] else item for item in parent]),
        ("did not get its answer", seen.operation_id, changed(parent, "tool_call_end", result="Other.")),
        ("has 0 children for 2 calls", seen.operation_id, changed(parent, "call_pending", child_id=None)),
        ("no call of its parent waited for", "op_twin", turns[first]),
        ("completed before its child", first, turns[first][:-1]),
        ("ended cancelled", first, changed(turns[first], "message_end", status="cancelled")),
        ("is erased, unlike its parent", first, [Recorded(first, 1, 0, TombstoneEvent())]),
        ("is not erased, unlike its parent", *next(iter(run.turns["erased"].children_before_delete.items()))),
    ]:
        assert noticed(run, monkeypatch, words, turns, key, events), words


SPELL = Spell("fault", began=100, ended=105, settled=160, ready_during=[False, False], ready_after=[True, True])
FOLLOWED = replace(SPELL, followed=160.5)
SERVED = Seen("served", "op_1", sent_at=101, accepted_at=102, ended_at=103)
CLAIM, UNKNOWN = (
    TurnClaimedEvent(worker="w", lease_ms=1),
    ToolResultEvent(tool_call_id="c", result="", outcome="unknown"),
)
WAITING = TurnWaitingEvent(tool_call_ids=("c",))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("recovers", {"seen": replace(SERVED, ended_at=None)}, "1 turns had not ended"),
        ("recovers", {"seen": replace(SERVED, ended_at=161, cancel_sent=True)}, "1 cancels were not obeyed"),
        ("recovers", {"seen": replace(SERVED, sent_at=150, ended_at=161)}, None),
        ("recovers", {"spell": replace(SPELL, ready_after=[True, False])}, "not ready"),
        ("all_are_served", {"requests": [Request("message", 101, 102, 503)]}, "refused: {'message': 1}"),
        ("all_are_served", {"requests": [Request("fork", 101, 102, None)]}, "refused: {'fork': 1}"),
        ("all_are_served", {"requests": [Request("fork", 159, 161, None)]}, "refused: {'fork': 1}"),
        ("all_are_served", {"requests": [Request("fork", 159, 161, None)], "spell": FOLLOWED}, None),
        ("all_are_served", {"requests": [Request("delete", 104, 119, 204)]}, "took more"),
        ("all_are_served", {"requests": [Request("message", 90, 91, 503), Request("edit", 101, 102, 202)]}, None),
        ("all_are_served", {"requests": [Request("edit", 90, 92, 202), Request("delete", 104, 119, 204)]}, None),
        ("all_are_served", {"seen": replace(SERVED, accepted_at=106)}, "no message was accepted"),
        ("said_not_ready", {"spell": replace(SPELL, ready_during=[False, True])}, "said yes"),
        ("said_not_ready", {}, None),
        ("said_not_ready", {"spell": replace(SPELL, ready_during=[])}, "was not asked"),
        ("noise_was_made", {"spell": replace(SPELL, noise={401: 200})}, "was never served"),
        ("noise_was_made", {"spell": replace(SPELL, noise={202: 9, 500: 1})}, "got 1 answers 500"),
        ("noise_was_made", {"spell": replace(SPELL, noise={202: 9, 429: 200})}, None),
        ("accepts_soon_after", {"seen": replace(SERVED, accepted_at=130)}, "still refused"),
        ("accepts_soon_after", {"seen": replace(SERVED, accepted_at=110)}, None),
        ("no_turn_is_taken", {"events": [(99, CLAIM), (106, CLAIM)]}, "taken from live workers"),
        ("no_turn_is_taken", {"events": [(90, CLAIM), (95, CLAIM), (96, UNKNOWN)]}, None),
        ("no_turn_is_taken", {"events": [(99, CLAIM), (99, WAITING), (106, CLAIM)]}, None),
        ("no_turn_is_taken", {"events": [(99, CLAIM), (99, TurnReleasedEvent()), (106, CLAIM)]}, None),
        ("no_turn_is_taken", {"events": [(99, CLAIM), (99, TurnSuspendedEvent()), (106, CLAIM)]}, None),
        ("no_turn_is_taken", {"events": [(106, UNKNOWN)]}, "became unknown"),
        ("no_turn_is_taken", {"events": [(106, UNKNOWN)], "seen": replace(SERVED, cancel_sent=True)}, None),
    ],
)
def test_each_check_of_a_lasting_fault_notices_its_harm_and_nothing_else(name, change, words):
    journal = Journal([change.get("seen", SERVED)], requests=change.get("requests", []))
    events = [Recorded("op_1", 1, at * 10**6, event) for at, event in change.get("events", ())]
    problems = "\n".join(getattr(spell_checks, name)(change.get("spell", SPELL), journal, {"op_1": events}))
    assert words in problems if words else not problems
