from typing import get_args

from tests.app.surface import GOLDEN, surface
from turnlog import events
from turnlog.domain.events import turn
from turnlog.domain.events.base import events_in


def test_the_public_names_are_those_that_were_released():
    assert surface().splitlines() == GOLDEN.read_text().splitlines(), "If you only added: python -m tests.app.surface"


def test_every_public_event_of_a_turn_is_exported_and_a_stream_event():
    assert {cls for cls in events_in(turn) if cls not in get_args(events.StreamEvent)} == set()
    assert {cls.__name__ for cls in get_args(events.StreamEvent)} <= set(events.__all__)
