import json
import sys

from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.text import nests_deeper_than, parse_json, scrub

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


@given(
    st.recursive(
        values | st.text() | st.floats() | st.integers(-(10**40), 10**40), lambda inner: st.lists(inner), max_leaves=4
    ),
    st.booleans(),
    st.sampled_from([0, 300]),
)
def test_json_is_parsed_as_the_standard_library_does(value, is_escaped, depth):
    text = "[" * depth + json.dumps(value, ensure_ascii=is_escaped) + "]" * depth
    for form in (text, text.encode(errors="surrogatepass")):
        assert repr(parse_json(form)) == repr(json.loads(form))


@given(st.dictionaries(texts, values), st.integers(0, 3))
def test_an_object_nests_as_deep_as_a_list_of_its_values(fields, limit):
    assert nests_deeper_than(fields, limit) == nests_deeper_than([*fields.values()], limit)


def test_parsing_leaves_no_second_copy_in_a_text_that_is_kept():
    text = json.dumps("語" * 1_000, ensure_ascii=False)
    size = sys.getsizeof(text)
    parse_json(text)
    assert sys.getsizeof(text) == size
