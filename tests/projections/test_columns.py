from dataclasses import astuple

from turnlog.projections.columns import TOTALS, Totals


def test_every_count_is_added_and_subtracted():
    counts = range(1, len(TOTALS))
    total = Totals(*(10 * count for count in counts))
    total.add(Totals(*counts))
    assert astuple(total) == (*(11 * count for count in counts), None)
    total.add(Totals(*counts), -1)
    assert astuple(total) == (*(10 * count for count in counts), None)
