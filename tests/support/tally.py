"""A projector that shows exactly which events it was given, and how often."""

import threading
from typing import ClassVar

from turnlog.projections.engine import generations
from turnlog.projections.ports import Projector, Table


class Tally(Projector):
    name = "tally"
    types = frozenset({"user_message", "erased"})
    tables: ClassVar = {"seen": Table("position BIGINT, id TEXT, text TEXT", ("(position)",))}

    def __init__(self, *, name="tally", version=1, poison=None):
        self.name, self.version, self.poison = name, version, poison
        self.applied = 0
        self.entered, self.proceed = threading.Event(), threading.Event()
        self.proceed.set()

    def apply(self, sql, events):
        self.entered.set()
        self.proceed.wait(60)
        for logged in events:
            if logged.event.type == "erased":
                sql.rows_in("DELETE FROM {seen} WHERE id IN (...) RETURNING 1", logged.event.aggregate_ids)
                continue
            sql.insert("seen", ["position", "id", "text"], [(logged.position, logged.originator_id, logged.event.text)])
            if logged.event.text == self.poison:
                raise ValueError(f"can't take {self.poison}")
        self.applied += len(events)


def texts(sql):
    return [row[0] for row in sql.rows("SELECT text FROM {seen} ORDER BY position")]


def stored_texts(store, name="tally"):
    """What the live table holds now, without advancing it."""
    live = [found for found in generations.survey(store) if found.name == name and found.state == "live"]
    with store.reading() as sql:
        return texts(live[0].view(sql)) if live else []
