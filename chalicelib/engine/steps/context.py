"""The context of one poll of a multi-step attempt, and the transition that results from it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.step_progress import StepProgress
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.targets.registry import STEP_BUILDERS
from chalicelib.targets.task_context import Step


class StepTransition(NamedTuple):
    unit: UnitOfWork
    on_commit: Callable[[], None] | None = None
    """A callback that runs only in the process that committed `unit`."""
    should_yield: bool = False
    """Whether the state machine stops after this transition, until the next message or poll."""


@dataclass(frozen=True)
class StepContext:
    runtime: Runtime
    run: Run
    job: Job
    progress: StepProgress
    now: datetime

    @cached_property
    def installation(self) -> InstallationSettings:
        return self.runtime.repository.get_installation()

    @cached_property
    def steps(self) -> list[Step]:
        return STEP_BUILDERS[self.job.kind](self.job.definition, self.run)

    @property
    def deadline(self) -> datetime | None:
        """The end of `responseTimeOut`, extended by the attempt's waits for capacity so far."""
        if (timeout := self.job.definition.response_time_out) is None:
            return None
        current_wait = self.now - (self.progress.wait_start_time or self.now)
        return self.run.attempts[-1].start_time + timeout + (self.progress.wait_duration or timedelta()) + current_wait

    def get_next_poll_time(self) -> datetime:
        """Return the time at which to poll the attempt if no message arrives."""
        poll_time = self.now + self.runtime.limits.poll_interval
        return min(poll_time, self.deadline) if self.deadline and self.deadline > self.now else poll_time

    def complete_step(self, run: Run, progress: StepProgress, end_time: datetime | None) -> Run:
        """Return `run` with `progress`. If no work remains, `end_time` also becomes the end time of the attempt.

        That time is stored now, because the task is cleaned up afterwards.
        """
        has_more_work = not (progress.failure or run.is_stopping) and any(self.steps[progress.step :])
        if end_time and not has_more_work:
            run = run.copy_with(attempts=[*run.attempts[:-1], run.attempts[-1].set_end_time(end_time, self.now)])
        return run.record_progress(progress)

    def build_transition(self, run: Run) -> StepTransition:
        return StepTransition(UnitOfWork().save(run))

    def build_progress_transition(self, progress: StepProgress) -> StepTransition:
        return self.build_transition(self.run.record_progress(progress))
