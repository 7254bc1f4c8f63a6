"""Backoff for failures that AWS reports inside a 200 response, which botocore does not retry."""

import random
from collections.abc import Iterator
from time import sleep

_INITIAL_DELAY_SECONDS = 0.025
_MAX_DELAY_SECONDS = 0.2  # Short, because a slot is waiting. Throttling errors also get botocore's longer delays.


def iterate_attempts(attempt_count: int) -> Iterator[None]:
    yield
    for retry_index in range(attempt_count - 1):
        sleep(min(_INITIAL_DELAY_SECONDS * 2**retry_index, _MAX_DELAY_SECONDS) * random.uniform(0.5, 1))
        yield
