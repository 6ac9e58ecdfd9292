"""Testing a projector with no application: `fold`, and what it takes and gives."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from turnlog.adapters.store import mapper
from turnlog.adapters.store.deadline import DEFAULT_TIMEOUT_SECONDS
from turnlog.adapters.store.schema import ensure_tables
from turnlog.adapters.store.sqlite import MEMORY, SqliteBackend
from turnlog.adapters.store.store import SqlStore
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import Event, Logged, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.host import is_among, is_host_type
from turnlog.domain.host_events import HostEvents
from turnlog.domain.text import scrub_model
from turnlog.domain.wording import a_type
from turnlog.placing import Placed, in_a_log
from turnlog.projections.engine import folding, tables, views
from turnlog.projections.engine.checking import check_projector, check_views
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Projector, Row

_TAKES = "fold takes a list of events, each an Event, a Placed or a Logged"
_SMALL_PAGES = "one event at a time, each to a fresh copy of the projector"
_OURS: tuple[type[Event], ...] = (*EVENT_CLASSES.values(), UnknownEvent)


class Folded:
    """A projector's tables, as `fold` left them. It holds nothing that needs closing."""

    def __init__(self, image: bytes, generation: Generation) -> None:
        self._image, self._generation = image, generation

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a SELECT, as `app.query` would.

        Args:
            statement: SQL with `{table}` for each of the projector's tables and `?` for each parameter.
            parameters: The values of the `?`s.

        Returns:
            The rows, as tuples.

        Raises:
            StoreError: The statement would write, or SQLite refused it.
        """
        with _in_memory() as backend:
            with backend.single() as sql:
                sql.connection.deserialize(self._image)
            with backend.reading() as sql:
                return self._generation.view(sql).select(statement, parameters)


def fold(projector: Projector, events: Iterable[Event | Placed | Logged], *, check_pages: bool = True) -> Folded:
    """Give a projector some events, in a SQLite database in memory. An error of the projector's comes out as it is.

    Each event is stored and read back as in an application, and its class needs no registering. Where two classes
    have one type, both are read as the one with the higher `schema_version`, through its upcasters.

    Args:
        projector: It gets the events of its `types`, in one call of `apply`.
        events: In the log's order. `Placed` says where a bare event goes, and chooses another place. A `Logged` keeps
            its envelope, but for a position that does not rise.
        check_pages: Also fold one event at a time, each by a fresh copy of the projector, and compare the tables. Turn
            it off if `apply` must not run twice, as when it adds to a list outside the projector.

    Returns:
        The tables, to be read with `rows`.

    Raises:
        AssertionError: The tables depend on more than the events, such as on where a page ends.
        ConfigurationError: An application would refuse the projector, or an event's class.
        InvalidInputError: An item is not an event, is too large, or would not be read back as it is.
    """
    __tracebackhide__ = True
    log = in_a_log(_listed(events))
    classes = dict.fromkeys(type(logged.event) for logged in log if not isinstance(logged.event, _OURS))
    writers = {cls: HostEvents([cls]) for cls in classes}
    newest = {cls.type: cls.schema_version for cls in sorted(classes, key=lambda cls: cls.schema_version)}
    reader = _Unregistered(cls for cls in classes if cls.schema_version == newest[cls.type])
    check_projector(projector, reader)
    check_views([projector])
    stored = [_read_back(logged, writers.get(type(logged.event))) for logged in log]
    page = [logged for logged in stored if is_among(logged.event, projector.types)]
    unused = _copy_of(projector) if check_pages and len(page) > 1 else None
    whole = _folded(projector, reader, [(projector, page)] if page else [])
    if unused is not None:
        try:
            # Any page may be the first after a restart, so none may count on what an earlier one left in memory.
            apart = _folded(projector, reader, ((_copy_of(unused), [logged]) for logged in page))
        except Exception as error:
            error.add_note(f"It took the events as one page, and raised this when given {_SMALL_PAGES}.")
            raise
        _compare(projector, whole, apart)
    return whole


class _Unregistered(HostEvents):
    """A test need not have an event of each of the host's types that its projector names."""

    def check_types(self, whose: str, types: object) -> frozenset[str] | None:
        if isinstance(types, set | frozenset | list | tuple):
            types = [name for name in types if not (isinstance(name, str) and is_host_type(name))]
        return super().check_types(whose, types)


def _listed(events: object) -> list[Placed | Logged]:
    if isinstance(events, Event) or not isinstance(events, Iterable):
        advice = " Collect them first: [logged async for logged in app.events()]" * hasattr(events, "__aiter__")
        raise InvalidInputError(f"{_TAKES}, and not {a_type(events)}.{advice}")
    items = [item if isinstance(item, Placed | Logged) else Placed(item) for item in events]
    for item in items:
        if not isinstance(item.event, Event):
            raise InvalidInputError(f"{_TAKES}, and {item.event!r:.80} is none of those.")
    return items


def _read_back(logged: Logged, writer: HostEvents | None) -> Logged:
    if isinstance(logged.event, UnknownEvent):  # It only stands in for an event, and has no stored form.
        return logged
    event = (writer and writer.stored(logged.event)) or scrub_model(logged.event)
    row = logged.originator_id, logged.originator_version, *mapper.encode(replace(logged, event=event))
    return mapper.logged(logged.position, logged.identity, *row)


def _copy_of(projector: Projector) -> Projector:
    try:
        return copy.deepcopy(projector)
    except Exception:  # It holds something like a lock. Small pages are still worth trying.
        return projector


@contextmanager
def _in_memory() -> Iterator[SqliteBackend]:
    with closing(SqliteBackend(MEMORY, timeout=DEFAULT_TIMEOUT_SECONDS)) as backend:
        yield backend


def _folded(projector: Projector, reader: HostEvents, pages: Iterable[tuple[Projector, list[Logged]]]) -> Folded:
    __tracebackhide__ = True
    with _in_memory() as backend:
        ensure_tables(backend, create=True)
        store = SqlStore(backend)
        generation = tables.ensure_live(store, projector)
        views.settle(store, projector, lambda _: True)
        for taker, page in pages:
            failure = None
            with store.writing(durable=False) as sql:
                try:
                    folding.apply(taker, reader, generation.view(sql), page)
                except Exception as error:  # Leaving the transaction, SQLite's would be reworded as the store's own.
                    failure = error
            if failure is not None:
                raise failure
        with backend.single() as whole:
            return Folded(whole.connection.serialize(), generation)


def _compare(projector: Projector, whole: Folded, apart: Folded) -> None:
    __tracebackhide__ = True
    for name in projector.tables:
        one, other = (Counter(folded.rows(f"SELECT * FROM {{{name}}}")) for folded in (whole, apart))
        if one != other:
            raise AssertionError(
                f"The table {name} of {projector.name} depends on more than its events: on where a page ends, on what"
                " the projector keeps in memory, on the clock or on chance.\n"
                f"Only when given one page: {list((one - other).elements())[:5]}\n"
                f"Only when given {_SMALL_PAGES}: {list((other - one).elements())[:5]}"
            )
