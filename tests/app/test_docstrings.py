"""Each public class, function and method says what it does, and names its arguments and its result."""

import inspect
from importlib import import_module

from tests.app.surface import MODULES, PLUMBING
from turnlog.commands.memory.memory import Memory
from turnlog.commands.strategy.experiments import Experiments
from turnlog.commands.strategy.strategies import Strategies
from turnlog.domain.events.base import Event


def public():
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, MODULES)
        for name in module.__all__
    }
    found |= {"client.memory": Memory, "client.strategies": Strategies, "client.experiments": Experiments}
    for path, thing in found.items():
        if inspect.isfunction(thing) or (inspect.isclass(thing) and thing.__module__.startswith("turnlog")):
            yield path, thing
        for base in thing.__mro__ if inspect.isclass(thing) else ():
            for name in vars(base) if base.__module__.startswith("turnlog") else ():
                member = inspect.getattr_static(thing, name)
                is_method = inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
                is_plumbing = PLUMBING.search(f"{path}.{name}(") or (issubclass(thing, Event) and name == "identity")
                if is_method and not name.startswith("_") and not is_plumbing:
                    yield f"{path}.{name}", getattr(thing, name)


def lacks(thing):
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else inspect.getdoc(thing)
    if not text or text.startswith(f"{getattr(thing, '__name__', '')}("):  # A dataclass makes one up.
        return ["a docstring"]
    if not inspect.isroutine(thing):
        return []
    signature = inspect.signature(thing)
    missing = [name for name in signature.parameters if name != "self" and f"{name}:" not in text]
    gives = signature.return_annotation not in (None, "None")
    return missing + ["its result"] * (gives and "Returns:" not in text and "Yields:" not in text)


def test_the_public_api_is_documented():
    things = dict(public())
    assert len(things) > 200
    assert {path: found for path, thing in things.items() if (found := lacks(thing))} == {}
