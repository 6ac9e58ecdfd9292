"""The public Python names, with what callers depend on. After adding to them, run: python -m tests.app.surface"""

import dataclasses
import enum
import inspect
import re
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from turnlog.commands.memory.memory import Memory
from turnlog.commands.send_message import TurnArguments
from turnlog.commands.strategy.experiments import Experiments
from turnlog.commands.strategy.strategies import Strategies
from turnlog.settings import Settings

GOLDEN = Path(__file__).with_name("surface.golden")
MODULES = ("turnlog", "turnlog.events", "turnlog.chat", "turnlog.streaming", "turnlog.host", "turnlog.testing")
PLUMBING = re.compile(r"Model\.(aclose|load|prepare|price|sibling|stream)\(|Sql\.renamed")
"""What turnlog itself calls, and the manual does not offer."""


def surface():
    lines = []
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            lines += _described(f"{module.__name__}.{name}", getattr(module, name))
    for name, cls in (("memory", Memory), ("strategies", Strategies), ("experiments", Experiments)):
        lines += _described(f"client.{name}", cls)[1:]
    lines += [f"turn argument {name}" for name in TurnArguments.__annotations__]
    lines += [f"setting {name}" for name in sorted(Settings.model_fields)]
    return "".join(f"{line.rstrip()}\n" for line in lines if not PLUMBING.search(line))


def _described(path, thing):
    if inspect.isfunction(thing):
        return [_signature(path, thing)]
    if not inspect.isclass(thing):
        return [path]
    if issubclass(thing, BaseModel):
        return [f"{path}[{getattr(thing, 'type', '')}]: {' '.join(thing.model_fields)}"]
    if issubclass(thing, enum.Enum):
        return [f"{path}: {' '.join(thing.__members__)}"]
    if issubclass(thing, Exception):
        return [f"{path}[{thing.code}]: {' '.join(base.__name__ for base in thing.__bases__)}"]
    made = dataclasses.is_dataclass(thing) or thing.__init__.__qualname__.endswith(f"{thing.__name__}.__init__")
    made = made and thing.__name__ != "Client"  # Only `as_user` makes one.
    lines = [_signature(path, thing) if made else path]
    members = {name: item for base in reversed(thing.__mro__) for name, item in vars(base).items() if _is_ours(base)}
    for name in sorted(name for name in members if not name.startswith("_")):
        item = getattr(thing, name)
        if inspect.isfunction(item) or inspect.ismethod(item):
            lines.append(_signature(f"{path}.{name}", item))
        elif isinstance(item, property):
            lines.append(f"{path}.{name}")
    return lines


def _is_ours(cls):
    return cls.__module__.startswith("turnlog")


def _signature(path, function):
    def plain(parameter):
        simple = parameter.default is parameter.empty or isinstance(parameter.default, str | float | int | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if simple else ...)

    parameters = [plain(item) for item in inspect.signature(function).parameters.values() if item.name != "self"]
    return f"{path}{inspect.Signature(parameters)}{' async' if inspect.iscoroutinefunction(function) else ''}"


if __name__ == "__main__":
    GOLDEN.write_text(surface())
