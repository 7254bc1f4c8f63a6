"""A proxy that imports and creates an adapter on first use, for processes that rarely or never need it."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, cast


class _LazyProxy:
    def __init__(self, factory: Callable[[], object]) -> None:
        self._get_instance, self._lock = cache(factory), threading.Lock()

    def __getattr__(self, name: str) -> Any:
        with self._lock:
            adapter = self._get_instance()
        return getattr(adapter, name)


def create_lazy_proxy[T](factory: Callable[[], T]) -> T:
    """Return a proxy for the result of `factory`.

    Pass a lambda, not a class, because referencing a lazy import resolves it.
    """
    return cast(T, _LazyProxy(factory))
