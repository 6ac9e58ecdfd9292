"""Refusing a projector that could not run, when it is given."""

import inspect
import re

from turnlog.domain.errors import ConfigurationError
from turnlog.domain.host_events import HostEvents
from turnlog.projections.ports import Projector, Table

# With its prefix and suffixes, an index's name must fit PostgreSQL's 63 bytes.
_TABLE = re.compile(r"[a-z][a-z0-9_]{0,39}")
_VIEW = re.compile(r"(?!turnlog_|sqlite_)[a-z][a-z0-9_]{0,62}")


def check_projector(projector: Projector, host_events: HostEvents) -> None:
    if not isinstance(projector, Projector):
        raise ConfigurationError(f"A projector is an instance of a subclass of Projector, and {projector!r} is not.")
    label, tables = type(projector).__name__, getattr(projector, "tables", None)
    if not isinstance(getattr(projector, "name", None), str) or not projector.name.strip():
        raise ConfigurationError(f"The projector {label} needs a `name`.")
    if not isinstance(projector.version, int):
        raise ConfigurationError(f"The `version` of the projector {label} must be an integer.")
    host_events.check_types(f"the projector {label}", projector.types)
    if inspect.iscoroutinefunction(projector.apply):
        raise ConfigurationError(f"The projector {label} runs in a thread, so its `apply` can't be async.")
    if not hasattr(tables, "items") or not all(isinstance(table, Table) for table in projector.tables.values()):
        raise ConfigurationError(f"The projector {label} needs `tables`: a Table for each name.")
    for name, table in projector.tables.items():
        if isinstance(table.indexes, str):
            raise ConfigurationError(f"The `indexes` of the table {name} must be a tuple, such as ('(tenant_id)',).")
        if not _TABLE.fullmatch(name):
            raise ConfigurationError(
                f"The projector {label} has a table {name!r}. Use up to 40 lower-case letters, digits and underscores."
            )
        if table.view is not None and not (isinstance(table.view, str) and _VIEW.fullmatch(table.view)):
            raise ConfigurationError(
                f"The table {name} has the view {table.view!r}. Use up to 63 lower-case letters, digits and"
                " underscores, and don't start with turnlog_ or sqlite_."
            )


def check_views(projectors: list[Projector]) -> None:
    names = [table.view for projector in projectors for table in projector.tables.values() if table.view]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ConfigurationError(f"Two tables have the view {twice}.")
