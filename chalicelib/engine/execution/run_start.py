"""Starts runs with one compare-and-set write to `RUNNING`, which conflicts for duplicate messages."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from chalicelib.domain.runs.run import SIMPLE_START_FIELDS, Run
from chalicelib.engine.conflict_retries import CONFLICT, Conflict, retry_on_conflict
from chalicelib.engine.execution.prefetch import PreparedRun
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.store import Put, VersionCheck, WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put, copy_version_from, copy_written_version
from chalicelib.store.repository import Repository
from chalicelib.store.write_templates import TemplateValues


class StartBatchResult(NamedTuple):
    runs: dict[PreparedRun, Run]
    retry_ids: list[str]
    """The ids of the runs that did not start and must be read again."""


def start_runs(runtime: Runtime, prepared_runs: Sequence[PreparedRun]) -> StartBatchResult:
    now = runtime.clock.now()
    startable_runs = _select_one_per_lock(
        prepared_run for prepared_run in prepared_runs if prepared_run.can_start(runtime.limits, now)
    )
    start_writes = list(_build_start_writes(startable_runs, now, lease_expire_time=now + runtime.limits.lease_duration))
    transactions = [
        [put, *map(build_put, prepared_run.candidate.concurrency.records)]
        for prepared_run, (_, put) in zip(startable_runs, start_writes, strict=True)
    ]
    outcomes = zip(startable_runs, start_writes, runtime.repository.write(transactions), strict=True)
    started_runs = {
        prepared_run: run for prepared_run, (run, _), outcome in outcomes if outcome is WriteOutcome.COMMITTED
    }

    # The version check must follow the write. A pause, edit or revocation that was acknowledged before the write is
    # detected here. Any other was acknowledged when the run was already running.
    if failed_checks := _find_unverified_checks(
        runtime.repository, {*prepared_run.candidate.read_set for prepared_run in started_runs}
    ):
        invalidated_runs = [
            prepared_run
            for prepared_run in started_runs
            if not failed_checks.isdisjoint(prepared_run.candidate.read_set)
        ]
        _roll_back_starts(
            runtime.repository,
            [(started_runs.pop(prepared_run), prepared_run.candidate.run) for prepared_run in invalidated_runs],
        )
    return StartBatchResult(
        started_runs, [prepared_run.id for prepared_run in prepared_runs if prepared_run not in started_runs]
    )


def _build_start_writes(
    prepared_runs: Iterable[PreparedRun], now: datetime, lease_expire_time: datetime
) -> Iterator[tuple[Run, Put]]:
    """Yield each started run as it will be stored, with its write.

    The first run that has a write template supplies the values for the templates of the others.
    """
    template_values = None
    for prepared_run in prepared_runs:
        if prepared_run.write_template and template_values:
            yield prepared_run.write_template.render_write(template_values)
            continue
        put = build_put(
            run := prepared_run.candidate.run.start_attempt(prepared_run.candidate.job, now, lease_expire_time)
        )
        yield copy_written_version(run, put), put
        if prepared_run.write_template:
            template_values = TemplateValues.from_record(run, SIMPLE_START_FIELDS)


def _roll_back_starts(repository: Repository, run_pairs: list[tuple[Run, Run]]) -> None:
    """Restore each run in `run_pairs`, which holds its started and its previous state."""

    def write_rollbacks() -> Conflict | None:
        nonlocal run_pairs
        outcomes = repository.write(
            [[build_put(copy_version_from(run, previous_run))] for run, previous_run in run_pairs]
        )
        conflicts = [
            run_pair for run_pair, outcome in zip(run_pairs, outcomes, strict=True) if outcome is WriteOutcome.CONFLICT
        ]
        if not conflicts:
            return None
        try:
            stored_runs = repository.get_many(keys.build_run_key, (run.id for run, _ in conflicts))
        except UnavailableError:
            return None  # The other started runs of the batch must still make their calls.
        run_pairs = [
            (latest_run, previous_run.copy_with(last_resend_time=latest_run.last_resend_time))
            for run, previous_run in conflicts
            if (latest_run := stored_runs.get(run.id)) and _can_roll_back(run, latest_run)
        ]
        return CONFLICT

    retry_on_conflict(write_rollbacks)


def _can_roll_back(started_run: Run, latest_run: Run) -> bool:
    """Return True if concurrent updates of `started_run` have changed only `held_lock_ids` or `last_resend_time`."""
    return started_run == latest_run.copy_with(
        held_lock_ids=started_run.held_lock_ids,
        last_resend_time=started_run.last_resend_time,
        version=started_run.version,
    )


def _select_one_per_lock(prepared_runs: Iterable[PreparedRun]) -> list[PreparedRun]:
    """Return `prepared_runs` with only the first run for each job lock.

    Of several concurrent transactions on one lock, DynamoDB might commit any one, or none.
    """
    first_by_lock: dict[str | PreparedRun, PreparedRun] = {}
    for prepared_run in prepared_runs:
        lock = prepared_run.candidate.concurrency.lock
        first_by_lock.setdefault(lock.job_id if lock else prepared_run, prepared_run)
    return list(first_by_lock.values())


def _find_unverified_checks(repository: Repository, read_set: set[VersionCheck]) -> set[VersionCheck]:
    """Return the failed checks in `read_set`, or all of them if the store is unavailable.

    An unverifiable start is thus rolled back, instead of becoming a lost attempt that made no call.
    """
    try:
        return repository.find_failed_checks(read_set)
    except UnavailableError:
        return read_set
