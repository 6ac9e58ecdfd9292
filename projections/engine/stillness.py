"""Telling the generations that some process advances from those that none does."""

import time
from collections.abc import Collection

from turnlog.projections.engine import generations
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Database

BEAT_SECONDS = 0.5
"""How often a rebuild writes a heartbeat."""
STILL_SECONDS = 2.5
"""A generation that does not change for this long counts as dead. If its owner is alive, it starts again."""


def standing_still(database: Database, suspects: Collection[Generation], *, long: bool = False) -> set[Generation]:
    """Those whose rows don't change while it watches. One that has failed needs no watching.

    A `long` watch outlasts the time that a new worker waits before it takes a projector over.
    """
    idle, deadline = set(suspects), time.monotonic() + STILL_SECONDS * (3 if long else 1)
    while any(found.error is None for found in idle) and time.monotonic() < deadline:
        time.sleep(0.1)
        idle &= set(generations.survey(database))
    return idle
