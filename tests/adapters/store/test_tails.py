"""Reading the newest events of many aggregates at once."""

# ruff: noqa: F811

from tests.adapters.store.test_store_contract import delta, opening, store  # noqa: F401
from turnlog.commands.ports.store import Mark, Tail
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import TombstoneEvent


def test_each_aggregate_gives_its_newest_events_after_its_mark(store):
    store.append([delta(name, version) for name in "abcd" for version in range(1, 7)])
    marks = [Mark("a", 4), Mark("b", 0), Mark("c", 6), Mark("d", 7), Mark("unknown", 0)]
    assert store.tails(marks, 3) == {
        "a": Tail(Mark("a", 6, 1), "assistant_delta", [delta("a", 5), delta("a", 6)]),
        "b": Tail(Mark("b", 6, 1), "assistant_delta", [delta("b", 4), delta("b", 5), delta("b", 6)]),
        "c": Tail(Mark("c", 6, 1), "assistant_delta", []),
        "d": Tail(Mark("d", 0), "", []),
        "unknown": Tail(Mark("unknown", 0), "", []),
    }


def test_an_event_comes_with_the_time_of_the_one_before(store):
    store.append([Recorded("a", version, 10**15 + version, delta("a", 1).event) for version in (1, 2, 3)])
    assert [item.follows for item in store.tails([Mark("a", 1)], 9)["a"].events] == [10**15 + 1, 10**15 + 2]


def test_a_large_or_damaged_event_is_left_out_with_all_before_it_and_spoils_no_other_tail(store):
    store.append([delta("large", 1), delta("large", 2, "x" * 2**20), delta("large", 3)])
    store.append([delta("damaged", 1), delta("damaged", 2), opening("whole")])
    with store.writing() as sql:
        sql.execute(
            "UPDATE {events} SET state = ? WHERE originator_id = 'damaged' AND originator_version = 2", [b"\xff"]
        )
    tails = store.tails([Mark(name, 0) for name in ("large", "damaged", "whole")], 9)
    assert [(tail.newest.version, tail.events) for tail in tails.values()] == [
        (3, [delta("large", 3)]),
        (2, []),
        (1, [opening("whole")]),
    ]


def test_the_type_of_the_newest_is_known_without_reading_it(store):
    store.append([Recorded("a", 1, 1, TombstoneEvent())])
    assert store.tails([Mark("a", 1)], 9)["a"].newest_type == "tombstone"
