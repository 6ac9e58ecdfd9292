"""A module for each parser, with its `TARGET`."""

import importlib

from tools.fuzz.target import Target

NAMES = (
    "export_file",
    "export_import",
    "id_list",
    "extraction",
    "request_patch",
    "anthropic_stream",
    "chat_stream",
    "responses_stream",
    "selection",
)


def load(name: str) -> Target:
    """Imported only now, since the fuzzer instruments all that a target imports, and that is slow."""
    target: Target = importlib.import_module(f"{__name__}.{name}").TARGET
    return target
