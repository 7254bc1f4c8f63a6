"""The record of one attempt, and its result."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from chalicelib.domain.common.model import Model
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.states import AttemptOutcome


class AttemptResult(NamedTuple):
    """The result of an attempt. If `outcome` is None, the target accepted the work and will report by callback."""

    outcome: AttemptOutcome | None
    reason: Reason | None = None
    status: int | None = None
    output: str | None = None
    is_retryable: bool = False
    retry_time: datetime | None = None

    @classmethod
    def from_failure(cls, code: ReasonCode, message: str, *, is_retryable: bool = False) -> AttemptResult:
        return cls(
            AttemptOutcome.LOST if code is ReasonCode.LOST else AttemptOutcome.FAILED,
            code.create_reason(message),
            is_retryable=is_retryable,
        )


class Attempt(Model):
    start_time: datetime
    end_time: datetime | None = None
    """A multi-step attempt sets this when its last task or cell ends, a few transitions before it sets `outcome`."""
    outcome: AttemptOutcome | None = None
    status: int | None = None
    exit_code: int | None = None
    output: str | None = None
    reason: Reason | None = None

    @staticmethod
    @lru_cache(maxsize=1)
    def from_start_time(now: datetime) -> Attempt:
        """Return an attempt that starts at `now`. The cache lets all runs of a start batch share one instance."""
        return Attempt(start_time=now)

    def set_end_time(self, end_time: datetime, now: datetime) -> Attempt:
        """Return a copy with `end_time` clamped between `start_time` and `now`, because it comes from another clock."""
        return self.copy_with(end_time=max(self.start_time, min(end_time, now)).astimezone(UTC))

    def apply_result(self, result: AttemptResult, now: datetime) -> Attempt:
        return Attempt(
            start_time=self.start_time,
            end_time=(self.end_time or now) if result.outcome else None,
            outcome=result.outcome,
            status=result.status or self.status,
            exit_code=self.exit_code,
            output=result.output or self.output,
            reason=result.reason,
        )
