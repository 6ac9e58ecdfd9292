"""A cache that is bounded by the size of what it holds."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Drops what was used longest ago. For the event loop's thread alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used = 0
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        item = self._items.get(key)
        if item is None:
            return None
        self._items.move_to_end(key)
        return item[0]

    def put(self, key: K, value: V, size: int = 1) -> None:
        self.drop(key)
        self._items[key] = value, size
        self._used += size
        while self._used > self._capacity:
            self._used -= self._items.popitem(last=False)[1][1]

    def drop(self, key: K) -> None:
        self._used -= self._items.pop(key, (None, 0))[1]

    def clear(self) -> None:
        self._items.clear()
        self._used = 0
