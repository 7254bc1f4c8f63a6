"""The reason codes that explain why a run did not succeed or a schedule is paused."""

from enum import StrEnum

from chalicelib.domain.common.model import Model


class ReasonCode(StrEnum):
    # The slot did not run.
    MISSED = "missed"
    STILL_RUNNING = "still-running"
    PAUSED = "paused"
    DELETED = "deleted"
    SCHEDULE_CHANGED = "schedule-changed"
    WINDOW_CLOSED = "window-closed"
    QUEUE_TIMEOUT = "queue-timeout"
    CANCELLED = "cancelled"
    REPLACED = "replaced"
    CALENDAR = "calendar"
    STEP_SKIPPED = "step-skipped"
    # The run has not started yet.
    WAITING = "waiting"
    LATE = "late"
    # The attempt failed.
    HTTP_STATUS = "http-status"
    NETWORK_ERROR = "network-error"
    TIMEOUT = "timeout"
    ADDRESS_REFUSED = "address-refused"
    CONNECTION_UNUSABLE = "connection-unusable"
    REPORTED_FAILURE = "reported-failure"
    ASYNC_TIMEOUT = "async-timeout"
    EXIT_CODE = "exit-code"
    START_FAILED = "start-failed"
    OUT_OF_MEMORY = "out-of-memory"
    DATA_ERROR = "data-error"
    NO_DATA = "no-data"
    AWS_ERROR = "aws-error"
    CELL_FAILED = "cell-failed"
    CYCLE = "cycle"
    LOST = "lost"
    MAIL_FAILED = "mail-failed"
    INTERNAL_ERROR = "internal-error"
    # The run succeeded, with a qualification.
    SUPERSEDED = "superseded"
    # Authorization failures and pauses.
    MISSING_RIGHT = "missing-right"
    AUTHOR_GONE = "author-gone"
    RIGHT_LOST = "right-lost"
    WIDENED = "widened"
    MOVED = "moved"
    DEPENDENCY_WIDENED = "dependency-widened"
    BY_USER = "by-user"

    def create_reason(self, message: str) -> Reason:
        return Reason(code=self, message=message)


AUTHORIZATION_CODES = frozenset(
    {
        ReasonCode.AUTHOR_GONE,
        ReasonCode.RIGHT_LOST,
        ReasonCode.MISSING_RIGHT,
        ReasonCode.WIDENED,
        ReasonCode.MOVED,
        ReasonCode.DEPENDENCY_WIDENED,
    }
)


class Reason(Model):
    code: ReasonCode
    message: str
