"""Public names that are imported on first use, so that importing their module costs nothing."""

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_names(
    module: str, homes: Mapping[str, str]
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """A module's `__all__`, `__getattr__` and `__dir__`. `homes` gives the names that each inner module has."""
    found = {name: home for home, names in homes.items() for name in names.split()}

    def get(name: str) -> object:
        if name not in found:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(f"turnlog.{found[name]}"), name)

    return sorted(found), get, lambda: sorted(found)
