"""Reduces the import time of a Lambda's cold start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable garbage collection during imports, which create many objects and little garbage.

    It would add 10% to a cold start.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
