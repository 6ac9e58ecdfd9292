from tests.app.surface import GOLDEN, surface


def test_the_public_names_are_those_that_were_released():
    assert surface().splitlines() == GOLDEN.read_text().splitlines(), "If you only added: python -m tests.app.surface"
