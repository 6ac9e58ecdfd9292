from hypothesis import given
from hypothesis import strategies as st

from turnlog.commands.debugging.report import Difference


def shown(recorded, rerun):
    return str(Difference(where="request 1", path="system", recorded=recorded, rerun=rerun))


def test_a_change_deep_in_a_huge_line_is_shown_briefly():
    text = shown("a" * 500_000 + "OLD" + "b" * 500_000, "a" * 500_000 + "NEW" + "b" * 500_000)
    assert "aOLDb" in text and "aNEWb" in text and len(text) < 600


def test_values_that_print_alike_are_told_apart():
    assert shown("1", 1).endswith("-'1'\n+1")
    assert shown("Hi", "Hi\r").endswith("+Hi\\r")


@given(st.text("ab\n\r ", max_size=300), st.text("ab\n\r ", max_size=300))
def test_any_two_texts_that_differ_show_a_changed_line(one, other):
    changed = [line for line in shown(one, one + "c" + other).split("\n")[3:] if line.startswith(("+", "-"))]
    assert any("c" in line for line in changed)
