"""Tests tasks that exit before the engine polls them. The harness clock starts at 08:55:10."""

import os
from datetime import timedelta

import pytest
from moto.s3.models import s3_backends

from chalicelib.domain.common import ids
from chalicelib.engine.execution.blocked_runs import revalidate_runs
from chalicelib.engine.scheduling.slot_claims import claim_slots
from chalicelib.engine.steps.state_machine import advance_run
from tests.support.ecs_simulator import ACCOUNT_ID
from tests.support.harness import format_time, open_harness, parse_time
from tests.support.polling import wait_until
from tests.targets.group_builders import build_group, create_http_jobs
from tests.targets.script_builders import build_shell, build_wait_loop, fetch_outcome, get_outcome, start_run


@pytest.fixture
def blocking_script(tmp_path):
    return lambda code: build_shell(f"{build_wait_loop(tmp_path / 'gate')}; {code}")


@pytest.fixture
def task_finisher(tmp_path):
    """A function that lets all tasks exit, and sets the exit time that the backend records to a time on the harness
    clock.
    """

    def finish_tasks(harness, time):
        (tmp_path / "gate").touch()
        if harness.backend.name == "moto":
            harness.backend.ecs.run_data_lambda()
            harness.backend.ecs.wait_for_containers()
        wait_until(lambda: all(map(harness.tasks.poll_exit, harness.tasks.launched)))
        for record in tmp_path.glob("data/**/exit"):
            os.utime(record, (parse_time(time).timestamp(),) * 2)
        if harness.backend.name == "moto":
            for task in harness.backend.ecs.tasks.values():
                task["executionStoppedAt"] = parse_time(time).timestamp()
            for task_id in harness.tasks.launched:
                if record := s3_backends[ACCOUNT_ID]["aws"].get_object(
                    harness.runtime.blobs.bucket, f"tasks/{task_id}/exit.json"
                ):
                    record.last_modified = parse_time(time).replace(tzinfo=None)

    return finish_tasks


def observe_run_at(harness, time, run_id):
    harness.set_time(time)
    advance_run(harness.runtime, run_id)
    harness.run_tick()
    harness.drain_queue()
    return harness.admin.get(f"/runs/{run_id}")


def get_end_times(run):
    return [run["endTime"], *(attempt["endTime"] for attempt in run["attempts"])]


def test_script_keeps_exit_time_when_observed_after_timeout(harness, blocking_script, task_finisher):
    harness.configure_environment()
    harness.create_job(**blocking_script("true"), responseTimeOut="1m")
    run_id = start_run(harness)
    task_finisher(harness, "08:55:25")
    run = observe_run_at(harness, "09:01", run_id)
    assert (get_outcome(run), get_end_times(run)) == (("SUCCEEDED", None), [format_time("08:55:25")] * 2)


def test_data_lambda_task_keeps_exit_time(tmp_path, task_finisher):
    with open_harness("moto", tmp_path) as harness:
        harness.admin.post("/connections", {"name": "shop", "kind": "sql", "url": f"sqlite:///{tmp_path}/shop.db"})
        harness.create_job(sqlScriptTarget={"connection": "shop", "sql": "SELECT 1"})
        run_id = start_run(harness)
        task_finisher(harness, "08:55:25")
        assert get_end_times(observe_run_at(harness, "09:01", run_id)) == [format_time("08:55:25")] * 2


@pytest.mark.parametrize(("reported_time", "expected_time"), [("08:00", "08:55:10"), ("10:00", "09:01")])
def test_skewed_exit_time_is_clamped_between_start_and_now(
    sqlite_harness, blocking_script, task_finisher, reported_time, expected_time
):
    sqlite_harness.create_job(**blocking_script("true"))
    run_id = start_run(sqlite_harness)
    task_finisher(sqlite_harness, reported_time)
    assert get_end_times(observe_run_at(sqlite_harness, "09:01", run_id)) == [format_time(expected_time)] * 2


def test_cancel_after_script_exit_keeps_exit_time(sqlite_harness, blocking_script, task_finisher):
    sqlite_harness.create_job(**blocking_script("false"))
    run_id = start_run(sqlite_harness)
    task_finisher(sqlite_harness, "08:55:25")
    sqlite_harness.set_time("09:01")
    sqlite_harness.admin.post(f"/runs/{run_id}/cancel")
    run = observe_run_at(sqlite_harness, "09:01", run_id)
    assert (run["state"], get_end_times(run)) == ("CANCELLED", [format_time("08:55:25")] * 2)


@pytest.mark.parametrize(
    ("observed_time", "earliest_time", "latest_time"), [("09:20", "09:43", "09:56"), ("12:00", "12:00", "12:00")]
)
def test_retry_delay_counts_from_exit_time_and_late_retry_still_starts(
    sqlite_harness, blocking_script, task_finisher, observed_time, earliest_time, latest_time
):
    harness = sqlite_harness
    harness.create_job(**blocking_script("false"), retryPolicy={"maxAttempts": 2, "startRetryDuration": "1h"})
    run_id = start_run(harness)
    task_finisher(harness, "08:55:25")
    observe_run_at(harness, observed_time, run_id)
    harness.run_until(latest_time)
    first, second = harness.list_runs()[0]["attempts"]
    assert first["endTime"] == format_time("08:55:25")
    assert parse_time(earliest_time) <= parse_time(second["startTime"]) <= parse_time(latest_time)


def test_history_retention_counts_from_exit_time(sqlite_harness, blocking_script, task_finisher):
    harness = sqlite_harness
    harness.create_job(**blocking_script("true"))
    run_id = start_run(harness)
    task_finisher(harness, "08:55:25")
    observe_run_at(harness, "12:00", run_id)
    for time, expected_count in ("08:55:24", 1), ("08:55:25", 0):
        harness.set_time(parse_time(time) + timedelta(days=90))
        assert len(harness.list_runs()) == expected_count


@pytest.mark.parametrize(
    ("code", "later_cells", "expected_outcome"),
    [("true", [], ("SUCCEEDED", None)), ("false", [build_shell("true")], ("FAILED", "cell-failed"))],
)
def test_group_ends_at_last_cell_exit_when_observed_after_timeout(
    sqlite_harness, blocking_script, task_finisher, code, later_cells, expected_outcome
):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "quick")
    harness.create_job(name="inner", **build_group(["quick", blocking_script(code)]))
    harness.create_job(**build_group(["inner"], later_cells), responseTimeOut="1m")
    run_id = start_run(harness)
    task_finisher(harness, "08:55:25")
    run = observe_run_at(harness, "09:01", run_id)
    assert (get_outcome(run), get_end_times(run)) == (expected_outcome, [format_time("08:55:25")] * 2)


def test_group_with_remaining_steps_has_no_end_time_until_timeout(sqlite_harness, blocking_script, task_finisher):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "slow", **{"async": True})
    harness.create_job(**build_group([blocking_script("true")], ["slow"]), responseTimeOut="10m")
    run_id = start_run(harness)
    task_finisher(harness, "08:55:25")
    assert get_end_times(observe_run_at(harness, "09:01", run_id)) == [None, None]
    run = observe_run_at(harness, "09:06", run_id)
    assert (get_outcome(run), get_end_times(run)) == (("FAILED", "timeout"), [format_time("09:06")] * 2)


@pytest.mark.parametrize(("time", "code"), [("08:56:00", "exit-code"), ("08:56:15", "timeout")])
def test_deprovisioning_ecs_task_outcome_depends_on_exit_time(tmp_path, blocking_script, task_finisher, time, code):
    with open_harness("moto", tmp_path) as harness:
        harness.configure_environment()
        harness.create_job(**blocking_script("exit 3"), responseTimeOut="1m")
        run_id = start_run(harness)
        task_finisher(harness, time)
        [task] = harness.backend.ecs.tasks.values()
        for task["lastStatus"] in "DEPROVISIONING", "STOPPED":
            observe_run_at(harness, "08:56:20", run_id)
        assert fetch_outcome(harness, run_id) == ("FAILED", code)


@pytest.mark.parametrize("recovery_time", ["09:00:30", "09:06"])
@pytest.mark.parametrize("has_exited", [True, False])
def test_late_slot_is_skipped_only_if_script_is_confirmed_running(
    sqlite_harness, blocking_script, task_finisher, recovery_time, has_exited
):
    harness = sqlite_harness
    harness.create_job(
        "0 9 * * *", **blocking_script("true"), onlyOneInstance=True, runMissedJob=True, responseTimeOut="1h"
    )
    start_run(harness)
    if has_exited:
        task_finisher(harness, "08:56:15")
    harness.set_time(recovery_time)
    harness.run_until("09:09")
    [slot] = [run for run in harness.list_runs() if run["trigger"] != "manual"]
    assert (slot["state"] == "SKIPPED", bool(slot["attempts"])) == (not has_exited, has_exited)


def review_slot_before_polling(harness):
    """Review the 09:00 slot before any task poll message is processed, and return the final state of the slot's run."""
    job_id = harness.get_job()["id"]
    claim_slots(harness.runtime, [job_id])
    revalidate_runs(harness.runtime, [slot := ids.build_slot_run_id(job_id, parse_time("09:00"))])
    harness.run_until("09:09")
    harness.run_until_idle()
    return harness.admin.get(f"/runs/{slot}")["state"]


def test_late_slot_waits_for_poll_even_if_last_poll_was_recent(sqlite_harness, blocking_script, task_finisher):
    harness = sqlite_harness
    harness.set_limits(poll_interval=timedelta(seconds=50))
    harness.create_job("0 9 * * *", **blocking_script("true"))
    start_run(harness)
    harness.run_until("08:59:30")
    task_finisher(harness, "08:59:40")
    harness.set_time("09:06")
    assert review_slot_before_polling(harness) == "SUCCEEDED"


def test_polling_group_after_outage_also_polls_cells(sqlite_harness, blocking_script, task_finisher):
    harness = sqlite_harness
    harness.create_job("0 9 * * *", **build_group([blocking_script("true")]))
    run_id = start_run(harness)
    task_finisher(harness, "08:56:15")
    harness.set_time("09:06")
    advance_run(harness.runtime, run_id)
    assert review_slot_before_polling(harness) == "SUCCEEDED"


def test_timed_out_group_starts_no_step_of_nested_group(sqlite_harness, blocking_script, task_finisher):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "next")
    harness.create_job(name="inner", **build_group([blocking_script("true")], ["next"]))
    harness.create_job(**build_group(["inner"]), responseTimeOut="1m")
    run_id = start_run(harness)
    task_finisher(harness, "08:55:25")
    run = observe_run_at(harness, "09:01", run_id)
    assert (get_outcome(run), harness.list_runs("next")[0]["state"]) == (("FAILED", "timeout"), "SKIPPED")
