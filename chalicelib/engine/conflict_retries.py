"""Repeats an optimistic read-modify-write operation after it has lost a race."""

import random
import time
from collections.abc import Callable
from typing import Final, Literal

from chalicelib.ports.store import WriteOutcome

MAX_CONFLICT_RETRIES = 4
"""The number of times that the engine tries a conflicting operation before it leaves it to a later message or tick."""

type Conflict = Literal[WriteOutcome.CONFLICT]
CONFLICT: Final[Conflict] = WriteOutcome.CONFLICT


class ConcurrentUpdateError(Exception):
    """A concurrent write invalidated the records that were read. The caller must read them again and retry."""


def retry_on_conflict[T](
    operation: Callable[[], T | Conflict], *, max_attempts: int = MAX_CONFLICT_RETRIES, backoff_seconds: float = 0
) -> T | Conflict:
    """Return the first result of `operation` that is not `CONFLICT`, or `CONFLICT` after `max_attempts` calls.

    Each `CONFLICT` is followed by a random delay, whose upper bound starts at `backoff_seconds` and doubles. A
    `ConcurrentUpdateError` uses up an attempt without a delay, because the competing write has already committed.
    """
    for attempt_index in range(max_attempts):
        try:
            result = operation()
        except ConcurrentUpdateError:
            continue
        if result is not CONFLICT:
            return result
        if backoff_seconds:
            time.sleep(random.uniform(0, backoff_seconds * 2**attempt_index))
    return CONFLICT
