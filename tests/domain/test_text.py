from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.text import nests_deeper_than, scrub

texts = st.lists(st.sampled_from(["a", "é", "😀", "\ud83d", "\ude00"]), max_size=4).map("".join)
values = st.recursive(
    texts | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)


def test_pairs_are_joined_and_halves_replaced_wherever_they_stand():
    event = ExtensionEvent(name="\ude00", payload={"\ud83d": [("a\ud83d\ude00", 1.5)]})
    assert scrub(event) == ExtensionEvent(name="\ufffd", payload={"\ufffd": [("a😀", 1.5)]})
    assert event.name == "\ude00"


@given(texts, values)
def test_any_event_can_be_stored_after_one_pass(name, payload):
    clean = scrub(ExtensionEvent(name=name, payload=payload))
    assert ExtensionEvent.model_validate_json(clean.model_dump_json()) == clean
    assert scrub(clean) is clean


@given(st.lists(values, max_size=3))
def test_a_long_list_is_judged_as_a_short_one_is(items):
    short, long = (ExtensionEvent(name="ids", payload=[*items, *["id"] * count]) for count in (1, 200))
    assert scrub(long).payload[: len(items)] == scrub(short).payload[:-1]
    assert all(nests_deeper_than(long.payload, depth) == nests_deeper_than(short.payload, depth) for depth in range(4))
