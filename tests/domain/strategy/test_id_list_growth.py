import pytest

from tests.support.capped import capped
from turnlog.domain.strategy.errors import IdListError
from turnlog.domain.strategy.id_list import read_ids

ODD_FILES = {
    "underscores": lambda: "a_" * 100_000 + "1\nB_2\n",
    "hashes": lambda: "A1" + " #" * 100_000 + '"\n',
    "titles": lambda: "hits\n" * 50_000 + "BRAF\n",
}


def last_id_or_refusal(name):
    try:
        return read_ids(ODD_FILES[name](), "list.txt").ids[-1]
    except IdListError:
        return "refused"


@pytest.mark.parametrize(("name", "outcome"), [("underscores", "B_2"), ("hashes", "refused"), ("titles", "BRAF")])
def test_a_long_run_of_one_thing_is_read_in_linear_time(name, outcome):
    assert capped(last_id_or_refusal, name, cpu_seconds=10) == outcome
