"""The pools that bound how many tasks run at once on one machine."""

from enum import StrEnum

from chalicelib.domain.runs.reasons import Reason, ReasonCode


class TaskPool(StrEnum):
    """Each value is also the scope under which the pool's permits and waiters are stored."""

    SCRIPTS = "scripts"
    DATA_TASKS = "data-tasks"

    def create_wait_reason(self, limit: int) -> Reason:
        variable = f"SLOTWISE_MAX_CONCURRENT_{self.name}"
        tasks = self.replace("-", " ")
        return ReasonCode.WAITING.create_reason(f"Waiting for capacity: {tasks} run {limit} at a time ({variable}).")
