"""Restricts who may read a development run's log and failure messages, which quote rows of its sources."""

from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.security.users import User

_WITHHELD_MESSAGE = "The details may quote the sources of this development run, so they are for whoever ran it."


def can_read_log(reader: User | None, run: Run) -> bool:
    """Return True if `reader`, who may view the run's job, may read its log. None stands for any such viewer."""
    return not run.development or (reader is not None and (reader.is_admin or reader.id == run.run_as.id))


def get_visible_reason(reader: User | None, run: Run, reason: Reason | None) -> Reason | None:
    """Return `reason`, of `run` or one of its attempts, with only its code unless `reader` may read the log."""
    if reason is None or can_read_log(reader, run) or not run.attempts or reason.code is ReasonCode.CANCELLED:
        return reason
    return reason.code.create_reason(_WITHHELD_MESSAGE)
