import pytest

from turnlog.domain.strategy.errors import InvalidEditError
from turnlog.domain.strategy.parameters import Parameter, Search, Term, encode_parameters

TREE = (Term("genus", "A genus", (Term("x, y", "X"), Term("z", "Zed"))),)
MULTI = {"type": "multi-pick-vocabulary", "vocabulary": TREE}
SINGLE = {"type": "single-pick-vocabulary", "vocabulary": TREE}
RANGE = {"type": "number-range", "default": '{"min": 0, "max": 9}'}


def encoded(spec, value):
    search = Search(name="S", record_type="transcript", parameters=(Parameter(name="p", **spec),))
    once = encode_parameters(search, {"p": value})
    assert encode_parameters(search, once) == once
    return once.get("p")


@pytest.mark.parametrize(
    ("spec", "value", "sent"),
    [
        ({}, True, "true"),
        ({}, 0, "0"),
        ({"is_number": True}, 2.0, "2"),
        ({"default": "5"}, None, "5"),
        ({"allow_empty": True}, "", None),
        ({"allow_empty": True, "default": "5"}, "", ""),
        (MULTI, "x, y", '["x, y"]'),
        (MULTI, '["ZED", "z"]', '["z"]'),
        (MULTI, ["genus"], '["genus"]'),
        (MULTI | {"only_leaves": True}, ["z", "a genus"], '["z", "x, y"]'),
        (SINGLE, ["z"], "z"),
        (RANGE, [1, 2], '{"min": 1, "max": 2}'),
        (RANGE, {"min": 3}, '{"min": 3, "max": 9}'),
        ({"type": "filter"}, [{"field": "f"}], '{"filters": [{"field": "f"}]}'),
        ({"type": "input-dataset"}, "223300203", "223300203"),
        ({"type": "input-dataset"}, "A_0001; A_0002", '["A_0001", "A_0002"]'),
    ],
)
def test_a_value_becomes_the_string_that_wdk_takes(spec, value, sent):
    assert encoded(spec, value) == sent


@pytest.mark.parametrize(
    ("spec", "value", "cause"),
    [
        ({}, "", "needs a value"),
        ({}, {"a": 1}, "text or a number"),
        ({"is_number": True}, "nan", "takes a number"),
        (MULTI, "w", "no value 'w'"),
        (MULTI | {"most": 1, "only_leaves": True}, "genus", "at most 1"),
        (SINGLE, ["z", "genus"], "one value"),
        (RANGE, [2, 1], "min above its max"),
        (RANGE, 3, "takes a range"),
        ({"type": "filter"}, "all", "filters"),
    ],
)
def test_a_value_that_does_not_fit_says_why(spec, value, cause):
    with pytest.raises(InvalidEditError, match=cause):
        encoded(spec, value)
