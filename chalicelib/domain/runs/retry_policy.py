"""The retry policy: exponential backoff with jitter."""

import random
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import Duration, limit_duration

MAX_ATTEMPT_COUNT = 50

_RetryDelay = Annotated[Duration, limit_duration("1s", "7d")]


class RetryPolicy(Model):
    max_attempts: int = Field(default=1, ge=1, le=MAX_ATTEMPT_COUNT)
    start_retry_duration: _RetryDelay = timedelta(seconds=10)
    max_retry_duration: _RetryDelay = timedelta(hours=1)
    multiplier: float = Field(default=2, ge=1, le=100)

    def get_retry_time(
        self, attempt_count: int, now: datetime, *, seed: str, not_before: datetime | None = None
    ) -> datetime | None:
        """Return the time of the retry after `attempt_count` failed attempts, or None if `max_attempts` is reached."""
        if attempt_count >= self.max_attempts:
            return None
        max_delay_seconds = self.max_retry_duration.total_seconds()
        delay_seconds = min(
            self.start_retry_duration.total_seconds() * self.multiplier ** (attempt_count - 1), max_delay_seconds
        )
        # Shorten the delay by up to 20%, so that runs that failed together do not retry together.
        delay_seconds *= random.Random(f"{seed}/{attempt_count}").uniform(0.8, 1)
        return max(now + timedelta(seconds=delay_seconds), not_before or now)
