"""Updates every cursor after a change of the installation's time zone, one page of jobs at a time."""

from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from chalicelib.engine.alerts.deadline_checks import migrate_deadline_checks
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.slot_claims import claim_slots
from chalicelib.engine.unit_of_work import run_with_bisection
from chalicelib.ports.store import KeyRange, WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_delete, build_put

_PAGE_SIZE = 500

_SECOND_PASS_DELAY = timedelta(seconds=40)
"""The delay before the second pass.

A request that read the old time zone may write a cursor after the first pass, but a request lasts at most 29 s.
"""


def migrate_time_zone(runtime: Runtime, deadline: datetime) -> None:
    while (
        migration := runtime.repository.get(keys.ZONE_CHANGE)
    ) and migration.due_time <= runtime.clock.now() < deadline:
        key_range = KeyRange(
            migration.last_sort_key, keys.MAX_KEY_SUFFIX, page_size=_PAGE_SIZE // len(keys.JOB_SEARCH_INDEX) * 2
        )
        page = list(islice(runtime.repository.query_if_readable(keys.JOB_SEARCH_INDEX, key_range), _PAGE_SIZE))
        job_ids = [summary.id for _, summary in page if summary and summary.has_schedule and not summary.is_paused]
        if (unadvanced_job_ids := run_with_bisection(partial(claim_slots, runtime), job_ids)) and run_with_bisection(
            partial(claim_slots, runtime), unadvanced_job_ids
        ):
            return
        run_with_bisection(partial(_migrate_check_batch, runtime), job_ids)
        if len(page) == _PAGE_SIZE:
            progress_write = build_put(migration.copy_with(last_sort_key=page[-1][0]))
        else:
            progress_write = build_put(
                migration.copy_with(
                    last_sort_key="", is_second_pass=True, due_time=runtime.clock.now() + _SECOND_PASS_DELAY
                )
            )
        is_finished = migration.is_second_pass and len(page) < _PAGE_SIZE
        if runtime.repository.write([[build_delete(migration) if is_finished else progress_write]]) != [
            WriteOutcome.COMMITTED
        ]:
            return  # Another tick is running the migration, or the time zone has changed again.


def _migrate_check_batch(runtime: Runtime, job_ids: list[str]) -> list[str]:
    migrate_deadline_checks(runtime, job_ids)
    return job_ids
