"""Makes a blocking method from an async one, with the same signature and docstring."""

from collections.abc import AsyncIterable, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from turnlog.blocking.handle import Handle

S = TypeVar("S")
T = TypeVar("T")
W = TypeVar("W")
P = ParamSpec("P")


class Twin(Generic[S]):
    def __init__(self, handle: Handle, original: Callable[[], S]) -> None:
        """`original` is asked at each call, since some objects belong to one opening of the application."""
        self._handle = handle
        self._original = original


def blocking(method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Twin[S], P], T]:
    @wraps(method)
    def call(self: Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._handle.calls().run(lambda: _bound(self, method)(*args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[S, P], AsyncIterable[T]],
) -> Callable[Concatenate[Twin[S], P], Generator[T, None, None]]:
    @wraps(method)
    def iterate(self: Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        yield from self._handle.calls().iterate(lambda: _bound(self, method)(*args, **kwargs))

    return iterate


def handing_out(
    method: Callable[Concatenate[S, P], T], twin: Callable[[Handle, Callable[[], T]], W]
) -> Callable[Concatenate[Twin[S], P], W]:
    """For a plain method that needs no open application, and gives an object with async methods."""

    @wraps(method)
    def hand_out(self: Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> W:
        made = _bound(self, method)(*args, **kwargs)
        return twin(self._handle, lambda: made)

    return hand_out


def _bound(twin: Twin[S], method: Callable[Concatenate[S, P], T]) -> Callable[P, T]:
    """By name, so that a subclass's override or a test's patch counts."""
    bound: Callable[P, T] = getattr(twin._original(), method.__name__)
    return bound
