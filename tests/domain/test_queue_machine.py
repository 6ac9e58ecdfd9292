"""Workers, users and deadlines act on a conversation in any order. No wake-up is lost, and no call settled twice."""

import itertools
import json
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.turn_events import ASKED, request
from turnlog.domain.content import ToolCallPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.base import to_datetime
from turnlog.domain.owner import Owner
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.steps import CallModel, End, RunTools, Wait
from turnlog.domain.turn.tool_calls import CheckedCall, ToolOutput, split_key
from turnlog.domain.turn.usage import Meter
from turnlog.domain.wake_ups import wake_ups

METER = Meter(lambda *_: None, sent=True)
PATIENCE = 10
replies = st.lists(st.sampled_from(["approval", "deferred", "client", "child", "child"]), min_size=1, max_size=3)
picks = st.integers(0, 11)


class World:
    """The real aggregates, with the least that stands for the leases and for a worker."""

    def __init__(self):
        self.conversation = Conversation.open("cv", Owner("t", "u"), "s")
        self.turns, self.logs, self.leases = {}, {"cv": []}, {}
        self.now, self._numbers = 0, itertools.count(1)
        self.commit()

    def commit(self):
        events = [
            item for aggregate in (self.conversation, *self.turns.values()) for item in aggregate.collect_events()
        ]
        for item in events:
            self.logs.setdefault(item.originator_id, []).append(item)
            if item.event.type in ("turn_waiting", "turn_suspended"):
                self.leases[item.originator_id] = "waiting"
            elif item.event.type == "message_end":
                del self.leases[item.originator_id]
        for turn_id, cause, _ in wake_ups(events):
            wakes = {"answered": ["waiting"], "first_in_queue": ["queued"], "cancelled": ["waiting", "queued"]}[cause]
            if self.leases.get(turn_id) in wakes:
                self.leases[turn_id] = "ready"

    def begin(self):
        turn_id = f"op_{next(self._numbers):x}"
        self.turns[turn_id], self.leases[turn_id] = Turn.begin(turn_id, ASKED), "queued"
        return turn_id

    @property
    def due(self):
        def is_late(turn):
            return turn.deadline and turn.deadline <= to_datetime(self.now)

        states = self.leases.items()
        return [key for key, state in states if state in ("ready", "running") or is_late(self.turns[key])]

    def work(self, turn_id, reply=(), *, heeds_cancel=True):
        """One commit of the turn's worker. `reply` names the kinds of call that its model makes, if it is asked."""
        turn, conversation = self.turns[turn_id], self.conversation
        assert conversation.may_run(turn_id)
        if self.leases[turn_id] != "running":
            self.leases[turn_id] = "running"
            turn.claim("w", 1)
            self._take_answers(turn)
        elif heeds_cancel and turn_id in conversation.cancels:
            self.close(turn, End("cancelled"))
        else:
            match step := turn.next_step(99):
                case CallModel():
                    self._ask_model(turn, reply)
                case RunTools([call, *_]):
                    self._run(turn, call)
                case Wait(call_ids) if conversation.park(call_ids, turn_id):
                    self.catch_up(turn)
                    turn.wait(stalled=conversation.is_stalled(turn_id))
                case Wait():
                    self._take_answers(turn)
                case End():
                    self.close(turn, step)
        self.commit()

    def catch_up(self, turn):
        for call_id in [key for key, call in turn.pending.items() if call.kind == "child"]:
            turn.copy_child(call_id, self.logs[turn.children[call_id]])

    def close(self, turn, end):
        conversation = self.conversation
        self.catch_up(turn)
        turn.close(end, cancel_requested=turn.id in conversation.cancels, answers=conversation.answers_for(turn.id))
        conversation.finish(turn.id)

    def _ask_model(self, turn, kinds):
        if not turn.started:
            turn.start_message("m", "msg")
        # Every turn counts its calls from the start, so that siblings' ids collide.
        calls = [ToolCallPart(id=f"c{turn.attempt}.{place}", name=kind) for place, kind in enumerate(kinds)]
        turn.begin_attempt(request(turn.attempt + 1))
        turn.finish_attempt(calls, None, None, METER)

    def _run(self, turn, call):
        conversation, deadline = self.conversation, self.now + PATIENCE
        if call.name == "approval" and turn.may_need_approval(call.id):
            conversation.open_approval(call.id, "user", deadline, operation_id=turn.id)
            turn.request_approval(call, "user", to_datetime(deadline))
        elif call.name != "client" and call.id not in turn.calls:
            turn.plan_tool_calls([CheckedCall(call)])
        elif call.name != "child":
            kind = "client" if call.name == "client" else "deferred"  # So an approved call goes on to wait.
            conversation.open_call(turn.id, call.id, kind, deadline, outlasts_messages=kind == "deferred")
            turn.await_result(call, kind, to_datetime(deadline))
        elif turn.id in conversation.cancels or conversation.key_of(turn.id, call.id) in conversation.resolutions:
            turn.end_tool_call(call.id, ToolOutput("No child."))
        else:
            conversation.start_child(turn.id, call.id, child_id := self.begin())
            turn.await_result(call, "child", None, child_id)

    def _take_answers(self, turn):
        conversation = self.conversation
        conversation.expire(self.now)
        self.catch_up(turn)
        turn.take_decisions(conversation.answers_for(turn.id))
        for call in turn.unanswered_calls:
            if turn.is_open(call.id) and conversation.key_of(turn.id, call.id) in conversation.resolutions:
                assert call.id not in turn.children or self.turns[turn.children[call.id]].status, "Its child still runs"
                turn.end_tool_call(call.id, ToolOutput("Given."))

    def decide(self, key, approved=True):
        top = self.conversation.queue[0]
        taken = self.conversation.decide(top, key, approved, actor="u", operator=False, reason=None, now=self.now)
        self.commit()
        return taken

    def resolve(self, turn_id, call_id):
        taken = self.conversation.resolve(turn_id, call_id, "Given.", "ok", actor="u", now=self.now)
        self.commit()
        return taken

    def rest(self):
        """Workers do all that they can."""
        for _ in range(2_000):
            if not self.due:
                return
            self.work(self.due[0])
        raise AssertionError("The workers never come to rest")


def one_of(items, pick):
    return items[pick % len(items)]


class QueueMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()
        self.conversation = self.world.conversation

    @initialize(tree=st.lists(replies, min_size=1, max_size=4))
    def grow_a_tree(self, tree):
        """Single commits would seldom get as far as a grandchild."""
        self.write("enqueue", triggered=False)
        for reply in tree:
            self.work_for_a_while(-1, reply)

    @rule(on_busy=st.sampled_from(["enqueue", "enqueue", "interrupt"]), triggered=st.booleans())
    def write(self, on_busy, triggered):
        self.conversation.enqueue(self.world.begin(), on_busy, triggered=triggered)
        self.world.commit()

    @precondition(lambda self: self.world.due)
    @rule(pick=picks, reply=replies | st.just([]), heeds_cancel=st.booleans())
    def commit_once(self, pick, reply, heeds_cancel):
        self.world.work(one_of(self.world.due, pick), reply, heeds_cancel=heeds_cancel)

    @rule(pick=picks, reply=replies)
    def work_for_a_while(self, pick, reply):
        turn_id = one_of(self.world.due or [None], pick)
        for _ in range(10):
            if turn_id in self.world.due:
                self.world.work(turn_id, reply)

    @precondition(lambda self: "running" in self.world.leases.values())
    @rule(pick=picks)
    def fail(self, pick):
        turn_id = one_of([key for key, state in self.world.leases.items() if state == "running"], pick)
        self.world.close(self.world.turns[turn_id], End.failed("boom", "Boom."))
        self.world.commit()

    @rule()
    def copy_progress_to_parked_turns(self):
        for turn_id in reversed(self.world.leases):
            if self.world.turns[turn_id].worker is None:
                self.world.catch_up(self.world.turns[turn_id])
                self.world.commit()

    @precondition(lambda self: self.conversation.approvals)
    @rule(pick=picks, approved=st.booleans())
    def decide(self, pick, approved):
        key = one_of([*self.conversation.approvals], pick)
        was_decided = key in self.conversation.answers
        assert not (self.world.decide(key, approved) and was_decided)

    @rule(pick=picks)
    def resolve_any_call_that_has_started(self, pick):
        """Early, twice and late too, and one that a child answers."""
        calls = [(turn.id, key) for turn in self.world.turns.values() for key in turn.calls if not split_key(key)[0]]
        if calls:
            self.world.resolve(*one_of(calls[::-1], pick))

    @rule(pick=picks)
    def cancel(self, pick):
        turn = one_of([*self.world.turns.values()][::-1], pick)
        assert self.conversation.cancel(turn.id) == (turn.status is None)
        self.world.commit()

    @rule(seconds=st.integers(1, PATIENCE))
    def let_time_pass(self, seconds):
        self.world.now += seconds

    @invariant()
    def it_knows_just_the_unfinished_turns(self):
        conversation = self.conversation
        assert sorted([*conversation.queue, *conversation.children]) == sorted(self.world.leases)
        assert {*conversation.cancels, *conversation.parked_children} <= self.world.leases.keys()

    @invariant()
    def a_child_is_cancelled_once_its_parent_is_cancelled_or_gone(self):
        conversation = self.conversation
        for child_id, (parent_id, _) in conversation.children.items():
            if parent_id in conversation.cancels or self.world.turns[parent_id].status:
                assert child_id in conversation.cancels

    @invariant()
    def a_snapshot_holds_the_whole_state(self):
        conversation = self.conversation
        state = json.loads(json.dumps(conversation.snapshot()))
        restored = Conversation.from_snapshot("cv", conversation.version, state)
        assert vars(restored) == vars(conversation)

    def teardown(self):
        """The turn at the top shows all that is waited for, and answering that ends every turn."""
        world, conversation = self.world, self.conversation
        world.rest()
        while world.leases:
            top = world.turns[conversation.queue[0]]
            asked = top.asked_of_the_outside
            assert asked and conversation.waits_for(asked, top.id)
            *_, told = (item.event for item in world.logs[top.id] if item.event.type == "turn_waiting")
            assert {*asked} <= {*told.tool_call_ids}, "Subscribers were not told"
            child_id, call_id = split_key(key := asked[0])
            assert world.decide(key) if key in top.undecided else world.resolve(child_id or top.id, call_id)
            world.rest()
        assert vars(Conversation.fold(world.logs["cv"])) == vars(conversation)
        settled = [it.event for it in world.logs["cv"] if it.event.type in ("approval_answered", "call_resolved")]
        assert {*Counter((it.type, it.operation_id, it.tool_call_id) for it in settled).values()} <= {1}


TestQueue = QueueMachine.TestCase
TestQueue.settings = settings(max_examples=100, stateful_step_count=25)
