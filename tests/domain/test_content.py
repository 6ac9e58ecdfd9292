from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.content import Message, TextPart, ToolCallPart, unshared

values = st.recursive(
    st.text(max_size=2) | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


def changeable(value):
    if isinstance(value, list | dict):
        yield id(value)
    members = vars(value) if hasattr(value, "__dict__") else value
    for member in members.values() if isinstance(members, dict) else members if type(members) in (list, tuple) else ():
        yield from changeable(member)


@given(values)
def test_a_copy_is_equal_and_shares_nothing_that_can_be_changed(value):
    parts = TextPart(text="flat"), ToolCallPart(id="c", name="n", arguments={"value": value})
    for original in (value, Message(role="assistant", parts=parts)):
        copy = unshared(original)
        assert copy == original and not {*changeable(copy)} & {*changeable(original)}
