"""What a cursor makes of processes with different types that open and close in any order."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.domain.events.host import covers
from turnlog.projections.engine.consumer_types import Releases

LEASE, LASTS = 10, 30
TYPES = st.sampled_from([("a",), ("a", "b"), ("a", "b", "c"), ("c",), None])
STEPS = st.tuples(st.sampled_from(["open", "open", "close", "wait", "outage"]), TYPES)


class Cluster:
    def __init__(self, types):
        self.releases, self.now, self.open = Releases.first(types), 100, []

    def hear(self, types, opening=False):
        if not self.releases.has_only(types):
            heard = self.releases.hearing_from(types, self.now, LASTS, opening=opening)
            self.releases = Releases.from_json(json.dumps(heard))
        assert all(covers(self.releases.taken, each) for each in self.open)

    def do(self, step, types):
        if step == "open":
            self.open.append(types)
            self.hear(types, opening=True)
        elif step == "close":
            self.open = [each for each in self.open if each != types]
        else:
            self.now += LEASE if step == "wait" else 10 * LASTS
            for each in self.open:
                self.hear(each)


@settings(max_examples=300)
@given(TYPES, st.lists(STEPS, max_size=25), TYPES)
def test_the_process_that_opened_last_is_waited_for_and_one_that_is_left_alone_waits_for_none(first, steps, last):
    cluster, newest = Cluster(first), ()
    for step, types in steps:
        cluster.do(step, types)
        newest = types if step == "open" else newest
        if newest in cluster.open:
            assert covers(cluster.releases.awaited, newest)
    cluster.open = []
    cluster.do("open", last)
    for _ in range(4):
        cluster.do("wait", None)
    assert cluster.releases.has_only(last)
    assert cluster.releases.awaited == last


def test_when_the_newest_release_goes_all_that_are_left_are_waited_for():
    cluster = Cluster(("a",))
    for types in [("a",), ("a", "b"), ("c",)]:
        cluster.do("open", types)
    assert cluster.releases.awaited == ("c",)
    cluster.do("close", ("c",))
    for _ in range(4):
        cluster.do("wait", None)
    assert cluster.releases.awaited == ("a", "b")


def test_workers_that_each_live_a_moment_give_up_on_a_release_that_has_gone():
    cluster = Cluster(("a",))
    for types in [("a", "b"), ("a",), ("a",)]:
        cluster.do("open", types)
        cluster.do("close", types)
        cluster.now += 2 * LASTS
    assert cluster.releases.awaited == ("a",)
