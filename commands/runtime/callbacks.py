"""The one way with a user's callback: checked when it is given, and its result awaited if it must be."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from turnlog.commands.runtime.concurrency import call_off_loop, is_async
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.wording import a_type

T = TypeVar("T")


def check_callback(name: str, function: T, *parameters: str, may_yield: bool = False) -> T:
    """Give back a function that can be called with these positional arguments, or raise `ConfigurationError`."""
    wanted = f"{name} is a function that takes ({', '.join(parameters)})"
    if not callable(function):
        raise ConfigurationError(f"{wanted}, not {a_type(function)}.")
    if not may_yield:
        refuse_generator(name, function)
    try:
        # A decorator may supply arguments itself, so what counts is the signature of its wrapper.
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Some built-in functions don't tell.
        return function
    try:
        signature.bind(*parameters)
    except TypeError:
        raise ConfigurationError(f"{wanted}, and this one takes ({', '.join(signature.parameters)}).") from None
    return function


def refuse_generator(name: str, function: Callable[..., Any]) -> None:
    """Calling a generator function runs none of its code."""
    for candidate in (function, type(function).__call__):
        if inspect.isgeneratorfunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise ConfigurationError(f"{name} is a generator, so it would never run. Use return in place of yield.")


async def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a sync or async function. A sync one runs in a thread of its own, since it may block."""
    if is_async(function):
        return await awaited(function(*arguments, **keywords))
    return await awaited(await call_off_loop(lambda: function(*arguments, **keywords)))


async def awaited(result: Any) -> Any:
    """What a callback gave, once there is nothing left to await. For one that is too frequent for a thread."""
    while inspect.isawaitable(result):
        result = await result
    return result
