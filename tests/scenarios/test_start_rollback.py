import pytest

from chalicelib.domain.common import ids
from chalicelib.engine.execution.prefetch import PreparedRun, prefetch_candidates
from chalicelib.engine.execution.run_start import start_runs
from chalicelib.engine.recovery.missed_slots import reconcile_missed_slots
from tests.support.harness import parse_time


def test_start_rolled_back_after_reconciliation_keeps_slot(sqlite_harness):
    def edit_job_and_reconcile():
        harness.admin.patch("/jobs/job", {"description": "New."})
        harness.set_time("09:05")
        reconcile_missed_slots(harness.runtime, {job_id: parse_time("08:59")})

    harness = sqlite_harness
    job_id = harness.create_job("59,0,1 8,9 * * *")["id"]
    harness.run_until("08:58:59", workers=False)
    harness.set_time("09:00")
    harness.store.run_after_write("RUNNING", edit_job_and_reconcile)
    harness.deliver_messages(ids.build_slot_run_id(job_id, parse_time("09:00")))
    harness.run_until("09:07")
    assert harness.get_history() == [("08:59", "MISSED", "missed"), ("09:00", "SUCCEEDED")]
    assert harness.list_runs()[0]["missed"]["count"] == 2


@pytest.mark.parametrize(("should_catch_up", "expected"), [(True, ("SUCCEEDED",)), (False, ("MISSED", "missed"))])
def test_start_rolled_back_before_outage_follows_missed_slot_rules(sqlite_harness, should_catch_up, expected):
    harness = sqlite_harness
    job_id = harness.create_job("0 9 * * *", runMissedJob=should_catch_up)["id"]
    harness.run_until("08:59:50", workers=False)
    prepared_runs = [
        PreparedRun.from_candidate(harness.runtime.limits, candidate)
        for candidate in prefetch_candidates(harness.runtime, [ids.build_slot_run_id(job_id, parse_time("09:00"))])
    ]
    harness.admin.patch("/jobs/job", {"description": "New."})
    harness.set_time("09:00")
    assert start_runs(harness.runtime, prepared_runs).retry_ids
    harness.set_time("10:30")
    harness.run_until("10:33")
    assert harness.get_history() == [("09:00", *expected)]
