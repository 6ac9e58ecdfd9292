import json

from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.request_patch import apply, diff, join, split

scalars = st.sampled_from([None, True, False, 0, 1, 1.0, 1e100, 2**70, "", "a", "\0", "é😀"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("xy"), inner), max_leaves=8
)
bodies = st.dictionaries(st.sampled_from(["system", "messages", "tools"]), values | st.lists(scalars, max_size=12))


@given(bodies, bodies)
def test_a_stored_patch_rebuilds_the_canonical_json(old, new):
    patch = json.loads(json.dumps(diff(split(old), split(new))[0]))
    assert join(apply(split(old), patch)) == json.dumps(new, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def test_a_sliding_window_logs_only_what_is_new():
    messages = [{"text": f"message {n}"} for n in range(100)]
    patch, _ = diff(split({"system": "s", "messages": messages[:99]}), split({"system": "s", "messages": messages[5:]}))
    assert patch == {"messages": {"list": [[5, 99], {"add": [messages[99]]}]}}


def test_a_patch_is_valid_unicode_so_that_its_event_need_not_be_mended():
    half = "\ud83d"
    patch, _ = diff({}, split({half: {half: half}, "messages": [{"text": [half, half + "\ude00"]}]}))
    assert patch == {
        "\ufffd": {"set": {"\ufffd": "\ufffd"}},
        "messages": {"list": [{"add": [{"text": ["\ufffd", "😀"]}]}]},
    }
